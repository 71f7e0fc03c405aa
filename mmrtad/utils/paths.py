"""Matching paths that different computers and tools spell differently."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from mmrtad.utils.options import AnyPaths


def absolute_paths(paths: AnyPaths) -> tuple[Path, ...]:
    """One path or several, each made absolute."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(Path(os.path.abspath(path)) for path in listed)


def with_slashes(name: str) -> str:
    """A path with forward slashes, whichever system wrote it."""
    return name.replace("\\", "/")


def folder_of(name: str) -> str:
    """All of a path but its last part, with forward slashes."""
    return with_slashes(name).rpartition("/")[0]


def base_name(name: str) -> str:
    """The last part of a path from any system."""
    return with_slashes(name).rpartition("/")[2]


def path_key(name: str) -> str:
    """A form of a path that is equal for the spellings of Windows, macOS and Linux."""
    key = with_slashes(unicodedata.normalize("NFC", name).casefold()).strip("/")
    if "//" in key or "/./" in f"/{key}/":
        return "/".join([part for part in key.split("/") if part and part != "."])
    return key


def stem_key(name: str) -> str:
    """`path_key` without the suffix, which is equal for an image and its label file."""
    key = path_key(name)
    return key.rpartition(".")[0] or key


def tails(key: str) -> list[str]:
    """The endings of a path, longest first: `a/b/c`, `b/c`, `c`."""
    endings = [key]
    while "/" in key:
        endings.append(key := key.partition("/")[2])
    return endings


def find_in_any_case(path: str | Path) -> Path | None:
    """The file or folder that Windows would open for an absolute path, if there is one."""
    path = Path(os.path.normpath(path))
    missing: list[str] = []
    while not os.path.exists(path) and path != path.parent:
        missing.append(path_key(path.name))
        path = path.parent
    for key in reversed(missing):
        names = sorted(os.listdir(path)) if os.access(path, os.R_OK) and path.is_dir() else []
        name = next((name for name in names if path_key(name) == key), None)
        if name is None:
            return None
        path /= name
    return path


class PathMatcher:
    """Finds which of some known paths another one means, when either may have more folders."""

    def __init__(self, known: Sequence[str]) -> None:
        self._by_key: dict[str, list[int]] = defaultdict(list)
        for index, key in enumerate(map(path_key, known)):
            self._by_key[key].append(index)

    @cached_property
    def _by_tail(self) -> dict[str, list[int]]:
        by_tail: dict[str, list[int]] = defaultdict(list)
        for key, indices in self._by_key.items():
            for tail in tails(key):
                by_tail[tail] += indices
        return by_tail

    def candidates(self, name: str) -> list[int]:
        """The indices of the longest known path that `name` ends in, else of all that end in it."""
        key = path_key(name)
        for tail in tails(key):
            if tail in self._by_key:
                return self._by_key[tail]
        return self._by_tail.get(key, [])
