"""The result files, as streams of text, so that none is held in memory whole."""

import csv
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from mmrtad import __version__
from mmrtad.errors import InputError
from mmrtad.inference.job.records import DIGITS, Animal, Record
from mmrtad.inference.video.workers import is_video
from mmrtad.labels.loading import fields_of, load_json
from mmrtad.labels.raw import class_key
from mmrtad.structures.categories import CATEGORIES, category
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.formatting import as_text
from mmrtad.utils.paths import PathMatcher

_CSV_COLUMNS = "file,captured,status,species,confidence,x,y,width,height,frame,seconds,failure"
_LEAST_BOXES = 3  # of a file in the JSON, where that many reach the empty threshold
_MAX_GUESSES = 3  # at the species of one box
_WHOLE_IMAGE = Animal([0, 0, 1, 1], [(0, 0.0)], None)


def _json_list(items: Iterable[dict]) -> Iterator[str]:
    yield "["
    for index, item in enumerate(items):
        yield ("," if index else "") + "\n  " + json.dumps(item)
    yield "\n]"


def megadetector_json(
    records: Iterable[Record], metadata: ModelMetadata, model_name: str
) -> Iterator[str]:
    """MegaDetector's format 1.6, without a time, so that resuming changes no byte."""
    thresholds = {
        "typical_detection_threshold": metadata.threshold,
        "conservative_detection_threshold": metadata.empty_threshold,
    }
    if metadata.doubtful_threshold is not None:
        thresholds["doubtful_detection_threshold"] = metadata.doubtful_threshold
    info = {
        "format_version": "1.6",
        "detector": model_name,
        "detector_metadata": {"mmrtad_version": __version__, **thresholds},
    }
    categories = {str(i): name for i, name in enumerate(CATEGORIES, 1)}
    head = {"info": info, "detection_categories": categories}
    # Timelapse objects to a classification that has a detection category's name.
    species = {
        str(i): name
        for i, name in enumerate(metadata.classes, 1)
        if name.strip().casefold() not in CATEGORIES
    }
    if species:
        info["classifier"] = model_name
        info["classifier_metadata"] = {"typical_classification_threshold": metadata.threshold}
        head["classification_categories"] = species
    yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "images": '
    yield from _json_list(_megadetector_entry(record, metadata, species) for record in records)
    yield "}\n"


def _megadetector_entry(record: Record, metadata: ModelMetadata, species: dict[str, str]) -> dict:
    def detection(animal: Animal) -> dict:
        kind = str(1 + category(metadata.classes[animal.label]))
        fields = {"category": kind, "conf": _written_score(animal, metadata), "bbox": animal.box}
        guesses = [[str(label + 1), score] for label, score in animal.species[:_MAX_GUESSES]]
        # A second guess alone would be taken for the first.
        if guesses[0][0] in species:
            fields["classifications"] = [guess for guess in guesses if guess[0] in species]
        return fields if animal.frame is None else fields | {"frame_number": animal.frame}

    entry: dict = {"file": record.file}
    if is_video(record.file):
        entry |= {"frame_rate": record.frame_rate, "frames_processed": record.frames}
    if record.failure is not None:
        return entry | {"failure": record.failure, "detections": None}
    entry["width"], entry["height"] = record.size
    if record.taken is not None:
        entry["datetime"] = record.taken
    return entry | {"detections": [detection(a) for a in _for_review(record, metadata)]}


def _for_review(record: Record, metadata: ModelMetadata) -> list[Animal]:
    """The confident boxes, the next few that keep the file from being empty, or else its best."""
    if record.outcome(metadata) == "unsure":
        # Review tools take a file for empty unless it has a box at the empty threshold.
        whole = _WHOLE_IMAGE._replace(frame=record.frames[0] if record.frames else None)
        best = record.animals[0] if record.animals else whole
        if not record.animals or best.score < metadata.empty_threshold:
            return [best._replace(unrounded=metadata.empty_threshold)]
    listed = record.confident(metadata.doubtful_threshold or metadata.threshold)
    count = max(_LEAST_BOXES, len(listed))
    return record.confident(metadata.empty_threshold)[:count] or record.animals[:1]


def _written_score(animal: Animal, metadata: ModelMetadata) -> float:
    """The score in few digits, unless rounding would move it onto or across a threshold."""
    rounded = round(animal.score, DIGITS)
    low, high = sorted((rounded, animal.score))
    crosses = any(low <= limit <= high for limit in (metadata.threshold, metadata.empty_threshold))
    return animal.score if crosses else rounded


def table_csv(records: Iterable[Record], metadata: ModelMetadata) -> Iterator[str]:
    """A row for each confident detection, and one for each other file."""
    yield f"\ufeff{_CSV_COLUMNS}\r\n"  # without the mark, Excel misreads accented names
    for record in records:
        text = StringIO()
        writer = csv.DictWriter(text, _CSV_COLUMNS.split(","))
        for row in _csv_rows(record, metadata):
            row |= {"file": record.file, "captured": record.taken}
            writer.writerow({column: as_text(cell) for column, cell in row.items()})
        yield text.getvalue()


def _csv_rows(record: Record, metadata: ModelMetadata) -> Iterator[dict]:
    animals = sorted(record.shown(metadata), key=lambda animal: animal.frame or 0)
    outcome = record.outcome(metadata)
    if not animals:
        yield {"status": outcome, "failure": record.failure}
    for animal in animals:
        name, box = metadata.classes[animal.label], _pixel_box(animal, record, digits=None)
        status = "unsure" if outcome == "unsure" else CATEGORIES[category(name)]
        row = {"status": status, "species": name, "confidence": _written_score(animal, metadata)}
        row |= zip(("x", "y", "width", "height"), box, strict=True)
        if animal.frame is not None:
            row |= {"frame": animal.frame, "seconds": round(animal.frame / record.frame_rate, 2)}
        yield row


def _pixel_box(animal: Animal, record: Record, digits: int | None) -> list[float]:
    sides = [*record.size, *record.size]
    return [
        round(fraction * side, digits) for fraction, side in zip(animal.box, sides, strict=True)
    ]


@dataclass
class CocoIds:
    """The ids by which COCO results name images and categories."""

    images: dict[str, object]  # by the name in the results
    categories: list[object]  # by label

    @classmethod
    def numbered(cls, names: list[str], metadata: ModelMetadata) -> "CocoIds":
        """Number the images and the classes from 1."""
        return cls(
            {n: i for i, n in enumerate(names, 1)}, list(range(1, len(metadata.classes) + 1))
        )

    @classmethod
    def from_labels(cls, path: Path, names: list[str], metadata: ModelMetadata) -> "CocoIds":
        """Take a label file's ids. Images match by their paths' common end, classes by name."""
        labels = load_json(path)
        with fields_of(path, "COCO"):
            matcher = PathMatcher([image["file_name"] for image in labels["images"]])
            listed_ids = [image["id"] for image in labels["images"]]
            categories = {class_key(entry["name"]): entry["id"] for entry in labels["categories"]}
        images = {}
        for name in (name for name in names if not is_video(name)):
            ids = [listed_ids[index] for index in matcher.candidates(name)]
            if len(ids) != 1:
                raise InputError(f"{path} lists {len(ids)} pictures that could be {name}.")
            images[name] = ids[0]
        if absent := [name for name in metadata.classes if class_key(name) not in categories]:
            raise InputError(f"{path} has no category {absent[0]!r}.")
        return cls(images, [categories[class_key(name)] for name in metadata.classes])


def coco_results(records: Iterable[Record], metadata: ModelMetadata, ids: CocoIds) -> Iterator[str]:
    """COCO results for the images, with each species that an animal might be, as AP expects."""
    yield from _json_list(
        {
            "image_id": ids.images[record.file],
            "category_id": ids.categories[label],
            "bbox": _pixel_box(animal, record, digits=2),
            "score": score,
            "file_name": record.file,
            "category_name": metadata.classes[label],
        }
        for record in records
        if not is_video(record.file)
        for animal in record.animals
        for label, score in animal.species
    )
    yield "\n"
