"""Listing files, and writing them so that a kill or a full disk never leaves half of one."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from mmrtad.errors import InputError

MAX_FILES = 20_000_000
MAX_DEPTH = 64
OUTPUT_MARKER = ".mmrtad-output"  # in a folder of annotated images or crops
# Those of operating systems, and the one to which Timelapse moves what its user deletes.
_PASSED_OVER = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "DeletedFiles")
_TIMELAPSE_SUFFIXES = (".tdb", ".ddb")


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def check_output(
    path: Path, suffixes: Sequence[str] = (), is_own: Callable[[Path], bool] = lambda path: False
) -> None:
    """Refuse an output's name if it has another suffix, or would replace someone else's file.

    This is the overwrite rule of every command: only what that command wrote is replaced.
    """
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}.")
    if path.is_dir() or (path.exists() and path.stat().st_size and not is_own(path)):
        raise InputError(f"{path} already exists and is not this command's; give another name.")


def contains(signature: bytes) -> Callable[[Path], bool]:
    """An `is_own` for `check_output`: whether a file has these bytes in it."""
    return lambda path: path.is_file() and signature in path.read_bytes()


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Write a file that appears only once it is whole."""
    with atomic_file(path) as file:
        file.write(content)


def write_image(path: Path, image: Any, kind: str, **options: Any) -> None:
    """Write a Pillow image atomically, and make its folder."""
    encoded = BytesIO()  # given a file, Pillow does not notice a short write
    image.save(encoded, kind, **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, encoded.getbuffer())


def write_json(path: Path, value: object) -> None:
    """Write indented JSON, atomically."""
    write_atomically(path, json.dumps(value, indent=2).encode() + b"\n")


def file_digest(path: Path) -> str:
    """A file's SHA-256, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _is_timelapse_project(entries: list[os.DirEntry]) -> bool:
    return any(entry.name.lower().endswith(_TIMELAPSE_SUFFIXES) for entry in entries)


def walk_files(root: Path, max_depth: int = MAX_DEPTH) -> Iterator[str]:
    """The path of each file under `root`, as `walk_entries` finds them."""
    return (entry.path for entry, _ in walk_entries(str(root), [], max_depth=max_depth))


def walk_entries(
    root: str, closed: list[str], max_depth: int = MAX_DEPTH
) -> Iterator[tuple[os.DirEntry, str]]:
    """Each file under `root` and its folder's real path, in a fixed order.

    Hidden files, link loops, `detect`'s folders of copies below the root, and Timelapse's
    `DeletedFiles` and `Backups` are passed over.

    Args:
        closed: Gets the folders that could not be entered, or lie too deep.
    """
    pending, linked, visited, count = deque([(root, 0)]), deque[tuple[str, int]](), set(), 0
    while pending or linked:
        folder, depth = (pending or linked).popleft()  # a folder's own name before a link's
        real = os.path.realpath(folder)
        if real in visited:
            continue
        visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            if depth == 0:
                raise
            if os.path.basename(folder) != "lost+found":  # a drive's own, and closed to users
                closed.append(folder)
            continue
        count += len(entries)
        if count > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files; name a folder in it.")
        if depth and any(entry.name == OUTPUT_MARKER for entry in entries):
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _PASSED_OVER:
                continue
            if entry.name == "Backups" and _is_timelapse_project(entries):
                continue
            is_link = entry.is_symlink()
            if not (os.path.isdir(entry) if is_link else entry.is_dir()):
                yield entry, real
            elif depth < max_depth:
                (linked if is_link else pending).append((entry.path, depth + 1))
            else:
                closed.append(entry.path)
