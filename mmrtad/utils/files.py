"""Listing files, and writing them so that a kill or a full disk never leaves half of one."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mmrtad.errors import InputError

MAX_FILES = 20_000_000
MAX_DEPTH = 64
_SYSTEM_FOLDERS = ("__MACOSX", "$RECYCLE.BIN")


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


def walk_files(root: Path, max_depth: int = MAX_DEPTH) -> Iterator[str]:
    """The path of each file under `root`, as `walk_entries` finds them."""
    return (entry.path for entry, _ in walk_entries(str(root), [], max_depth=max_depth))


def walk_entries(
    root: str, closed: list[str], marker: str | None = None, max_depth: int = MAX_DEPTH
) -> Iterator[tuple[os.DirEntry, str]]:
    """Each file under `root` and its folder's real path, in a fixed order.

    Hidden files, link loops, and folders below the root that hold a `marker` are passed over.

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
            closed.append(folder)  # such as a drive's "System Volume Information"
            continue
        count += len(entries)
        if count > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files; name a folder in it.")
        if depth and any(entry.name == marker for entry in entries):
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            is_link = entry.is_symlink()
            if not (os.path.isdir(entry) if is_link else entry.is_dir()):
                yield entry, real
            elif depth < max_depth:
                (linked if is_link else pending).append((entry.path, depth + 1))
            else:
                closed.append(entry.path)
