"""Opening picture files as a viewer shows them: upright, in 8-bit RGB."""

import hashlib
import os
import warnings
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

MAX_PIXELS = 150_000_000
SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp")
READ_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_JPEG_END = b"\xff\xd9"
_TAIL_BYTES = 2048

# MAX_PIXELS decides, and it is above Pillow's threshold for a warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Header(NamedTuple):
    width: int  # upright, like the height
    height: int
    orientation: int  # EXIF's, 1 to 8
    fingerprint: bytes  # equal for copies of one file


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _open(file: BinaryIO) -> Image.Image:
    picture = Image.open(file, formats=_FORMATS)
    if picture.width * picture.height > MAX_PIXELS:
        raise ValueError(f"more than {MAX_PIXELS:,} pixels")
    return picture


def read_picture(path: str, longest_side: int | None = None) -> Image.Image:
    """With `longest_side`, a JPEG is decoded at the smallest scale that still has that many."""
    with open(path, "rb") as file:
        picture = _open(file)
        if longest_side is not None:
            width, height = (-(-side * longest_side // max(picture.size)) for side in picture.size)
            picture.draft(None, (width, height))
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey at 255
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def inspect_picture(path: str) -> Header | str:
    """A picture's header, or why it cannot be read. A JPEG that ends properly is not decoded."""
    try:
        with open(path, "rb", buffering=_TAIL_BYTES) as file:
            picture = _open(file)
            header_end, length = file.tell(), file.seek(0, os.SEEK_END)
            file.seek(length // 2)
            middle = file.read(_TAIL_BYTES)
            file.seek(max(header_end, length - _TAIL_BYTES))
            tail = file.read(_TAIL_BYTES)
            width, height = picture.size
            is_jpeg = picture.format in ("JPEG", "MPO")
            if not is_jpeg or _JPEG_END not in tail:
                picture.draft(None, (1, 1))
                picture.load()
            if not is_jpeg:  # loading a TIFF turns it upright and drops its orientation tag
                width, height = picture.size
            orientation = 1
            if not is_jpeg or "exif" in picture.info or "xmp" in picture.info:
                orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    except Image.UnidentifiedImageError:
        return "not a picture"
    except READ_ERRORS as error:
        return getattr(error, "strerror", None) or str(error)
    if orientation in (5, 6, 7, 8):
        width, height = height, width
    fingerprint = hashlib.sha256(b"%d" % length + middle + tail).digest()[:12]
    return Header(width, height, orientation if orientation in range(1, 9) else 1, fingerprint)
