"""Output folders that hold copies of the user's files."""

import errno
import os
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path

from mmrtad.errors import InputError
from mmrtad.inference.job.review import folder_name
from mmrtad.inference.video.workers import is_video
from mmrtad.utils.files import OUTPUT_MARKER, atomic_file
from mmrtad.utils.images import is_image

_SAMPLE_BYTES = 2**16


def check_folder(folder: Path, purpose: str, originals: Path) -> None:
    """Refuse a folder unless it is new, empty, or one that was written for this purpose."""
    if originals.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder} holds the original files; name a new folder.")
    marker = folder / OUTPUT_MARKER
    if not folder.exists() or (marker.is_file() and marker.read_bytes() == purpose.encode()):
        return
    if not folder.is_dir() or any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise InputError(f"{folder} holds files that are not this command's; name a new folder.")


def claim_folder(folder: Path, purpose: str) -> None:
    """Mark a folder as written for this purpose, which also keeps `detect` out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_file(folder / OUTPUT_MARKER) as file:
        file.write(purpose.encode())


def check_space(folder: Path, sources: Sequence[Path]) -> None:
    """Refuse to begin copies that will not fit."""
    needed, free = sum(map(os.path.getsize, sources)), shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{folder}: {os.strerror(errno.ENOSPC)}; the copies need {needed / 1e6:,.0f} MB, and"
            f" {free / 1e6:,.0f} MB are free."
        )


def signature(path: Path) -> str | None:
    """What tells a picture or video from another of its name; None if it cannot be read."""
    if not (is_image(path.name) or is_video(path.name)) or not os.path.isfile(path):
        return None
    try:
        with path.open("rb") as file:
            return f"{zlib.crc32(file.read(_SAMPLE_BYTES)):08x}-{file.seek(0, os.SEEK_END)}"
    except OSError:
        return None


def safe_name(name: str, mark: str = "") -> str:
    """A file's name on any system, with a mark before its suffix."""
    stem, suffix = os.path.splitext(name.rpartition("/")[2])
    return folder_name(stem) + mark + suffix


def copy_file(source: Path, target: Path) -> None:
    """Copy a file's bytes and its date. The copy appears only once it is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as original, atomic_file(target) as copy:
        shutil.copyfileobj(original, copy)
    dates = source.stat()
    os.utime(target, ns=(dates.st_atime_ns, dates.st_mtime_ns))
