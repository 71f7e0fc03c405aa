"""Opening image files as a viewer shows them: upright, in 8-bit RGB."""

import hashlib
import io
import math
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from mmrtad.errors import InputError
from mmrtad.utils.capture import Capture, read_capture
from mmrtad.utils.jpeg import decode_jpeg

MAX_PIXELS = 150_000_000
SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp")
READ_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    struct.error,
    Image.DecompressionBombError,
)

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_JPEG_FORMATS = ("JPEG", "MPO")
_SENSOR_BITS = (8, 10, 12, 14, 16, 24, 32)
_THUMBNAIL_SIDE = 64
_JPEG_END = b"\xff\xd9"
_TAIL_BYTES = 2048
_TOO_LARGE = f"more than {MAX_PIXELS:,} pixels"
# Not ImageOps.exif_transpose, which rewrites the EXIF and fails on some cameras' records.
_SIDEWAYS = (
    Image.Transpose.TRANSPOSE,
    Image.Transpose.ROTATE_270,
    Image.Transpose.TRANSVERSE,
    Image.Transpose.ROTATE_90,
)
_TURNS: dict[int, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    **dict(enumerate(_SIDEWAYS, 5)),
}


LongestSide = int | Callable[[tuple[int, int]], int] | None
"""How many pixels are needed along an image's longer side, or a function of its size for that."""


class Header(NamedTuple):
    """What is known of an image file before it is used."""

    width: int  # upright, like the height
    height: int
    orientation: int  # EXIF's, 1 to 8
    fingerprint: bytes  # equal for copies of one file
    taken: str | None = None  # YYYY-MM-DD HH:MM:SS, by the camera's clock
    camera: str | None = None  # make, model, and serial number or else the user's label
    thumbnail: np.ndarray | None = None  # upright uint8 RGB, up to 64 px a side; only if decoded


def silence_pillow() -> None:
    """Hide Pillow's warnings about images for good. Only a process that is ours may do so."""
    # MAX_PIXELS decides, and it is above Pillow's threshold for a warning.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    # Cameras write odd EXIF records, and Pillow would say so for each image.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


def is_image(name: str) -> bool:
    """Whether a file's name is that of an image."""
    return name.lower().endswith(SUFFIXES)


class _ImageFile(io.BufferedReader):
    """Pillow fills in a truncated image if any library in the process has asked it to."""

    def __init__(self, path: str, buffer_size: int = io.DEFAULT_BUFFER_SIZE) -> None:
        super().__init__(io.FileIO(path), buffer_size)

    def _read_or_refuse(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        if not content and not self.peek(1):  # at the end, it may ask for 0
            raise OSError("the file is truncated")
        return content

    def decode(self, image: Image.Image) -> None:
        vars(self)["read"] = self._read_or_refuse  # only now: a header takes dozens of reads
        try:
            image.load()
        finally:
            del vars(self)["read"]


def _open(file: BinaryIO) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    return image


def read_image(path: str, longest_side: int | None = None) -> Image.Image:
    """Decode an image, upright and in RGB. `read_scaled` explains `longest_side`."""
    return read_scaled(path, longest_side)[0]


def read_scaled(
    path: str, longest_side: LongestSide
) -> tuple[Image.Image, tuple[int, int], str | None]:
    """The image, its upright size in full, and when it was taken.

    With `longest_side`, a JPEG is decoded at the smallest scale that still has that many.
    An image of which any part is lost raises one of `READ_ERRORS`.
    """
    with _ImageFile(path) as file:
        opened = _open(file)
        needed = longest_side(opened.size) if callable(longest_side) else longest_side
        image, size = _decode(file, opened, needed)
        orientation, capture = _read_exif(opened)
    return _upright(image, orientation), _upright_size(size, orientation), capture.taken


def _decode(
    file: _ImageFile, image: Image.Image, longest_side: int | None
) -> tuple[Image.Image, tuple[int, int]]:
    """The pixels in 8-bit RGB, and the full size, before the orientation tag is applied."""
    size = image.size
    if image.format in _JPEG_FORMATS:
        if longest_side is not None:
            width, height = (math.ceil(side * longest_side / max(size)) for side in size)
            image.draft(None, (width, height))
        file.seek(0)
        pixels = decode_jpeg(file.read(), None if image.size == size else image.size)
        if pixels is not None and image.mode != "CMYK":
            return Image.fromarray(pixels), size
        file.decode(image)
        return image.convert("RGB"), size
    if image.format == "PNG":
        _open(file).verify()  # decoding does not look at the checksums
    is_deep_colour = re.fullmatch(r"RGB[AX]?;16[BLN]", _raw_mode(image))
    file.decode(image)  # this turns a TIFF upright and drops its orientation tag
    if is_deep_colour:
        image = _to_8_bits(np.asarray(image).astype(np.uint16)[..., :3] << 8 | _low_bytes(file))
    elif image.mode.startswith(("I", "F")):  # Pillow's own conversion clips at 255
        image = _to_8_bits(np.asarray(image))
    return image if image.mode == "RGB" else image.convert("RGB"), image.size


def _raw_mode(image: Any) -> str:
    """How an image that is not yet decoded stores its pixels, such as `RGB;16B`."""
    arguments = image.tile[0].args if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _low_bytes(file: _ImageFile) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour; the opposite byte order gives the other."""
    image: Any = _open(file)
    mode = _raw_mode(image)
    swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
    image.tile = [
        tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
        for tile in image.tile
    ]
    file.decode(image)
    return np.asarray(image)[..., :3]


def _to_8_bits(pixels: np.ndarray) -> Image.Image:
    """Scale by the depth that the values use, since files do not state a sensor's depth."""
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels, posinf=0)
        if pixels.max() < 2:  # from 0 to 1, perhaps with some overshoot
            pixels = (pixels.clip(0, 1) * 255).round()
    bits = next((bits for bits in _SENSOR_BITS if pixels.max() < 2**bits), _SENSOR_BITS[-1])
    return Image.fromarray((pixels // 2 ** (bits - 8)).clip(0, 255).astype(np.uint8))


def _read_exif(image: Image.Image) -> tuple[int, Capture]:
    """The orientation, time and camera. A damaged record costs only what it would have told."""
    orientation, capture = 1, Capture()
    if image.format not in _JPEG_FORMATS or "exif" in image.info or "xmp" in image.info:
        with suppress(TypeError, OverflowError, KeyError, *READ_ERRORS):
            exif = image.getexif()
            if (stated := exif.get(ExifTags.Base.Orientation)) in _TURNS:
                orientation = int(stated)
            capture = read_capture(exif, exif.get_ifd(ExifTags.IFD.Exif))
    return orientation, capture


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image


def _upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return size[::-1] if _TURNS.get(orientation) in _SIDEWAYS else size


def why_unreadable(error: Exception) -> str:
    """The cause of a failure to read an image, in a few words for a user."""
    if isinstance(error, Image.UnidentifiedImageError):
        return "not a picture"
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


@contextmanager
def refusing_unreadable(path: str) -> Iterator[None]:
    """Turn a failure to read this image into an `InputError`."""
    try:
        yield
    except READ_ERRORS as error:
        raise InputError(f"{path} cannot be read: {why_unreadable(error)}.") from error


def inspect_image(path: str, decode: bool = False) -> Header | str:
    """An image's header, or why it cannot be read.

    Args:
        decode: Also decode a JPEG that ends properly, which finds damage in its middle, and
            make a thumbnail.
    """
    try:
        with _ImageFile(path, _TAIL_BYTES) as file:
            opened = _open(file)
            header_end, length = file.tell(), file.seek(0, os.SEEK_END)
            file.seek(length // 2)
            middle = file.read(_TAIL_BYTES)
            file.seek(max(header_end, length - _TAIL_BYTES))
            tail = file.read(_TAIL_BYTES)
            size = opened.size
            if decode or opened.format not in _JPEG_FORMATS or _JPEG_END not in tail:
                image, size = _decode(file, opened, _THUMBNAIL_SIDE // 2)
            orientation, capture = _read_exif(opened)
    except READ_ERRORS as error:
        return why_unreadable(error)
    thumbnail = None
    if decode:
        image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BOX)
        thumbnail = np.asarray(_upright(image, orientation))
    fingerprint = hashlib.sha256(b"%d" % length + middle + tail).digest()[:12]
    return Header(*_upright_size(size, orientation), orientation, fingerprint, *capture, thumbnail)
