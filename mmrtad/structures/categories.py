"""MegaDetector's categories, and telling which detections show the same object."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from mmrtad.structures.boxes import overlap_above
from mmrtad.structures.detections import Detections
from mmrtad.structures.metadata import ModelMetadata

CATEGORIES = ("animal", "person", "vehicle")  # MegaDetector's, numbered from 1
_CATEGORY_OF = {"person": 1, "human": 1, "people": 1, "homo sapiens": 1, "vehicle": 2}
_ABOUT_PEOPLE = re.compile(
    r"(?<![a-z])(person|people|human|homo|man|men|woman|women|child|children|pedestrian|hiker"
    r"|hunter|poacher|ranger|researcher|staff|tourist|visitor|cyclist|rider|worker|personne"
    r"|persona|pessoa|humain|humano|mensch)s?(?![a-z])"
)


def category(name: str) -> int:
    """The index in `CATEGORIES` of a class name."""
    return _CATEGORY_OF.get(name.strip().casefold(), 0)


@cache
def may_show_a_person(name: str) -> bool:
    """Whether an image with this class or tag must stay out of pages that people pass on."""
    return _ABOUT_PEOPLE.search(name.casefold()) is not None


def best_of_each_object(detections: Detections, metadata: ModelMetadata) -> np.ndarray:
    """For each detection in one image, the row of the best one on the same animal.

    NMS works class by class, so an animal that might be either of two species has two.
    """
    return _best_rows(detections, metadata.classes, metadata.nms_iou)


def _best_rows(detections: Detections, classes: Sequence[str], nms_iou: float) -> np.ndarray:
    kinds = np.array([category(classes[label]) for label in detections.labels.tolist()])
    same = overlap_above(detections.boxes, detections.boxes, nms_iou) & (kinds[:, None] == kinds)
    rows = np.full(len(detections), -1)
    for row in range(len(detections)):
        if rows[row] < 0:
            rows[same[row] & (rows < 0)] = rows[row] = row
    return rows


def one_for_each_object(
    detections: Detections, classes: Sequence[str], nms_iou: float
) -> Detections:
    """Keep only the best detection of each animal, in one image or many."""
    is_best = np.ones(len(detections), bool)
    _, starts, counts = np.unique(detections.images, return_index=True, return_counts=True)
    for start, count in zip(starts[counts > 1], counts[counts > 1], strict=True):
        rows = slice(start, start + count)
        is_best[rows] = _best_rows(detections[rows], classes, nms_iou) == np.arange(count)
    return detections[is_best]
