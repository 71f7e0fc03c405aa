"""What a labelled set holds and what is wrong with it, as data and as text."""

import csv
import io
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmrtad.labels.record import LabelSet, Problem
from mmrtad.structures.sizes import STRIDE, TILE, is_size
from mmrtad.utils.formatting import as_text, text_table

LIST_HEADER = "file,split,station,burst,time\r\n"
_MIN_ANIMAL_SIDE = 16  # pixels of the input: two cells of the finest feature map
_MAY_BE_SMALL = 0.2  # of the boxes


@dataclass(frozen=True)
class LabelSummary:
    """What `check` reports. As text it is what the command prints.

    Attributes:
        boxes: The usable ones, over all splits.
        classes: Those that have boxes.
        splits: For each, `images`, `empty_images`, `boxes` and `boxes_per_class`.
        stations: How many were found.
        without_time: The images whose capture time is not recorded.
        fixed_cameras: Whether most images come in series of one unmoving view.
    """

    source: str
    format: str
    images: int
    boxes: int
    classes: list[str]
    declared_classes: list[str]
    splits: dict[str, dict]
    problems: list[Problem]
    notes: list[str]
    stations: int
    without_time: int
    fixed_cameras: bool

    def __str__(self) -> str:
        splits = self.splits.values()
        rows = [["", *self.splits]]
        for title, key in (("pictures", "images"), ("  empty", "empty_images"), ("boxes", "boxes")):
            rows.append([title, *(split[key] for split in splits)])
        for name in self.classes:
            rows.append([f"  {name}", *(split["boxes_per_class"][name] for split in splits)])
        lines = [f"{self.source} ({self.format})", text_table(rows), *self.notes]
        if self.fixed_cameras:
            lines.append(
                f"From fixed cameras. Stations: {self.stations}."
                f" Pictures without a time: {self.without_time}."
            )
        for problem in self.problems:
            lines.append(f"{problem.count} x {problem.kind}:")
            lines += [f"    {example}" for example in problem.examples]
        return "\n".join(lines if self.problems else [*lines, "No problems found."])


def summarise(labels: LabelSet, size: int | None = None) -> LabelSummary:
    """Count a set's images and boxes, and say if the animals are too small for an input `size`."""
    splits: dict[str, dict] = {
        split: {
            "images": len(images),
            "empty_images": sum(not len(image.labels) for image in images),
            "boxes": sum(counts := labels.box_counts(split)),
            "boxes_per_class": dict(zip(labels.classes, counts, strict=True)),
        }
        for split, images in labels.splits.items()
    }
    notes = list(labels.notes)
    for split, outcome in (("train", "cannot be learnt"), ("val", "have no AP")):
        per_class = splits[split]["boxes_per_class"] if split in splits else {}
        if absent := [name for name, count in per_class.items() if not count]:
            notes.append(f"Classes without a box in {split}, which {outcome}: {', '.join(absent)}.")
    if size is not None:
        notes += _too_small(labels, size)
    return LabelSummary(
        source=str(labels.source),
        format=labels.format,
        images=sum(split["images"] for split in splits.values()),
        boxes=sum(split["boxes"] for split in splits.values()),
        classes=labels.classes,
        declared_classes=labels.declared_classes,
        splits=splits,
        problems=list(labels.problems.values()),
        notes=notes,
        stations=len({image.location for image in labels.images()} - {None}),
        without_time=sum(image.time is None for image in labels.images()),
        fixed_cameras=labels.fixed_cameras,
    )


def _too_small(labels: LabelSet, size: int) -> list[str]:
    """A note if many boxes are only a few pixels long at this size, with what would mend that."""
    images = labels.images()
    is_object = ~np.concatenate([image.ignored for image in images])
    boxes = np.concatenate([image.boxes for image in images])[is_object]
    image_sides = [max(image.width, image.height) for image in images]
    lengths = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    relative = lengths / np.repeat(image_sides, [len(image.boxes) for image in images])[is_object]
    small = int((relative * size < _MIN_ANIMAL_SIDE).sum())
    if small <= _MAY_BE_SMALL * len(boxes):
        return []
    least_relative, least_length = (
        np.quantile(own, _MAY_BE_SMALL, method="lower") for own in (relative, lengths)
    )
    enough = math.ceil(_MIN_ANIMAL_SIDE / least_relative / STRIDE) * STRIDE
    tile = int(size * least_length / (2 * _MIN_ANIMAL_SIDE)) // STRIDE * STRIDE
    remedies = [f"--size {enough}"] if is_size(enough) else []
    if TILE.is_valid(tile) and tile < max(image_sides):
        remedies.append(f"--tile {tile} in detect and eval")
    advice = f" Use {', or '.join(remedies)}." if remedies else ""
    return [
        f"{small} of {len(boxes)} animals are too small for a size of {size}: under"
        f" {_MIN_ANIMAL_SIDE} px long, they are easily missed.{advice}"
    ]


def image_list(labels: LabelSet) -> str:
    """Return a CSV table of each image's split, station, burst and time."""
    folder = labels.source if labels.source.is_dir() else labels.source.parent
    table = io.StringIO()
    table.write(LIST_HEADER)
    writer = csv.writer(table)
    for split, images in labels.splits.items():
        for image in images:
            path = Path(image.path)
            file = (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()
            burst = image.sequence or file  # a lone image is a burst of one
            writer.writerow(map(as_text, (file, split, image.location, burst, image.time)))
    return table.getvalue()
