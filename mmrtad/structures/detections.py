"""The one type for a model's boxes, and the one way from a network's outputs to it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from mmrtad.errors import InputError
from mmrtad.structures.boxes import VOTING_SCORE, suppress, vote
from mmrtad.structures.drawing import draw_marks, scored_mark
from mmrtad.structures.letterbox import Letterbox
from mmrtad.utils.files import atomic_file

_COLUMNS = ("boxes", "scores", "labels", "images")
# Confident detections may go beyond the usual caps, up to these.
_MAX_CANDIDATES, MAX_DETECTIONS = 30_000, 2000


@dataclass(frozen=True, eq=False)
class Detections:
    """K detections in one image or in a list of them, best first within each image.

    Attributes:
        boxes: (K, 4) x1, y1, x2, y2, in pixels of the upright image.
        scores: (K,) from 0 to 1.
        labels: (K,) indices into `names`.
        images: (K,) ascending indices into the list of images; all 0 for one image.
        names: The model's classes.
        without_context: The images that had no neighbours, for a model that takes them.
        outcome: `animal`, `unsure` or `empty`, in a result of `Detector`.
        load_image: Gives the image that `plot` draws on.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    images: np.ndarray = field(repr=False)
    names: Sequence[str] = ()
    without_context: Sequence[int] = field(default=(), repr=False)
    outcome: str | None = None
    load_image: Callable[[], Image.Image] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Detections":
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    @classmethod
    def of_image(cls, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> "Detections":
        """One image's detections."""
        return cls(boxes, scores, labels, np.zeros(len(scores), int))

    @classmethod
    def join(cls, each_image: Sequence["Detections"]) -> "Detections":
        """The detections of a list of images, from those of each."""
        joined = cls(
            np.concatenate([own.boxes for own in each_image]).astype(np.float64),
            np.concatenate([own.scores for own in each_image]),
            np.concatenate([own.labels for own in each_image]),
            np.repeat(np.arange(len(each_image)), [len(own) for own in each_image]),
            without_context=[i for i, own in enumerate(each_image) if own.without_context],
        )
        return joined[np.lexsort((-joined.scores, joined.images))]

    def plot(self) -> Image.Image:
        """Draw the boxes, names and scores on a copy of the image."""
        if self.load_image is None:
            raise InputError("These detections have no image to draw on.")
        image = self.load_image()
        rows = zip(self.boxes, self.labels.tolist(), self.scores.tolist(), strict=True)
        marks = [scored_mark(box, label, score, self.names) for box, label, score in rows]
        return draw_marks(image, reversed(marks), Letterbox(image.size, max(image.size)))

    def save(self, path: Path) -> None:
        """Write the arrays to an .npz file."""
        columns = {"boxes": self.boxes, "scores": self.scores, "labels": self.labels}
        columns |= {"pictures": self.images, "without_context": np.array(self.without_context, int)}
        with atomic_file(path) as file:
            np.savez(file, **columns)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> "Detections":
        """Read what `save` wrote."""
        with np.load(path) as saved:
            columns = (saved[key] for key in ("boxes", "scores", "labels", "pictures"))
            without_context = [*map(int, saved.get("without_context", ()))]
            return replace(cls(*columns), without_context=without_context)


@dataclass(frozen=True)
class PostProcessor:
    """Chooses one image's detections among every prior's box and scores.

    Attributes:
        candidates: How many (prior, class) pairs go into NMS.
        limit: How many come out.
        confident: Detections from this score exceed both caps, so that a flock is counted whole.
        box_voting: Each box is averaged with those that NMS drops for it.
    """

    min_score: float
    nms_iou: float
    candidates: int = 1000
    limit: int = 100
    confident: float = math.inf
    box_voting: bool = False

    def __call__(
        self, boxes: np.ndarray, scores: np.ndarray, factors: np.ndarray, size: Sequence[int]
    ) -> Detections:
        """Threshold, map back to the original image, and suppress overlaps class by class.

        Args:
            boxes: (P, 4) in input pixels.
            scores: (P, C).
            factors: (4,) the input's scale, for each of a box's coordinates.
            size: The original image's width and height.
        """
        flat = scores.ravel()
        cells = np.flatnonzero(flat >= self.min_score * (VOTING_SCORE if self.box_voting else 1))
        count = self._room(flat[cells], self.candidates, _MAX_CANDIDATES)
        if len(cells) > count:
            cells = np.sort(cells[np.argpartition(-flat[cells], count)[:count]])
        cells = cells[np.argsort(-flat[cells], kind="stable")]
        priors, labels = np.divmod(cells, scores.shape[1])
        boxes = np.clip(boxes[priors] / factors, 0, [*size, *size]).astype(np.float32)
        detections = Detections.of_image(boxes, flat[cells], labels)
        voters = detections[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
        detections = voters[: int((voters.scores >= self.min_score).sum())]
        limit = self._room(detections.scores, self.limit, MAX_DETECTIONS)
        kept = suppress(detections.boxes, detections.labels, self.nms_iou, limit)
        detections = detections[kept]
        if self.box_voting:
            boxes = vote(voters.boxes, voters.scores, voters.labels, kept)
            detections = replace(detections, boxes=np.minimum(boxes, np.tile(size, 2), dtype="f4"))
        return detections[: self._room(detections.scores, self.limit, MAX_DETECTIONS)]

    def _room(self, scores: np.ndarray, usual: int, most: int) -> int:
        return max(usual, min(most, int((scores >= self.confident).sum())))
