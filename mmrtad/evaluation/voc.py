"""Pascal VOC 2007's AP50: its own matching, and precision at 11 recalls."""

from copy import copy

import numpy as np

from mmrtad.evaluation.average_precision import envelope
from mmrtad.evaluation.matching import UNMATCHED, GroundTruth, match
from mmrtad.structures.detections import Detections

_RECALLS = np.arange(11) / 10


def voc_ap50(detections: Detections, ground_truth: GroundTruth) -> float:
    """Pascal VOC 2007's AP50, from 0 to 100.

    A detection goes to the box that it overlaps most, even if a better one already has it.
    """
    plain = copy(ground_truth)
    plain.crowd = np.zeros_like(ground_truth.crowd)  # a difficult box is matched as any other
    boxes = match(detections, plain, np.array([0.5]), plain.crowd[:, None], exclusive=False)[:, 0]
    order = np.argsort(-detections.scores, kind="stable")
    order = order[~np.append(ground_truth.crowd, False)[boxes[order]]]
    boxes, labels, hits = boxes[order], detections.labels[order], np.zeros(len(order), bool)
    hits[np.unique(boxes, return_index=True)[1]] = True
    hits &= boxes != UNMATCHED
    classes, totals = np.unique(ground_truth.labels[~ground_truth.crowd], return_counts=True)
    curves = [
        envelope(hits[labels == label], ~hits[labels == label], total, _RECALLS)
        for label, total in zip(classes, totals, strict=True)
    ]
    return 100 * float(np.mean(curves)) if curves else 0.0
