"""Matching detections to labelled boxes by COCO's rule."""

from collections.abc import Sequence

import numpy as np

from mmrtad.labels.record import LabelledImage
from mmrtad.structures.boxes import box_areas, intersection_areas
from mmrtad.structures.detections import Detections

UNMATCHED = -1


class GroundTruth:
    """The G labelled boxes of a list of images, as columns."""

    def __init__(self, images: Sequence[LabelledImage]) -> None:
        self.image_count = len(images)
        self.images = np.repeat(np.arange(len(images)), [len(p.labels) for p in images])
        self.boxes = np.concatenate([p.boxes for p in images])
        self.labels = np.concatenate([p.labels for p in images])
        self.crowd = np.concatenate([p.ignored for p in images])
        self.areas = np.concatenate([p.areas for p in images])


def match(
    detections: Detections,
    ground_truth: GroundTruth,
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
    matched = np.full((len(detections.scores), len(min_iou)), UNMATCHED, np.int32)
    taken = np.zeros(excluded.shape, bool)
    settings = np.arange(len(min_iou))
    edges = np.arange(ground_truth.image_count + 1)
    detection_starts = np.searchsorted(detections.images, edges).tolist()
    gt_starts = np.searchsorted(ground_truth.images, edges).tolist()
    for image in np.intersect1d(detections.images, ground_truth.images).tolist():
        rows = slice(*detection_starts[image : image + 2])
        columns = slice(*gt_starts[image : image + 2])
        iou = _overlaps(
            detections.boxes[rows], ground_truth.boxes[columns], ground_truth.crowd[columns]
        )
        if by_class:
            iou *= detections.labels[rows, None] == ground_truth.labels[columns]
        near = iou >= min_iou.min()
        for row in np.flatnonzero(near.any(axis=1)).tolist():
            own = np.flatnonzero(near[row])[::-1]  # of equals, COCO takes the last
            boxes, overlap = own + columns.start, iou[row, own, None]
            merit = (overlap + 2 * ~excluded[boxes]) * ((overlap >= min_iou) & ~taken[boxes])
            best, hit = boxes[merit.argmax(axis=0)], merit.any(axis=0)
            matched[rows.start + row, hit] = best[hit]
            taken[best, settings] |= hit & ~ground_truth.crowd[best] & exclusive
    return matched


def _overlaps(detections: np.ndarray, labelled: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """IoU; against a crowd region, the fraction of the detection that lies in it."""
    shared = intersection_areas(detections, labelled)
    own = box_areas(detections)[:, None]
    return shared / np.where(crowd, own, own + box_areas(labelled) - shared).clip(min=1e-12)
