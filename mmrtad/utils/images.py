"""Opening image files as a viewer shows them: upright, in 8-bit RGB."""

import hashlib
import io
import math
import os
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from mmrtad.errors import InputError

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


class Header(NamedTuple):
    """What is known of an image file without using its pixels."""

    width: int  # upright, like the height
    height: int
    orientation: int  # EXIF's, 1 to 8
    fingerprint: bytes  # equal for copies of one file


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

    is_decoding = False

    def __init__(self, path: str, buffer_size: int = io.DEFAULT_BUFFER_SIZE) -> None:
        super().__init__(io.FileIO(path), buffer_size)

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        if self.is_decoding and not content and not self.peek(1):  # at the end, it may ask for 0
            raise OSError("the file is truncated")
        return content

    def decode(self, image: Image.Image) -> None:
        self.is_decoding = True
        image.load()
        self.is_decoding = False


def _open(file: BinaryIO) -> Image.Image:
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    return image


def read_image(path: str, longest_side: int | None = None) -> Image.Image:
    """Decode an image, upright and in RGB. `read_scaled` explains `longest_side`."""
    return read_scaled(path, longest_side)[0]


def read_scaled(
    path: str, longest_side: int | None
) -> tuple[Image.Image, tuple[int, int], str | None]:
    """The image, its upright size in full, and when it was taken.

    With `longest_side`, a JPEG is decoded at the smallest scale that still has that many.
    """
    with _ImageFile(path) as file:
        image = _open(file)
        full = image.size
        if longest_side is not None:
            width, height = (math.ceil(side * longest_side / max(full)) for side in full)
            image.draft(None, (width, height))
        decoded = image.size
        file.decode(image)
        taken = _capture_time(image)
        if (turn := _TURNS.get(_orientation(image))) is not None:
            image = image.transpose(turn)
    if decoded == full:
        full = image.size
    elif turn in _SIDEWAYS:
        full = full[::-1]
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB"), full, taken


def _orientation(image: Image.Image) -> int:
    """Viewers show an image with a damaged EXIF record as it is stored."""
    try:
        stated = image.getexif().get(ExifTags.Base.Orientation)
    except READ_ERRORS:
        return 1
    return int(stated) if stated in _TURNS else 1


def _capture_time(image: Image.Image) -> str | None:
    """As the camera's clock had it. A damaged record costs only the time."""
    try:
        exif = image.getexif()
        stated = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        numbers = re.findall(r"\d+", str(stated or exif.get(ExifTags.Base.DateTime)))
        return str(datetime(*map(int, numbers[:6])))  # type: ignore[arg-type]
    except (TypeError, OverflowError, KeyError, *READ_ERRORS):
        return None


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


def inspect_image(path: str) -> Header | str:
    """An image's header, or why it cannot be read. A JPEG that ends properly is not decoded."""
    try:
        with _ImageFile(path, _TAIL_BYTES) as file:
            image = _open(file)
            header_end, length = file.tell(), file.seek(0, os.SEEK_END)
            file.seek(length // 2)
            middle = file.read(_TAIL_BYTES)
            file.seek(max(header_end, length - _TAIL_BYTES))
            tail = file.read(_TAIL_BYTES)
            width, height = image.size
            is_jpeg = image.format in ("JPEG", "MPO")
            if not is_jpeg or _JPEG_END not in tail:
                image.draft(None, (1, 1))
                file.decode(image)
            if not is_jpeg:  # loading a TIFF turns it upright and drops its orientation tag
                width, height = image.size
            orientation = 1
            if not is_jpeg or "exif" in image.info or "xmp" in image.info:
                orientation = _orientation(image)
    except READ_ERRORS as error:
        return why_unreadable(error)
    if orientation in (5, 6, 7, 8):
        width, height = height, width
    fingerprint = hashlib.sha256(b"%d" % length + middle + tail).digest()[:12]
    return Header(width, height, orientation, fingerprint)
