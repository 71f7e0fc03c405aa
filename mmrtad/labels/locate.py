"""Finding the images that a label file names, perhaps as another computer had them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from mmrtad.errors import InputError
from mmrtad.labels.splits import split_named_in
from mmrtad.utils.files import walk_files
from mmrtad.utils.images import is_image
from mmrtad.utils.paths import base_name, path_key, tails, with_slashes

_SAMPLE = 200


def split_named(name: str) -> str | None:
    """The split that a whole name stands for, as `Validation` and `val2017` do."""
    return split_named_in(name) if re.fullmatch(r"[A-Za-z]+\d*", name) else None


def splits_by_folder(folders: Sequence[str]) -> list[str | None]:
    """The split that each relative folder names.

    A lone `test site` or `Val Grande` among other folders is a place, and no split.
    """
    splits = [split_named_in(folder) for folder in folders]
    named = set(splits)
    if None in named and not ("train" in named and named & {"val", "test"}):
        return [None] * len(splits)
    return splits


class ImageIndex:
    """Every image under one folder."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._paths: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        start = len(str(root))
        for path in filter(is_image, walk_files(root)):
            key = path_key(path[start:])
            self._paths[key].append(path)
            self._by_name[base_name(key)].append(key)

    def resolve(self, names: Sequence[str], origin: Path, split: str | None) -> list[str | None]:
        """The file for each name in the label file `origin`, or None.

        All names are looked up in one folder. Cameras and exports reuse file names, so a
        search for each image alone could put a missing image's boxes on a namesake.
        """
        keys = [path_key(name) for name in names]
        folder = self._best_folder(keys[:: max(1, len(keys) // _SAMPLE)], origin, split)
        found = [
            self._find(name, key, folder, origin) for name, key in zip(names, keys, strict=True)
        ]
        # Two names that lost their folders on the way to one file: neither can be trusted.
        users = Counter(path for path, _ in set(zip(found, names, strict=True)))
        return [
            path if users[path] == 1 or folder + key in self._paths else None
            for path, key in zip(found, keys, strict=True)
        ]

    def _find(self, name: str, key: str, folder: str, origin: Path) -> str | None:
        if len(exact := self._paths.get(folder + key, [])) == 1:
            return exact[0]
        slashed = with_slashes(name)
        if folder + key not in self._paths and (os.path.isabs(name) or slashed.startswith("../")):
            direct = os.path.normpath(os.path.join(origin.parent, slashed))
            if os.path.isfile(direct):
                return direct
        for tail in tails(key):
            if paths := self._paths.get(folder + tail):
                # Names that differ only in case can coexist on Linux.
                base = base_name(name)
                return next((path for path in paths if path.endswith(base)), paths[0])
        return None

    def _best_folder(self, keys: Sequence[str], origin: Path, split: str | None) -> str:
        whole: Counter[str] = Counter()
        partial: Counter[str] = Counter()
        for key in keys:
            namesakes = self._by_name.get(base_name(key), ())
            for tail in tails(key):
                folders = [k[: -len(tail)] for k in namesakes if f"/{k}".endswith(f"/{tail}")]
                (whole if tail == key else partial).update(folders)
                if folders:
                    break
        candidates = {*whole, *partial}
        if split and any(split_named_in(folder) == split for folder in candidates):
            candidates = {f for f in candidates if split_named_in(f) in (split, None)}
        beside = path_key(os.path.relpath(origin.parent, self.root))

        def merit(folder: str) -> tuple[int, int, bool, bool, bool]:
            name = folder.rstrip("/")
            is_own = split is not None and split_named_in(name) == split
            is_usual = base_name(name) in ("images", "data", origin.stem.casefold())
            return whole[folder], partial[folder], is_own, name == beside, is_usual

        ranked = sorted(sorted(candidates), key=merit, reverse=True)
        if len(ranked) > 1 and merit(ranked[0]) == merit(ranked[1]):
            raise InputError(
                f"The pictures of {origin} could be those in {self.root / ranked[0]} or in"
                f" {self.root / ranked[1]}; put the label file in the right one."
            )
        return ranked[0] if ranked else ""
