"""Anchor sizes for a labelled set: k-means with the distance 1 - IoU."""

import math
from collections.abc import Sequence

import numpy as np

from mmrtad.labels.record import LabelledImage

_MAX_BOXES = 20_000
_ROUNDS = 100


def shape_iou(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The (B, K) IoU of (B, 2) and (K, 2) widths and heights about one centre."""
    shared = np.minimum(sizes[:, None], anchors).prod(axis=2)
    return shared / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - shared)


def cluster_sizes(sizes: np.ndarray, count: int) -> np.ndarray:
    """Cluster (B, 2) sizes into (count, 2) anchors, smallest first.

    They start spread over the areas, so no seed is needed.
    """
    by_area = sizes[np.argsort(sizes.prod(axis=1), kind="stable")]
    sizes = by_area[:: math.ceil(len(sizes) / _MAX_BOXES)]
    anchors = sizes[((np.arange(count) + 0.5) * len(sizes) / count).astype(int)].astype(float)
    for _ in range(_ROUNDS):
        nearest, before = shape_iou(sizes, anchors).argmax(axis=1), anchors.copy()
        for index in np.unique(nearest):
            anchors[index] = sizes[nearest == index].mean(axis=0)
        if (anchors == before).all():
            break
    return anchors[np.argsort(anchors.prod(axis=1))]


def anchors_for(images: Sequence[LabelledImage], size: int, counts: Sequence[int]) -> list[list]:
    """Anchors in input pixels: `counts` of them for each level, from the coarsest."""
    sizes = []
    for image in images:
        boxes = image.boxes[~image.ignored]
        sizes.append((boxes[:, 2:] - boxes[:, :2]) * size / max(image.width, image.height))
    anchors = np.maximum(cluster_sizes(np.concatenate(sizes), sum(counts)).round(1), 1)
    levels = np.split(anchors, np.cumsum(counts[::-1])[:-1])
    return [[tuple(anchor) for anchor in level.tolist()] for level in reversed(levels)]
