"""What is known of one file: its animals, or why it could not be read."""

import os
import stat
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mmrtad.inference.predictor import Predictor
from mmrtad.inference.video.workers import Frame, VideoError, VideoWorkers, is_video
from mmrtad.structures.categories import best_of_each_object
from mmrtad.structures.detections import Detections
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.images import why_unreadable

_DIGITS = 4


class Animal(NamedTuple):
    """One object in an image or a video's frame, with each class that it might be."""

    box: Sequence[float]  # x, y, width, height, as fractions of the image
    species: Sequence[tuple[int, float]]  # label and score, best first
    frame: int | None

    @property
    def label(self) -> int:
        """The likeliest class."""
        return self.species[0][0]

    @property
    def score(self) -> float:
        """The score of the likeliest class."""
        return self.species[0][1]

    def corners(self, size: Sequence[int]) -> np.ndarray:
        """The box as x1, y1, x2, y2 in an image of this width and height."""
        x, y, width, height = self.box
        return np.multiply([x, y, x + width, y + height], [*size, *size])


@dataclass
class Record:
    """The result for one file."""

    file: str  # relative, with forward slashes
    failure: str | None = None
    size: Sequence[int] = (0, 0)  # upright width and height
    taken: str | None = None
    animals: list[Animal] = field(default_factory=list)  # best first
    frame_rate: float = -1
    frames: list[int] = field(default_factory=list)  # those that were looked at

    def confident(self, threshold: float) -> list[Animal]:
        """The animals that score `threshold` or more."""
        return [animal for animal in self.animals if animal.score >= threshold]

    def counts(self, threshold: float) -> Counter[int]:
        """How many animals there are of each label. A video counts as its fullest frame."""
        most: Counter[int] = Counter()
        for (label, _), n in Counter((a.label, a.frame) for a in self.confident(threshold)).items():
            most[label] = max(most[label], n)
        return most


def _animals(
    detections: Detections, letterbox: Letterbox, metadata: ModelMetadata, frame: int | None
) -> list[Animal]:
    corners = (detections.boxes / np.tile(letterbox.original, 2)).round(_DIGITS)
    corners[:, 2:] -= corners[:, :2]
    boxes, scores = corners.round(_DIGITS).tolist(), detections.scores.astype(float).round(_DIGITS)
    species: dict[int, dict[int, float]] = {}
    rows = zip(
        best_of_each_object(detections, metadata).tolist(),
        detections.labels.tolist(),
        scores.tolist(),
        strict=True,
    )
    for best, label, score in rows:
        species.setdefault(best, {}).setdefault(label, score)
    return [Animal(boxes[row], list(guesses.items()), frame) for row, guesses in species.items()]


def examine(
    path: str, name: str, predictor: Predictor, videos: VideoWorkers, frame_step: int | None
) -> Record:
    """Run the model on an image or a video. A file that cannot be read gets a failure."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
            return Record(name, "not a regular file")
        if not is_video(path):
            pixels, letterbox, taken = predictor.read(path)
    except Exception as error:  # a damaged file can fail anywhere in a decoder
        return Record(name, why_unreadable(error))
    if is_video(path):
        return _examine_video(path, name, predictor, videos, frame_step)
    animals = _animals(predictor(pixels, letterbox), letterbox, predictor.metadata, None)
    return Record(name, None, letterbox.original, taken, animals)


def _examine_video(
    path: str, name: str, predictor: Predictor, videos: VideoWorkers, frame_step: int | None
) -> Record:
    record = Record(name)

    def look(frame: Frame) -> tuple[int, list[Animal]]:
        if frame.number == 0:
            record.size, record.taken = frame.letterbox.original, frame.taken
            record.frame_rate = frame.rate
        detections = predictor(frame.pixels, frame.letterbox)
        return frame.number, _animals(detections, frame.letterbox, predictor.metadata, frame.number)

    try:
        frames = videos.frames(path, predictor.metadata.size, frame_step)
        for number, animals in predictor.map(look, frames):
            record.frames.append(number)
            record.animals += animals
    except VideoError as error:
        return Record(name, str(error))
    record.animals.sort(key=lambda animal: -animal.score)
    return record
