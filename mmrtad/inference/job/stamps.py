"""Telling whether a file is still the one that a result is about.

Size and time are not enough: two cards can hold different files that agree in both.
"""

import os
import stat
import zlib

_SAMPLE_BYTES = 4096


def _glance(path: str) -> str:
    """What can be learnt without reading the whole file."""
    facts = os.stat(path)
    if not stat.S_ISREG(facts.st_mode):  # opening a pipe would wait for ever
        raise ValueError("not a regular file")
    with open(path, "rb", buffering=0) as file:
        file.seek(max(0, facts.st_size - _SAMPLE_BYTES) // 2)
        sample = zlib.crc32(file.read(_SAMPLE_BYTES))
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns} {sample}"


def stamp(path: str) -> str:
    """A glance at a file, a slash, and the checksum of all of it."""
    glance, checksum = _glance(path), 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            checksum = zlib.crc32(block, checksum)
    return f"{glance}/{checksum}"


def checksum_of(file_stamp: str) -> str:
    """The part of a stamp that depends on the content alone."""
    return file_stamp.partition("/")[2]


def stamp_if_unchanged(path: str, saved: str) -> str | None:
    """The file's stamp now if its content is as it was, even after a copy; otherwise None."""
    try:
        glance = _glance(path)
        if not checksum_of(saved):  # 0.2.0 knew only the size and the time
            return saved if glance.split()[:2] == saved.split() else None
        if saved.startswith(f"{glance}/"):
            return saved
        current = stamp(path)
    except (OSError, ValueError):
        return None
    return current if checksum_of(current) == checksum_of(saved) else None
