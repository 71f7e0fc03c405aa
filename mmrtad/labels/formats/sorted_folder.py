"""The `Station/Species/` folder that `records --sorted` writes, after a person has corrected it.

Its results file is in MegaDetector's format, and says where each copy was put. No two copies of
different files have one name, so each is known wherever it has been dragged.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from mmrtad.labels.raw import RawLabels, Renaming, class_key
from mmrtad.labels.species_tags import EMPTY, UNKNOWN, Tags, species_in
from mmrtad.structures.categories import category
from mmrtad.survey.neighbours import camera_order
from mmrtad.utils.files import walk_files
from mmrtad.utils.images import is_image
from mmrtad.utils.paths import base_name, path_key, with_slashes

RESULTS_NAME = "results.json"
SPECIES_KEY = "sorted_species"  # in `info`: the species that each folder's name stands for
NO_SPECIES_FOLDERS = ("empty", "unsure", "failed")
_ROCK = 0.25  # the fraction of a repeated box's pictures that must be empty


def is_sorted(results: dict) -> bool:
    """Whether parsed results are those of a sorted folder."""
    return SPECIES_KEY in (results.get("info") or {})


def copy_key(path: str) -> str:
    """What a copy is known by."""
    return path_key(base_name(path))


def drop_rocks(entries: Sequence[dict], tags: Sequence[Tags | None]) -> None:
    """Take out each repeated box that is in many empty pictures too. One at a den is in none."""
    judged: Counter[tuple[str, int]] = Counter()
    empty: Counter[tuple[str, int]] = Counter()

    def key(entry: dict, found: dict) -> tuple[str, int]:
        return entry["location"], found.get("repeated", 0)

    for entry, own in zip(entries, tags, strict=True):
        if own and UNKNOWN not in own.species:
            keys = {key(entry, found) for found in entry["detections"] or () if "repeated" in found}
            judged.update(keys)
            empty.update(keys if own.species == [EMPTY] else ())
    rocks = {place for place, count in empty.items() if count >= _ROCK * judged[place]}
    for entry in entries:
        if entry["detections"]:
            entry["detections"] = [f for f in entry["detections"] if key(entry, f) not in rocks]


class SortedFolder:
    """The copies in a sorted folder, as they lie now.

    Attributes:
        entries: The results file's entry for each `copy_key`.
        copies: The paths, from the folder, of the files with each `copy_key`.
    """

    def __init__(self, root: Path, results: dict) -> None:
        self.root = root
        self.species: dict[str, str] = dict(results["info"][SPECIES_KEY])
        self.entries: dict[str, dict] = {copy_key(e["file"]): e for e in results["images"]}
        self.copies: dict[str, list[str]] = defaultdict(list)
        for path in walk_files(root) if root.is_dir() else ():
            self.copies[copy_key(path)].append(with_slashes(os.path.relpath(path, root)))
        self._stations = {path_key(e["file"].partition("/")[0]) for e in results["images"]}

    def folders(self, key: str) -> set[str]:
        """The names of the species' folders that hold a copy."""
        return {self.folder_of(path) for path in self.copies.get(key, ())}

    def folder_of(self, path: str) -> str:
        """The species' folder in the path of a copy. One that lies in none is `unsure`."""
        folders = path.split("/")[:-1]
        if len(folders) > 1 or (folders and path_key(folders[0]) in self._stations):
            del folders[0]
        return folders[0] if folders else "unsure"

    def was_moved(self, key: str) -> bool:
        """Whether a copy lies in other folders than those that it was put in."""
        now = set(map(class_key, self.folders(key)))
        return bool(now) and now != set(map(class_key, self.entries[key]["folders"]))

    def species_of(self, key: str, renaming: Renaming) -> list[str]:
        """The species that a copy's folders name, with `EMPTY` and `UNKNOWN`."""
        folders = self.folders(key)
        # One that was copied out of `empty`, and not moved, is no longer empty.
        folders = folders - set(NO_SPECIES_FOLDERS).intersection(self.entries[key]["folders"])
        species = []
        for folder in sorted(folders or self.folders(key)):
            if folder in self.species:
                species.append(renaming.apply(self.species[folder]))
            else:
                species += [UNKNOWN] if folder == "failed" else species_in(folder, renaming)
        return species

    def locate(self, names: Sequence[str], raw: RawLabels) -> tuple[list[str | None], list[str]]:
        """The file for each name in the results, or None; and the names as they are now."""
        for key, paths in self.copies.items():
            if key not in self.entries and is_image(key):
                raw.problems.add("picture that was added or renamed, left out", paths[0])
        found = [self.copies.get(copy_key(name), [None])[0] for name in names]
        files = [path and str(self.root / path) for path in found]
        return files, [path or name for path, name in zip(found, names, strict=True)]

    def tags(
        self, names: Sequence[str], stated: Sequence[Tags | None], renaming: Renaming
    ) -> list[Tags | None]:
        """Each copy's tags: those that a table states, or else its folders'."""
        originals = {key: str(self.root / own["original"]) for key, own in self.entries.items()}
        in_order = sorted(originals, key=lambda key: camera_order(originals[key]))
        frames = {key: frame for frame, key in enumerate(in_order)}
        tags = []
        for key, own in zip(map(copy_key, names), stated, strict=True):
            own = own or Tags(self.species_of(key, renaming))
            own.location = own.location or self.entries[key]["location"]
            own.time = own.time or self.entries[key].get("datetime")
            own.frame, own.original = frames[key], originals[key]
            tags.append(own)
        animals = {name for own in tags for name in own.species if category(name) == 0}
        if animals - {"animal", EMPTY, UNKNOWN}:  # then `animal` holds what is still to be named
            for own in tags:
                own.species = [UNKNOWN if name == "animal" else name for name in own.species]
        return [*tags]
