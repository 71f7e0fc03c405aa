"""The result files, as streams of text, so that none is held in memory whole."""

import csv
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from mmrtad import __version__
from mmrtad.errors import InputError
from mmrtad.inference.card import ModelCard
from mmrtad.inference.records import CATEGORIES, Animal, Record, category
from mmrtad.inference.video import is_video
from mmrtad.labels.draft import class_key
from mmrtad.labels.loading import fields_of, load_json

_CSV_COLUMNS = "file,captured,status,species,confidence,x,y,width,height,frame,seconds,failure"
_FORMULA_STARTS = ("=", "+", "-", "@")


def _json_list(items: Iterable[dict]) -> Iterator[str]:
    yield "["
    for index, item in enumerate(items):
        yield ("," if index else "") + "\n  " + json.dumps(item)
    yield "\n]"


def megadetector_json(records: Iterable[Record], card: ModelCard, model_name: str) -> Iterator[str]:
    """Format 1.6. It holds no time, so a resumed job's file equals an unbroken one's."""
    thresholds = {
        "typical_detection_threshold": card.threshold,
        "conservative_detection_threshold": card.threshold / 2,
    }
    head = {
        "info": {
            "format_version": "1.6",
            "detector": model_name,
            "detector_metadata": {"mmrtad_version": __version__, **thresholds},
            "classifier": model_name,
            "classifier_metadata": {"typical_classification_threshold": card.threshold},
        },
        "detection_categories": {str(i): name for i, name in enumerate(CATEGORIES, 1)},
        "classification_categories": {str(i): name for i, name in enumerate(card.classes, 1)},
    }
    categories = [str(1 + category(name)) for name in card.classes]
    yield json.dumps(head, indent=1).removesuffix("\n}") + ',\n "images": '
    yield from _json_list(_megadetector_entry(record, categories) for record in records)
    yield "}\n"


def _megadetector_entry(record: Record, categories: list[str]) -> dict:
    def detection(animal: Animal) -> dict:
        fields = {"category": categories[animal.label], "conf": animal.score, "bbox": animal.box}
        fields["classifications"] = [[str(label + 1), score] for label, score in animal.species]
        return fields if animal.frame is None else fields | {"frame_number": animal.frame}

    entry: dict = {"file": record.file}
    if is_video(record.file):
        entry |= {"frame_rate": record.frame_rate, "frames_processed": record.frames}
    if record.failure is not None:
        return entry | {"failure": record.failure, "detections": None}
    entry["width"], entry["height"] = record.size
    return entry | {"detections": [detection(animal) for animal in record.animals]}


def as_text(cell: object) -> object:
    """A spreadsheet would take some names for formulas."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def table_csv(records: Iterable[Record], card: ModelCard) -> Iterator[str]:
    """A row for each confident detection, and one for each empty or failed file."""
    yield f"\ufeff{_CSV_COLUMNS}\r\n"  # without the mark, Excel misreads accented names
    for record in records:
        text = StringIO()
        writer = csv.DictWriter(text, _CSV_COLUMNS.split(","))
        for row in _csv_rows(record, card):
            row |= {"file": record.file, "captured": record.taken}
            writer.writerow({column: as_text(cell) for column, cell in row.items()})
        yield text.getvalue()


def _csv_rows(record: Record, card: ModelCard) -> Iterator[dict]:
    animals = sorted(record.confident(card.threshold), key=lambda animal: animal.frame or 0)
    if not animals:
        status = "empty" if record.failure is None else "failed"
        yield {"status": status, "failure": record.failure}
    for animal in animals:
        name, box = card.classes[animal.label], _pixel_box(animal, record, digits=None)
        row = {"status": CATEGORIES[category(name)], "species": name, "confidence": animal.score}
        row |= zip(("x", "y", "width", "height"), box, strict=True)
        if animal.frame is not None:
            row |= {"frame": animal.frame, "seconds": round(animal.frame / record.frame_rate, 2)}
        yield row


def _pixel_box(animal: Animal, record: Record, digits: int | None) -> list[float]:
    sides = [*record.size, *record.size]
    return [round(share * side, digits) for share, side in zip(animal.box, sides, strict=True)]


@dataclass
class CocoIds:
    pictures: dict[str, object]  # by the name in the results
    categories: list[object]  # by label

    @classmethod
    def numbered(cls, names: list[str], card: ModelCard) -> "CocoIds":
        return cls({n: i for i, n in enumerate(names, 1)}, list(range(1, len(card.classes) + 1)))

    @classmethod
    def from_labels(cls, path: Path, names: list[str], card: ModelCard) -> "CocoIds":
        """Pictures match by their paths' common end, and classes by name."""
        labels = load_json(path)
        by_last_part: dict[str, list] = {}
        with fields_of(path, "COCO"):
            for picture in labels["images"]:
                parts = picture["file_name"].replace("\\", "/").split("/")
                by_last_part.setdefault(parts[-1], []).append((parts[::-1], picture["id"]))
            categories = {class_key(entry["name"]): entry["id"] for entry in labels["categories"]}
        pictures = {}
        for name in (name for name in names if not is_video(name)):
            own = name.split("/")[::-1]
            namesakes = by_last_part.get(own[0], ())
            ids = [id_ for parts, id_ in namesakes if parts[: len(own)] == own[: len(parts)]]
            if len(ids) != 1:
                raise InputError(f"{path} lists {len(ids)} pictures that could be {name}.")
            pictures[name] = ids[0]
        if absent := [name for name in card.classes if class_key(name) not in categories]:
            raise InputError(f"{path} has no category {absent[0]!r}.")
        return cls(pictures, [categories[class_key(name)] for name in card.classes])


def coco_results(records: Iterable[Record], card: ModelCard, ids: CocoIds) -> Iterator[str]:
    """For pictures only, with each species that an animal might be, as AP expects."""
    yield from _json_list(
        {
            "image_id": ids.pictures[record.file],
            "category_id": ids.categories[label],
            "bbox": _pixel_box(animal, record, digits=2),
            "score": score,
            "file_name": record.file,
            "category_name": card.classes[label],
        }
        for record in records
        if not is_video(record.file)
        for animal in record.animals
        for label, score in animal.species
    )
    yield "\n"
