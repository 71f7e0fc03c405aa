"""MegaDetector's categories, and telling which detections show the same object."""

import numpy as np

from mmrtad.structures.boxes import overlap_above
from mmrtad.structures.detections import Detections
from mmrtad.structures.metadata import ModelMetadata

CATEGORIES = ("animal", "person", "vehicle")  # MegaDetector's, numbered from 1
_CATEGORY_OF = {"person": 1, "human": 1, "people": 1, "vehicle": 2}


def category(name: str) -> int:
    """The index in `CATEGORIES` of a class name."""
    return _CATEGORY_OF.get(name.strip().casefold(), 0)


def best_of_each_object(detections: Detections, metadata: ModelMetadata) -> np.ndarray:
    """For each detection, the row of the best one on the same animal.

    NMS works class by class, so an animal that might be either of two species has two.
    """
    kinds = np.array([category(metadata.classes[label]) for label in detections.labels.tolist()])
    same = overlap_above(detections.boxes, detections.boxes, metadata.nms_iou) & (
        kinds[:, None] == kinds
    )
    rows = np.full(len(detections), -1)
    for row in range(len(detections)):
        if rows[row] < 0:
            rows[same[row] & (rows < 0)] = rows[row] = row
    return rows
