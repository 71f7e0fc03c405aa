"""COCO's average precision and recall, from 0 to 100."""

from dataclasses import dataclass

import numpy as np

from mmrtad.evaluation.matching import UNMATCHED, GroundTruth, match
from mmrtad.structures.boxes import box_areas
from mmrtad.structures.detections import Detections

IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
_SIZES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, S, M, L
_CAPS = (1, 10, 100)  # detections for each image and class


@dataclass
class Curves:
    """Precision and recall under COCO's settings. NaN marks a class with no box of that size."""

    precision: np.ndarray  # (classes, sizes, IOUS, RECALLS)
    recall: np.ndarray  # (classes, caps, IOUS), over all sizes

    def summary(self) -> dict[str, float]:
        """The usual figures, less those for which there is no box."""
        overall = self.precision[:, 0]
        parts = {"ap": overall, "ap50": overall[:, 0], "ap75": overall[:, 5]}
        parts |= {f"ap_{size}": self.precision[:, i] for i, size in enumerate("sml", 1)}
        parts |= {f"ar{cap}": self.recall[:, i] for i, cap in enumerate(_CAPS)}
        return {k: 100 * float(np.nanmean(v)) for k, v in parts.items() if not np.isnan(v).all()}

    def per_class(self) -> list[float | None]:
        """Each class's AP, or None if it has no box."""
        means = self.precision[:, 0].mean(axis=(1, 2))
        return [None if np.isnan(mean) else 100 * float(mean) for mean in means]


def precision_recall(detections: Detections, ground_truth: GroundTruth, num_classes: int) -> Curves:
    """Match detections to boxes under all of COCO's settings, and give the curves."""
    ranks = _ranks(detections.images * (detections.labels.max(initial=0) + 1) + detections.labels)
    detections, ranks = detections[ranks < _CAPS[-1]], ranks[ranks < _CAPS[-1]]
    excluded = ground_truth.crowd[:, None] | _outside_sizes(ground_truth.areas)  # (G, sizes)
    matched = match(
        detections, ground_truth, np.tile(IOUS, len(_SIZES)), excluded.repeat(len(IOUS), axis=1)
    )
    matched = matched.reshape(-1, len(_SIZES), len(IOUS))
    detected_outside = _outside_sizes(box_areas(detections.boxes))

    precision = np.full((num_classes, len(_SIZES), len(IOUS), len(RECALLS)), np.nan)
    recall = np.full((num_classes, len(_CAPS), len(IOUS)), np.nan)
    by_score = np.argsort(-detections.scores, kind="stable")
    sorted_labels = detections.labels[by_score]
    for label in np.unique(ground_truth.labels):
        rows = by_score[sorted_labels == label]
        totals = (~excluded[ground_truth.labels == label]).sum(axis=0)
        for size in np.flatnonzero(totals):
            boxes = matched[rows, size]  # (detections, IOUS)
            hits = (boxes != UNMATCHED) & ~excluded[boxes, size]
            false_alarms = (boxes == UNMATCHED) & ~detected_outside[rows, size, None]
            for i in range(len(IOUS)):
                precision[label, size, i] = envelope(hits[:, i], false_alarms[:, i], totals[size])
            if size == 0:
                recall[label] = [hits[ranks[rows] < cap].sum(axis=0) / totals[0] for cap in _CAPS]
    return Curves(precision, recall)


def _outside_sizes(areas: np.ndarray) -> np.ndarray:
    return (areas[:, None] < _SIZES[:, 0]) | (areas[:, None] > _SIZES[:, 1])


def _ranks(groups: np.ndarray) -> np.ndarray:
    """How many earlier items are in the same group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def envelope(
    hits: np.ndarray, false_alarms: np.ndarray, total: int, recalls: np.ndarray = RECALLS
) -> np.ndarray:
    """The best precision at or beyond each recall."""
    right = np.arange(1, hits.sum() + 1)
    precision = np.append(right / (right + false_alarms.cumsum()[hits]), 0)
    return np.maximum.accumulate(precision[::-1])[::-1][np.searchsorted(right / total, recalls)]
