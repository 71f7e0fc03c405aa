"""Decoding a JPEG so that lost pixels are an error.

libjpeg fills in what it cannot decode, and only warns. Pillow drops the warning; simplejpeg
raises it. It warns of harmless quirks too, and only of the first thing that it meets.
"""

import re

import numpy as np
import simplejpeg

_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_MARKER = re.compile(rb"\xff([^\x00\xff])")
_STRAY = re.compile(r"(\d+) extraneous bytes before marker 0xd([0-79])")
_SCAN, _FIRST_RESTART, _FIRST_NOTE = 0xDA, 0xD0, 0xE0
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_MAX_STRAY_BYTES = 64  # more are the image's own data, left over after the decoder lost its way
_BLANKED = bytes(64)
_FILL = 128  # the grey of a block that had no data


def decode_jpeg(content: bytes, size: tuple[int, int] | None = None) -> np.ndarray | None:
    """Decode to (H, W, 3) RGB, or return None for a whole file whose quirks need Pillow.

    Args:
        size: The width and height at a half, a quarter or an eighth of the full scale.

    Raises:
        ValueError: Part of the image is missing or damaged.
    """
    width, height = size or (0, 0)
    try:
        return simplejpeg.decode_jpeg(content, min_width=width, min_height=height)
    except ValueError:
        _refuse_damage(*_split(content))
        return None


def _split(content: bytes) -> tuple[bytes, bytes]:
    """A header without its quirks (notes, stray bytes, unused fields), and the data after it."""
    header, position, is_sequential = [content[:2]], 2, False
    while found := _SEGMENT.search(content, position):
        kind, position = found[1][0], found.start(2) + max(2, int.from_bytes(found[2], "big"))
        segment = content[found.start() : position]
        is_sequential |= kind in _SEQUENTIAL_FRAMES
        if kind == _SCAN:
            header.append(segment[:-3] + b"\x00\x3f\x00" if is_sequential else segment)
            return b"".join(header), content[position:]
        if kind < _FIRST_NOTE:
            header.append(segment)
    raise ValueError("the file is truncated")


def _smallest(content: bytes, strict: bool) -> np.ndarray:
    return simplejpeg.decode_jpeg(content, min_width=1, min_height=1, strict=strict)


def _refuse_damage(header: bytes, data: bytes) -> None:
    try:
        _smallest(header + data, strict=True)
    except ValueError as error:
        if "subsampling" in str(error):
            return
        stray = _STRAY.search(str(error))
        if not stray or not _are_harmless(int(stray[1]), stray[2] == "9", header, data):
            raise ValueError(f"the file is truncated or damaged ({error})") from error


def _are_harmless(count: int, is_at_end: bool, header: bytes, data: bytes) -> bool:
    """Whether `count` bytes that the decoder had no use for are only a camera's padding."""
    end = data.find(b"\xff\xd9")
    if is_at_end:
        data = data[:end].rstrip(b"\xff")
        is_padding = count <= _MAX_STRAY_BYTES or len(set(data[-count:])) == 1
        return is_padding and _BLANKED not in data[:-count]
    # This warning hides any later one, so look for what damage would leave behind.
    markers = b"".join(_MARKER.findall(data, 0, end))
    return (
        count <= _MAX_STRAY_BYTES
        and end >= 0
        and all(marker == _FIRST_RESTART + i % 8 for i, marker in enumerate(markers))
        and _BLANKED not in data[:end]
        and not (_smallest(header + data, strict=False)[-1, -1] == _FILL).all()
    )
