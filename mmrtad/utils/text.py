"""Reading the files that people save, with a limit on their size."""

import codecs
import os
from pathlib import Path

from mmrtad.errors import InputError

MAX_SET_BYTES = 2**31  # a file that describes a whole set
MAX_SMALL_BYTES = 2**24  # a file for one image, or a list of classes
_ENCODINGS = ("utf-8", "windows-1252")


def load_bytes(path: str | Path, limit: int = MAX_SMALL_BYTES) -> bytes:
    """Read a file of at most `limit` bytes."""
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit >> 20:,} MiB.")
        return file.read()


def load_text(path: str | Path, limit: int = MAX_SMALL_BYTES) -> str:
    """Read a text file: as its byte-order mark says, else as UTF-8, else as Windows-1252."""
    import bs4  # slow to import, and most commands read no text

    content = load_bytes(path, limit)
    if content in (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE):  # no text, which it would warn of
        return ""
    return bs4.UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
