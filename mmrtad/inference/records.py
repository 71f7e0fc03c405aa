"""What is known of one file: its animals, or why it could not be read."""

import os
import stat
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mmrtad.geometry.letterbox import Letterbox
from mmrtad.geometry.overlap import rivals
from mmrtad.inference.card import ModelCard
from mmrtad.inference.predictor import Found, Predictor
from mmrtad.inference.video import Frame, VideoError, VideoWorkers, is_video
from mmrtad.pictures import why_unreadable

CATEGORIES = ("animal", "person", "vehicle")  # MegaDetector's, numbered from 1
_CATEGORY_OF = {"person": 1, "human": 1, "people": 1, "vehicle": 2}
_DIGITS = 4


def category(name: str) -> int:
    return _CATEGORY_OF.get(name.strip().casefold(), 0)


def leaders(found: Found, card: ModelCard) -> np.ndarray:
    """For each detection, the row of the best one on the same animal.

    NMS works class by class, so an animal that might be either of two species has two.
    """
    kinds = np.array([category(card.classes[label]) for label in found.labels.tolist()])
    same = rivals(found.boxes, found.boxes, card.nms_iou) & (kinds[:, None] == kinds)
    rows = np.full(len(found), -1)
    for row in range(len(found)):
        if rows[row] < 0:
            rows[same[row] & (rows < 0)] = rows[row] = row
    return rows


class Animal(NamedTuple):
    box: Sequence[float]  # x, y, width, height, as shares of the picture
    species: Sequence[tuple[int, float]]  # label and score, best first
    frame: int | None

    @property
    def label(self) -> int:
        return self.species[0][0]

    @property
    def score(self) -> float:
        return self.species[0][1]

    def corners(self, size: Sequence[int]) -> np.ndarray:
        x, y, width, height = self.box
        return np.multiply([x, y, x + width, y + height], [*size, *size])


@dataclass
class Record:
    file: str  # relative, with forward slashes
    failure: str | None = None
    size: Sequence[int] = (0, 0)  # upright width and height
    taken: str | None = None
    animals: list[Animal] = field(default_factory=list)  # best first
    frame_rate: float = -1
    frames: list[int] = field(default_factory=list)  # those that were looked at

    def confident(self, threshold: float) -> list[Animal]:
        return [animal for animal in self.animals if animal.score >= threshold]

    def counts(self, threshold: float) -> Counter[int]:
        """By label. A video's count is that of its fullest frame."""
        most: Counter[int] = Counter()
        for (label, _), n in Counter((a.label, a.frame) for a in self.confident(threshold)).items():
            most[label] = max(most[label], n)
        return most


def _animals(
    found: Found, letterbox: Letterbox, card: ModelCard, frame: int | None
) -> list[Animal]:
    corners = (found.boxes / np.tile(letterbox.original, 2)).round(_DIGITS)
    corners[:, 2:] -= corners[:, :2]
    boxes, scores = corners.round(_DIGITS).tolist(), found.scores.astype(float).round(_DIGITS)
    species: dict[int, dict[int, float]] = {}
    rows = zip(leaders(found, card).tolist(), found.labels.tolist(), scores.tolist(), strict=True)
    for leader, label, score in rows:
        species.setdefault(leader, {}).setdefault(label, score)
    return [Animal(boxes[row], list(guesses.items()), frame) for row, guesses in species.items()]


def examine(
    path: str, name: str, predictor: Predictor, videos: VideoWorkers, frame_step: int | None
) -> Record:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
            return Record(name, "not a regular file")
        if not is_video(path):
            pixels, letterbox, taken = predictor.read(path)
    except Exception as error:  # a damaged file can fail anywhere in a decoder
        return Record(name, why_unreadable(error))
    if is_video(path):
        return _examine_video(path, name, predictor, videos, frame_step)
    animals = _animals(predictor(pixels, letterbox), letterbox, predictor.card, None)
    return Record(name, None, letterbox.original, taken, animals)


def _examine_video(
    path: str, name: str, predictor: Predictor, videos: VideoWorkers, frame_step: int | None
) -> Record:
    record = Record(name)

    def look(frame: Frame) -> tuple[int, list[Animal]]:
        if frame.number == 0:
            record.size, record.taken = frame.letterbox.original, frame.taken
            record.frame_rate = frame.rate
        found = predictor(frame.pixels, frame.letterbox)
        return frame.number, _animals(found, frame.letterbox, predictor.card, frame.number)

    try:
        frames = videos.frames(path, predictor.card.size, frame_step)
        for number, animals in predictor.map(look, frames):
            record.frames.append(number)
            record.animals += animals
    except VideoError as error:
        return Record(name, str(error))
    record.animals.sort(key=lambda animal: -animal.score)
    return record
