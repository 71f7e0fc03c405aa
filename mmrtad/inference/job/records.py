"""What is known of one file: its animals, or why it could not be read."""

import errno
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from mmrtad.inference.predictor import Predictor, View
from mmrtad.inference.video.workers import Frame, VideoError, VideoWorkers
from mmrtad.structures.categories import best_of_each_object, category
from mmrtad.structures.detections import Detections
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.structures.outcomes import outcome
from mmrtad.utils.images import inspect_image, why_unreadable

DIGITS = 4
REVIEW_FLOOR = 0.01  # boxes are stored from this score, and each image's best one in any case
_MAY_BE_CAPPED = 30  # fewer detections than this have not used up the candidates for NMS


class Animal(NamedTuple):
    """One object in an image or a video's frame, with each class that it might be."""

    box: Sequence[float]  # x, y, width, height, as fractions of the image
    species: Sequence[tuple[int, float]]  # label and score, best first
    frame: int | None
    unrounded: float | None = None  # the best score, which is what meets a threshold

    @property
    def label(self) -> int:
        """The likeliest class."""
        return self.species[0][0]

    @property
    def score(self) -> float:
        """The score of the likeliest class."""
        return self.species[0][1] if self.unrounded is None else self.unrounded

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
    floor: float = REVIEW_FLOOR  # boxes below this score may be missing
    is_unread: bool = False  # the failure was the disk's or the card's, not the content's
    has_context: bool = False  # for a video, in every frame
    neighbourhood: int | None = None  # see `neighbourhoods.neighbourhood`

    def outcome(self, metadata: ModelMetadata) -> str:
        """`animal` (for a person or a vehicle too), `unsure`, `empty` or `failed`."""
        if self.failure is not None:
            return "failed"
        best_score = self.animals[0].score if self.animals else 0.0
        return outcome(best_score, metadata.threshold, metadata.empty_below(self.has_context))

    def shown(self, metadata: ModelMetadata) -> list[Animal]:
        """The confident animals, or an unsure file's best box."""
        is_unsure = self.outcome(metadata) == "unsure"
        return self.animals[:1] if is_unsure else self.confident(metadata.threshold)

    def covers(self, metadata: ModelMetadata) -> bool:
        """Whether it holds every box that matters at these thresholds."""
        return self.floor <= (metadata.threshold if self.animals else metadata.empty_threshold)

    def confident(self, threshold: float) -> list[Animal]:
        """The animals that score `threshold` or more."""
        return [animal for animal in self.animals if animal.score >= threshold]

    def counts(self, threshold: float, classes: Sequence[str] = ()) -> Counter[int]:
        """How many animals there are of each label.

        A video counts as its fullest frame, the surest of several. People and vehicles among
        the `classes` have their own: it is species that get mistaken for each other.
        """
        by_frame: dict[tuple[int, int | None], list[Animal]] = {}
        for animal in self.confident(threshold):
            kind = category(classes[animal.label]) if classes else 0
            by_frame.setdefault((kind, animal.frame), []).append(animal)
        fullest: dict[int, list[Animal]] = {}
        for (kind, _), animals in by_frame.items():
            fullest[kind] = max(fullest.get(kind, []), animals, key=len)
        return Counter(animal.label for animals in fullest.values() for animal in animals)


def failed_record(name: str, error: Exception) -> Record:
    """The record of a file that could not be read."""
    # A damaged file may send a decoder to a place that cannot exist.
    is_unread = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
    return Record(name, why_unreadable(error), is_unread=is_unread)


def make_record(
    name: str,
    detections: Detections,
    letterbox: Letterbox,
    predictor: Predictor,
    taken: str | None,
    frame: int | None = None,
) -> Record:
    """The record of one image or frame, from the detections that `predictor` gave for it."""
    scores, threshold = detections.scores.tolist(), predictor.metadata.threshold
    floor = min(REVIEW_FLOOR, threshold) if scores else predictor.floor
    stored = detections[: max(1, sum(score >= floor for score in scores))]
    animals = _animals(stored, letterbox, predictor.metadata, frame)
    floor = _complete_from(scores, floor, threshold)
    has_context = predictor.metadata.context and not detections.without_context
    record = Record(name, None, letterbox.original, taken, animals, floor=floor)
    return replace(record, has_context=has_context)


def _complete_from(scores: list[float], floor: float, uncapped_from: float) -> float:
    """The score from which no cap on their number can have cost a detection."""
    if len(scores) < _MAY_BE_CAPPED:
        return floor
    return max(floor, min(uncapped_from, *scores))


def _animals(
    detections: Detections, letterbox: Letterbox, metadata: ModelMetadata, frame: int | None
) -> list[Animal]:
    corners = (detections.boxes / np.tile(letterbox.original, 2)).round(DIGITS)
    corners[:, 2:] -= corners[:, :2]
    boxes, scores = corners.round(DIGITS).tolist(), detections.scores.tolist()
    species: dict[int, dict[int, float]] = {}
    best_rows = best_of_each_object(detections, metadata).tolist()
    for best, label, score in zip(best_rows, detections.labels.tolist(), scores, strict=True):
        species.setdefault(best, {}).setdefault(label, round(score, DIGITS))
    return [
        Animal(boxes[row], list(guesses.items()), frame, scores[row])
        for row, guesses in species.items()
    ]


def examine_video(
    path: str, name: str, predictor: Predictor, videos: VideoWorkers, frame_step: int | None
) -> Record:
    """Run the model on a video's sampled frames. One that cannot be read gets a failure."""

    def read(frame: Frame) -> tuple[Frame, View]:
        return frame, predictor.view(frame.pixels, frame.letterbox, is_filmed=True)

    def look(own: tuple[Frame, View], nearby: list[tuple[Frame, View]]) -> Record:
        frame, view = own
        detections = predictor(view, [other for _, other in nearby])
        part = make_record(name, detections, frame.letterbox, predictor, frame.taken, frame.number)
        return replace(part, frame_rate=frame.rate, frames=[frame.number])

    try:
        sampled = videos.frames(path, predictor.metadata.size, frame_step, predictor.tile)
        frames = predictor.map_series(read, look, [sampled])
        record = next(frames)
        for own in frames:
            record.frames += own.frames
            record.animals += own.animals
            record.has_context &= own.has_context
            record.floor = max(record.floor, own.floor)
    except VideoError as error:
        return failed_record(name, error)
    record.animals.sort(key=lambda animal: -animal.score)
    return record


def verified(record: Record, path: str, predictor: Predictor) -> Record | None:
    """A record of 0.2.0's with today's capture time, or None if the file must be examined again.

    Only a whole JPEG's pixels are sure to be the same today.
    """
    metadata, scores = predictor.metadata, [s for a in record.animals for _, s in a.species]
    record = replace(record, floor=_complete_from(scores, REVIEW_FLOOR, 1))
    # Its scores were rounded, so one that equals a threshold could lie on either side.
    is_on_edge = round(metadata.threshold, DIGITS) in scores
    is_on_edge |= round(metadata.empty_threshold, DIGITS) in scores[:1]
    is_jpeg = path.lower().endswith((".jpg", ".jpeg"))
    if not is_jpeg or is_on_edge or not record.covers(metadata):
        return None
    header = inspect_image(path, decode=True)
    return None if isinstance(header, str) else replace(record, taken=header.taken)
