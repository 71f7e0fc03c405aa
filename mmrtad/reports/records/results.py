"""A detector's results, read as a stream into a form in which a million files fit."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmrtad.errors import InputError
from mmrtad.labels.formats.megadetector import Thresholds, common_name, thresholds_of
from mmrtad.labels.formats.sorted_folder import is_sorted
from mmrtad.labels.loading import fields_of
from mmrtad.labels.raw import Renaming, class_key, tidy_name
from mmrtad.labels.species_tags import EMPTY, UNKNOWN, species_in
from mmrtad.reports.records.json_stream import stream_object
from mmrtad.structures.categories import CATEGORIES, category
from mmrtad.survey.events import to_seconds
from mmrtad.utils.capture import parse_time
from mmrtad.utils.files import MAX_FILES
from mmrtad.utils.paths import with_slashes

_FLOOR = 0.01  # of the boxes below this score, only a file's best one is kept
_FORMAT = "MegaDetector results"


class Sighting(NamedTuple):
    """One species in one file."""

    species: str
    rows: Sequence[int]  # its boxes, best first
    stated_count: int | None = None  # a person's


@dataclass(slots=True, eq=False)
class File:
    """A picture or video, and what is known of it so far."""

    name: str  # with forward slashes
    time: int | None  # by the camera's clock; see `to_seconds`
    first: int  # its boxes are the rows from `first` up to `end`, best first
    end: int
    failure: str | None = None
    station: str = ""
    status: str = "empty"  # or `seen`, `unsure` or `failed`
    sightings: Sequence[Sighting] = ()
    by_person: bool = False  # whether a person gave the status and the sightings
    is_private: bool = False  # it may show a person
    is_misdated: bool = False


@dataclass
class Boxes:
    """All files' boxes, as columns."""

    sides: array = field(default_factory=lambda: array("f"))  # x, y, width, height of each
    scores: array = field(default_factory=lambda: array("d"))
    certainties: array = field(default_factory=lambda: array("d"))  # of the species
    frames: array = field(default_factory=lambda: array("i"))  # in a video
    kinds: list[str] = field(default_factory=list)  # each one of `CATEGORIES`
    species: list[str] = field(default_factory=list)  # the kind if none; may be UNKNOWN
    repeats: array = field(default_factory=lambda: array("i"))  # the repeated box's number, or 0

    def box(self, row: int) -> list[float]:
        """x, y, width and height, in fractions of the image. All 0 if the model drew no box."""
        return [round(side, 6) for side in self.sides[4 * row : 4 * row + 4]]

    def corners(self, rows: Any) -> np.ndarray:
        """The (N, 4) x1, y1, x2, y2 of some rows."""
        corners = np.frombuffer(self.sides, np.float32).reshape(-1, 4)[rows]
        corners[:, 2:] += corners[:, :2]
        return corners


class Names:
    """Gives each species one spelling, whoever names it."""

    def __init__(self, renaming: Renaming) -> None:
        self.renaming = renaming
        self.scientific: dict[str, str] = {}  # for the species whose model states one
        self._by_key = {name: name for name in (*CATEGORIES, EMPTY, UNKNOWN)}

    def spelt(self, species: str) -> str:
        """The species as it was first written."""
        if kind := category(species):
            return CATEGORIES[kind]
        return self._by_key.setdefault(class_key(species), tidy_name(species))

    def of_model(self, label: str, ranks: str = "") -> str:
        """The species that a model's label names. `ranks` is SpeciesNet's long form of it."""
        name = common_name(label)
        meaning = species_in(name, self.renaming)
        if not meaning or meaning in ([EMPTY], [UNKNOWN]):
            return meaning[0] if meaning else UNKNOWN
        species = self.spelt(self.renaming.apply(name))  # a comma in it is no list
        if len(parts := (ranks or label).split(";")) == 7 and class_key(name) == class_key(species):
            *higher, genus, epithet = parts[1:6]
            lowest = f"{genus} {epithet}".strip() or next(filter(None, reversed(higher)), "")
            self.scientific[species] = lowest.capitalize() or species
        return species

    def all(self) -> list[str]:
        """Every species so far."""
        return list(self._by_key.values())


@dataclass
class Results:
    """The files and boxes of one results file."""

    path: Path
    files: list[File]
    boxes: Boxes
    thresholds: Thresholds
    names: Names
    model: str
    root: Path  # where the files' names start


def read_results(path: Path, renaming: Renaming) -> Results:
    """Read results in MegaDetector's format or SpeciesNet's."""
    reader, head = _Reader(path), {}
    with fields_of(path, _FORMAT):
        for key, value in stream_object(path, ("images", "predictions")):
            if key == "images":
                reader.add(value["file"], value, value.get("failure"))
            elif key == "predictions":
                reader.add_speciesnet(value)
            else:
                head[key] = value
        if is_sorted(head):
            raise InputError(
                f"{path} belongs to a sorted folder; give the card's results, with --sorted"
                f" {path.parent}."
            )
        if not reader.files:
            raise InputError(f"{path} lists no files in MegaDetector's format or SpeciesNet's.")
        thresholds, names = thresholds_of(head), Names(renaming)
        reader.name_boxes(head, thresholds.classified, names)
        model = str((head.get("info") or {}).get("detector") or "")
    reader.check_boxes()
    return Results(path, reader.files, reader.boxes, thresholds, names, model, path.parent)


class _Reader:
    """A file's categories may come after its images, so boxes are named at the end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: list[File] = []
        self.boxes = Boxes()
        self._labels = array("i")
        self._keys: dict[tuple[Any, Any], int] = {}  # a category and a classification
        self._predictions: dict[str, str] = {}

    def add(self, name: str, entry: dict, failure: object) -> None:
        boxes, detections = self.boxes, entry.get("detections")
        first = self.files[-1].end if self.files else 0
        if detections is None:
            failure = failure or "no result"
        elif len(detections) > 1:
            best, *others = sorted(detections, key=_score, reverse=True)
            detections = [best, *(found for found in others if _score(found) >= _FLOOR)]
        for found in detections or ():
            x, y, width, height = found["bbox"]
            boxes.sides.extend((x, y, width, height))
            boxes.scores.append(score := _score(found))
            boxes.frames.append(found.get("frame_number") or 0)
            guesses = found.get("classifications")
            guess, certainty = max(guesses, key=_certainty) if guesses else (None, score)
            boxes.certainties.append(float(certainty))
            self._labels.append(self._keys.setdefault((found["category"], guess), len(self._keys)))
        end = len(boxes.scores) if detections else first
        reason = str(failure) if failure else None
        self.files.append(File(with_slashes(name), _time(entry), first, end, reason))
        if len(self.files) > MAX_FILES:
            raise InputError(f"{self.path} lists more than the limit of {MAX_FILES:,} files.")

    def add_speciesnet(self, entry: dict) -> None:
        """Its prediction is for the whole image, and has already weighed the boxes."""
        label, detections = entry.get("prediction"), entry.get("detections")
        failures = [step for step in entry.get("failures") or () if step != "GEOLOCATION"]
        if label and not failures:
            self._predictions[label] = label
            score, kind = float(entry["prediction_score"]), str(1 + category(common_name(label)))
            detections = entry["detections"] = detections or []
            own = [found for found in detections if str(found["category"]) == kind]
            if common_name(label) != "blank":
                if not own:
                    own = [{"category": kind, "conf": 0, "bbox": [0, 0, 0, 0]}]
                    detections += own
                best = max(own, key=_score)
                best["conf"] = max(_score(best), score)
            for found in own:
                found["classifications"] = [[label, score]]
        self.add(entry["filepath"], entry, ", ".join(failures).lower())

    def name_boxes(self, head: dict, classified: float, names: Names) -> None:
        """Fill in each box's kind and species."""
        usual = {str(number): kind for number, kind in enumerate(CATEGORIES, 1)}
        categories = usual if self._predictions else head.get("detection_categories") or usual
        labels = self._predictions or head.get("classification_categories") or {}
        ranks = head.get("classification_category_descriptions") or {}
        kinds, plain, guessed = [], [], []
        for key, guess in self._keys:
            name = categories.get(str(key), UNKNOWN)
            kinds.append(kind := CATEGORIES[category(name)])
            plain.append(species := names.of_model(name))
            if kind == "animal" and guess is not None and str(guess) in labels:
                species = names.of_model(labels[str(guess)], ranks.get(str(guess), ""))
            guessed.append(species)
        boxes, rows = self.boxes, np.frombuffer(self._labels, np.int32)
        is_sure = np.frombuffer(boxes.certainties) >= classified
        boxes.kinds = np.array(kinds, object)[rows].tolist()
        # A classifier's `blank` does not overrule a box: a person settles that.
        species_of = [UNKNOWN if name == EMPTY else name for name in plain + guessed]
        boxes.species = np.array(species_of, object)[rows + is_sure * len(plain)].tolist()
        boxes.repeats = array("i", bytes(4 * len(rows)))

    def check_boxes(self) -> None:
        sides, scores = np.frombuffer(self.boxes.sides, "f4"), np.frombuffer(self.boxes.scores)
        if not (np.isfinite(sides).all() and ((scores >= 0) & (scores <= 1)).all()):
            raise InputError(f"{self.path} has a box that is no number, or a score outside 0 to 1.")
        if sides.max(initial=0) > 2:
            raise InputError(
                f"{self.path} has boxes in pixels, but they must be normalised (0 to 1)."
            )


def _score(found: dict) -> float:
    return float(found["conf"])


def _certainty(guess: Sequence) -> float:
    return float(guess[1])


def _time(entry: dict) -> int | None:
    exif = entry.get("exif_metadata") or {}
    return seconds_of(entry.get("datetime") or exif.get("DateTimeOriginal"))


def seconds_of(stated: str | None) -> int | None:
    """A camera's time as `to_seconds` counts it, or None if there is none."""
    if not stated:
        return None
    try:
        if len(stated) >= 16:  # a date alone is no time
            return to_seconds(datetime.fromisoformat(stated))
    except (TypeError, ValueError):
        pass
    time = parse_time(stated)
    return None if time is None else to_seconds(datetime.fromisoformat(time))
