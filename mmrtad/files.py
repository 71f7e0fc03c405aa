"""Listing files, and writing them so that a kill or a full disk never leaves half of one."""

import json
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from mmrtad.errors import InputError

MAX_FILES = 20_000_000
MAX_DEPTH = 64


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_atomically(path, json.dumps(value, indent=2).encode() + b"\n")


def walk_files(root: Path, max_depth: int = MAX_DEPTH) -> Iterator[str]:
    """Each file under `root` in a fixed order, passing over hidden ones and link loops."""
    pending, visited, count = deque([(str(root), 0)]), set(), 0
    while pending:
        folder, depth = pending.popleft()
        real = os.path.realpath(folder)
        if real in visited:
            continue
        visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except PermissionError:
            if depth == 0:
                raise
            continue  # such as a drive's "System Volume Information"
        count += len(entries)
        if count > MAX_FILES:
            raise InputError(f"{root} holds more than {MAX_FILES:,} files; name a folder in it.")
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if not entry.is_dir():
                yield entry.path
            elif depth < max_depth:
                pending.append((entry.path, depth + 1))
