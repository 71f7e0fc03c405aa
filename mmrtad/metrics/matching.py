"""Matching detections to labelled boxes by COCO's rule."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from io import BytesIO
from pathlib import Path

import numpy as np

from mmrtad.files import write_atomically
from mmrtad.geometry.overlap import box_areas, shared_areas
from mmrtad.labels.record import Picture

UNMATCHED = -1


@dataclass
class Detections:
    """D detections over a list of pictures, in pixels of the upright originals."""

    pictures: np.ndarray  # (D,) indices into that list, ascending
    boxes: np.ndarray  # (D, 4) x1, y1, x2, y2
    scores: np.ndarray  # (D,) descending within a picture
    labels: np.ndarray  # (D,)

    def __getitem__(self, rows: np.ndarray) -> "Detections":
        return Detections(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, found: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> "Detections":
        """From each picture's boxes, scores and labels."""
        pictures = np.repeat(np.arange(len(found)), [len(scores) for _, scores, _ in found])
        boxes, scores, labels = (np.concatenate(column) for column in zip(*found, strict=True))
        joined = cls(pictures, boxes.astype(np.float64), scores, labels)
        return joined[np.lexsort((-scores, pictures))]

    def save(self, path: Path) -> None:
        buffer = BytesIO()
        np.savez(buffer, **vars(self))
        write_atomically(path, buffer.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "Detections":
        with np.load(path) as columns:
            return cls(**columns)


class Truth:
    """The G labelled boxes of a list of pictures, as columns."""

    def __init__(self, pictures: Sequence[Picture]) -> None:
        self.picture_count = len(pictures)
        self.pictures = np.repeat(np.arange(len(pictures)), [len(p.labels) for p in pictures])
        self.boxes = np.concatenate([p.boxes for p in pictures])
        self.labels = np.concatenate([p.labels for p in pictures])
        self.crowd = np.concatenate([p.ignored for p in pictures])
        self.areas = np.concatenate([p.areas for p in pictures])


def match(
    found: Detections,
    truth: Truth,
    min_iou: np.ndarray,
    excluded: np.ndarray,
    by_class: bool = True,
    exclusive: bool = True,
) -> np.ndarray:
    """Greedy matching, best detection first, under S settings at once.

    A detection takes the free box that it overlaps most, and an excluded box only if no
    other will do. A crowd region takes any number of detections.

    Args:
        min_iou: (S,)
        excluded: (G, S) boxes that count neither for nor against a detection.
        exclusive: False lets every box take any number of detections.

    Returns:
        (D, S) each detection's box, or UNMATCHED.
    """
    matched = np.full((len(found.scores), len(min_iou)), UNMATCHED, np.int32)
    taken = np.zeros(excluded.shape, bool)
    settings = np.arange(len(min_iou))
    edges = np.arange(truth.picture_count + 1)
    found_starts = np.searchsorted(found.pictures, edges).tolist()
    truth_starts = np.searchsorted(truth.pictures, edges).tolist()
    for picture in np.intersect1d(found.pictures, truth.pictures).tolist():
        rows = slice(*found_starts[picture : picture + 2])
        columns = slice(*truth_starts[picture : picture + 2])
        iou = _overlaps(found.boxes[rows], truth.boxes[columns], truth.crowd[columns])
        if by_class:
            iou *= found.labels[rows, None] == truth.labels[columns]
        near = iou >= min_iou.min()
        for row in np.flatnonzero(near.any(axis=1)).tolist():
            own = np.flatnonzero(near[row])[::-1]  # of equals, COCO takes the last
            boxes, overlap = own + columns.start, iou[row, own, None]
            merit = (overlap + 2 * ~excluded[boxes]) * ((overlap >= min_iou) & ~taken[boxes])
            best, hit = boxes[merit.argmax(axis=0)], merit.any(axis=0)
            matched[rows.start + row, hit] = best[hit]
            taken[best, settings] |= hit & ~truth.crowd[best] & exclusive
    return matched


def _overlaps(found: np.ndarray, labelled: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """IoU; against a crowd region, the share of the detection that lies in it."""
    shared = shared_areas(found, labelled)
    own = box_areas(found)[:, None]
    return shared / np.where(crowd, own, own + box_areas(labelled) - shared).clip(min=1e-12)
