"""`--sorted`: copies in `Station/Species/` folders, and the corrections that people make there."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mmrtad.inference.job.review import folder_name
from mmrtad.labels.formats.sorted_folder import (
    NO_SPECIES_FOLDERS,
    RESULTS_NAME,
    SPECIES_KEY,
    SortedFolder,
    copy_key,
)
from mmrtad.labels.loading import fields_of, load_json
from mmrtad.labels.raw import class_key
from mmrtad.reports.records import copies
from mmrtad.reports.records.results import File, Results
from mmrtad.structures.categories import CATEGORIES
from mmrtad.survey.events import from_seconds
from mmrtad.utils.files import atomic_file
from mmrtad.utils.progress import progress_bar

PURPOSE = "records --sorted"


class Sorter:
    """Keeps a sorted folder in step with some results, and never undoes a person's move."""

    def __init__(self, root: Path, results: Results) -> None:
        self.root, self.results = root, results
        listing = root / RESULTS_NAME
        content = load_json(listing) if listing.exists() else None
        self._signatures = {f: copies.signature(results.root / f.name) for f in results.files}
        with fields_of(listing, "a sorted folder's results"):
            self.folder = SortedFolder(root, content or {"info": {SPECIES_KEY: {}}, "images": []})
            # Another card's file may have the same name.
            known: dict[tuple[str, str | None], str] = {}
            for key, entry in self.folder.entries.items():
                known[entry["original"], entry["signature"]] = known[entry["original"], None] = key
            pairs = ((file, known.get((file.name, own))) for file, own in self._signatures.items())
            self._keys = {file: key for file, key in pairs if key}
            self._moved = {file for file, key in self._keys.items() if self.folder.was_moved(key)}

    def corrections(self) -> Iterator[tuple[File, list[str]]]:
        """The files whose copies a person has moved, each with the species that they now have."""
        for file in self.results.files:
            if file in self._moved:
                species = self.folder.species_of(self._keys[file], self.results.names.renaming)
                yield file, species

    def write(self) -> int:
        """Bring the folder up to date, and return how many files were not there to be copied."""
        copies.claim_folder(self.root, PURPOSE)
        files = [file for file, signature in self._signatures.items() if signature]
        names, pending = self._names(files), []
        for file in files:
            key = copy_key(names[file])
            entry = self._entry(file, names[file])
            if file in self._moved:  # where it was put is what shows that it was moved
                entry["folders"] = self.folder.entries[key]["folders"]
            else:
                station = self.root / folder_name(file.station)
                targets = [station / folder / names[file] for folder in entry["folders"]]
                if missing := self._rearrange(key, targets):
                    pending.append((self.results.root / file.name, missing))
            self.folder.entries[key] = entry
        # Before the copies, so that none is ever there without its entry.
        self._write_listing()
        copies.check_space(self.root, [source for source, missing in pending for _ in missing])
        if pending:
            with progress_bar("Sorting", len(pending), unit="file") as bar:
                for source, missing in pending:
                    _copy_to_all(source, missing)
                    bar.update()
        return len(self._signatures) - len(files)

    def _names(self, files: list[File]) -> dict[File, str]:
        """Each file's name in the folder: its own, unless another file has that too."""
        uses = Counter(copy_key(copies.safe_name(file.name)) for file in files)
        uses.update(self.folder.entries.keys() | self.folder.copies.keys())
        names = {}
        for file in files:
            if file in self._keys:
                names[file] = self.folder.entries[self._keys[file]]["file"].rpartition("/")[2]
            elif uses[copy_key(name := copies.safe_name(file.name))] == 1:
                names[file] = name
            else:
                origin = json.dumps([file.name, self._signatures[file]]).encode()
                mark = f"~{hashlib.sha256(origin).hexdigest()[:10]}"
                names[file] = copies.safe_name(file.name, mark)
        return names

    def _rearrange(self, key: str, targets: list[Path]) -> list[Path]:
        """Move a file's copies to where they now belong, and return the targets still missing."""
        wanted = {class_key(target.parent.name): target for target in targets}
        spare = []
        for copy in self.folder.copies.get(key, ()):
            if wanted.pop(class_key(self.folder.folder_of(copy)), None) is None:
                spare.append(self.root / copy)
        missing = list(wanted.values())
        for path in spare:
            if missing:  # moved and not copied anew, as a person may have tagged it in digiKam
                missing[-1].parent.mkdir(parents=True, exist_ok=True)
                path.rename(missing.pop())
            elif copies.signature(path) == self.folder.entries[key]["signature"]:
                path.unlink()
            with suppress(OSError):
                path.parent.rmdir()
        return missing

    def _entry(self, file: File, name: str) -> dict:
        folders = [self._folder_for(seen.species) for seen in file.sightings] or [file.status]
        boxes, detections = self.results.boxes, []
        for row in range(file.first, file.end):
            if any(box := boxes.box(row)):
                kind = str(1 + CATEGORIES.index(boxes.kinds[row]))
                detections.append({"category": kind, "conf": boxes.scores[row], "bbox": box})
                if boxes.repeats[row]:
                    detections[-1]["repeated"] = boxes.repeats[row]
        entry = {
            "file": f"{folder_name(file.station)}/{folders[0]}/{name}",
            "original": file.name,
            "signature": self._signatures[file],
            "location": file.station,
            "folders": folders,
            "detections": None if file.failure else detections,
        }
        if file.time is not None:
            entry["datetime"] = str(from_seconds(file.time))
        return entry | ({"failure": file.failure} if file.failure else {})

    def _folder_for(self, species: str) -> str:
        is_reserved = species.casefold() in NO_SPECIES_FOLDERS
        folder = folder_name(f"{species} " if is_reserved else species)
        self.folder.species[folder] = species
        return folder

    def _write_listing(self) -> None:
        thresholds = self.results.thresholds
        stated = {
            "typical_detection_threshold": thresholds.confident,
            "conservative_detection_threshold": thresholds.doubtful,
        }
        if thresholds.usable:
            stated["doubtful_detection_threshold"] = thresholds.usable
        info = {"format_version": "1.6", "detector": self.results.model}
        content = {
            "info": info | {"detector_metadata": stated, SPECIES_KEY: self.folder.species},
            "detection_categories": {str(i): name for i, name in enumerate(CATEGORIES, 1)},
            "images": list(self.folder.entries.values()),
        }
        with atomic_file(self.root / RESULTS_NAME) as file:
            file.write(json.dumps(content).encode())


def _copy_to_all(source: Path, targets: list[Path]) -> None:
    """All or none: one copy of two would look like a person's choice between two species."""
    try:
        for target in targets:
            copies.copy_file(source, target)
    except BaseException:
        for target in targets:
            with suppress(OSError):
                target.unlink()
        raise
