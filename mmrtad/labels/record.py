"""What every reader yields."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mmrtad.errors import InputError

_MAX_EXAMPLES = 5


@dataclass(slots=True, eq=False)
class LabelledImage:
    """An image and its K boxes, in pixels of the upright image."""

    path: str
    width: int
    height: int
    boxes: np.ndarray  # (K, 4) x1, y1, x2, y2
    labels: np.ndarray  # (K,) indices into the set's classes
    ignored: np.ndarray  # (K,) crowd, difficult or doubtful: neither object nor background
    areas: np.ndarray  # (K,) as the file states them, or the box's; for AP by size
    fingerprint: bytes = b""
    location: str | None = None
    sequence: str | None = None


@dataclass
class Problem:
    """One kind of fault, how often it was met, and the first few examples."""

    kind: str  # says what is wrong and what was done about it
    count: int = 0
    examples: list[str] = field(default_factory=list)


class Problems(dict[str, Problem]):
    """The faults of a labelled set, by kind."""

    def add(self, kind: str, example: object) -> None:
        """Count one more fault of this kind."""
        problem = self.get(kind) or self.setdefault(kind, Problem(kind))
        problem.count += 1
        if len(problem.examples) < _MAX_EXAMPLES and str(example) not in problem.examples:
            problem.examples.append(str(example))


@dataclass(eq=False)
class LabelSet:
    """Checked images with their boxes, by split."""

    source: Path
    format: str
    classes: list[str]  # those that have boxes
    declared_classes: list[str]
    splits: dict[str, list[LabelledImage]]  # train, and val and test where there are any
    problems: Problems
    notes: list[str]
    held_out: bool = False  # all of it is named as validation or test data

    def images(self, split: str = "all") -> list[LabelledImage]:
        """Return the images of one split, of several (`val+test`), or of `all`."""
        if split == "all":
            return [image for images in self.splits.values() for image in images]
        if "+" in split:
            return [image for part in split.split("+") for image in self.images(part)]
        if split not in self.splits:
            raise InputError(f"{self.source} has no pictures for the {split} split.")
        return self.splits[split]

    def box_counts(self, split: str = "all") -> list[int]:
        """Count the usable boxes of each class."""
        labels = np.concatenate([image.labels[~image.ignored] for image in self.images(split)])
        return np.bincount(labels, minlength=len(self.classes)).tolist()

    def digest(self) -> str:
        """Hash the images, labels and splits, but not the folder that they are in."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for split, images in self.splits.items():
            digest.update(split.encode())
            for image in images:
                digest.update(image.fingerprint + image.boxes.tobytes())
                digest.update(image.labels.tobytes() + image.ignored.tobytes())
        return digest.hexdigest()
