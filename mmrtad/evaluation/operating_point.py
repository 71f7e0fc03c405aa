"""What a model gets right and wrong at one score threshold, at IoU 0.5."""

from dataclasses import dataclass

import numpy as np

from mmrtad.evaluation.matching import UNMATCHED, GroundTruth, match
from mmrtad.structures.detections import Detections

FALLBACK_THRESHOLD = 0.3
_HALF = np.array([0.5])


def _match_at_half(
    detections: Detections, ground_truth: GroundTruth, by_class: bool
) -> tuple[Detections, np.ndarray]:
    """The detections that are not on a crowd region, and each one's box."""
    boxes = match(detections, ground_truth, _HALF, ground_truth.crowd[:, None], by_class)[:, 0]
    counted = ~np.append(ground_truth.crowd, False)[boxes]
    return detections[counted], boxes[counted]


def best_threshold(detections: Detections, ground_truth: GroundTruth) -> float:
    """The score from which keeping detections gives the best F1."""
    detections, boxes = _match_at_half(detections, ground_truth, by_class=True)
    if (boxes == UNMATCHED).all():
        return FALLBACK_THRESHOLD
    order = np.argsort(-detections.scores, kind="stable")
    scores, hits = detections.scores[order], (boxes[order] != UNMATCHED).cumsum()
    f1 = 2 * hits / (np.arange(1, len(hits) + 1) + (~ground_truth.crowd).sum())
    below = np.append(scores[1:], 0)
    best = (f1 * (below < scores)).argmax()  # no threshold falls between equal scores
    return float(scores[best] + below[best]) / 2


@dataclass
class Mistakes:
    """The confusions, misses and false alarms at one threshold."""

    confusion: np.ndarray  # (C + 1, C + 1) labelled by predicted; the last is "nothing"
    missed: np.ndarray  # indices of labelled boxes that no detection of any class found
    false_alarms: Detections  # detections on no labelled box
    images_with_a_miss: int
    f1: float  # from 0 to 100


def find_mistakes(detections: Detections, ground_truth: GroundTruth, num_classes: int) -> Mistakes:
    """Match detections to boxes of any class, and count what goes wrong."""
    hits = _match_at_half(detections, ground_truth, by_class=True)[1] != UNMATCHED
    f1 = 200 * hits.sum() / max(1, len(hits) + (~ground_truth.crowd).sum())
    detections, boxes = _match_at_half(detections, ground_truth, by_class=False)
    missed = np.setdiff1d(np.flatnonzero(~ground_truth.crowd), boxes)
    # A second detection of an animal that is there raises no false alarm.
    spare = detections[boxes == UNMATCHED]
    nearest = match(
        spare, ground_truth, _HALF, ground_truth.crowd[:, None], by_class=False, exclusive=False
    )
    false_alarms = spare[nearest[:, 0] == UNMATCHED]
    confusion = np.zeros((num_classes + 1, num_classes + 1), int)
    np.add.at(confusion, (np.append(ground_truth.labels, num_classes)[boxes], detections.labels), 1)
    np.add.at(confusion[:, -1], ground_truth.labels[missed], 1)
    return Mistakes(
        confusion, missed, false_alarms, len(set(ground_truth.images[missed])), float(f1)
    )
