"""What every reader yields."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmrtad.errors import InputError

_MAX_EXAMPLES = 5


class Stated(NamedTuple):
    """What the label file itself says of an image."""

    split: str | None = None
    location: str | None = None
    sequence: str | None = None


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
    location: str | None = None  # the station
    sequence: str | None = None  # the burst; unique within a station, and None for a lone image
    frame: int | None = None  # its place in the burst
    time: str | None = None  # by the camera's clock, as "YYYY-MM-DD HH:MM:SS"
    has_person: bool = False  # by a box or tag, even one that is not kept
    stated: Stated = field(default=Stated())
    appearance: bytes = b""  # one `survey.appearance.APPEARANCE`
    original: str | None = None  # where it lay among its camera's frames, if it is a sorted copy

    @property
    def has_objects(self) -> bool:
        """Whether it has a box that is not an ignored region."""
        return not all(self.ignored.tolist())


@dataclass(frozen=True)
class SplitBasis:
    """All that the splits are decided from, so that they can be decided again."""

    images: list[LabelledImage]  # that passed the checks, in the order of the label files
    unmended: list[LabelledImage]  # with those, and the boxes, that 0.2.0 did not leave out
    known: Mapping[bytes, str] = field(default_factory=dict)  # a model's splits, by fingerprint
    for_training: bool = False  # both train and val are needed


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
    splits: dict[str, list[LabelledImage]]  # train, val and test, where there are any
    problems: Problems
    notes: list[str]
    held_out: bool = False  # all of it is named as validation or test data
    made_split: bool = False  # some images were given their split, as the data states none
    fixed_cameras: bool = False  # most images come in series of one unmoving view
    basis: SplitBasis | None = field(default=None, repr=False)
    digest_in_0_2: str | None = None  # see `with_split_of_0_2`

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
        objects = [image.labels[~image.ignored] for image in self.images(split)]
        labels = np.concatenate([np.zeros(0, np.int64), *objects])
        return np.bincount(labels, minlength=len(self.classes)).tolist()

    def digest(self) -> str:
        """Hash the images, labels and splits, but not the folder that they are in."""
        if self.digest_in_0_2:
            return self.digest_in_0_2
        digest = hashlib.sha256(repr(self.classes).encode())
        for split, images in self.splits.items():
            digest.update(split.encode())
            for image in images:
                digest.update(image.fingerprint + image.boxes.tobytes())
                digest.update(image.labels.tobytes() + image.ignored.tobytes())
        return digest.hexdigest()
