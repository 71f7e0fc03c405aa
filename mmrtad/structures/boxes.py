"""Overlaps of (x1, y1, x2, y2) boxes, and the NMS that every back end's boxes go through."""

import numpy as np

_BLOCK = 64


def box_areas(boxes: np.ndarray) -> np.ndarray:
    """The areas of (..., 4) boxes."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection_areas(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The (A, B) areas that each of A boxes shares with each of B."""
    width = np.minimum(a[:, 2:3], b[:, 2]) - np.maximum(a[:, 0:1], b[:, 0])
    height = np.minimum(a[:, 3:4], b[:, 3]) - np.maximum(a[:, 1:2], b[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def overlap_above(a: np.ndarray, b: np.ndarray, max_iou: float) -> np.ndarray:
    """Whether the IoU of each of A boxes with each of B is above `max_iou`, as (A, B)."""
    shared = intersection_areas(a, b)
    return shared > max_iou * (box_areas(a)[:, None] + box_areas(b) - shared)


def suppress(boxes: np.ndarray, groups: np.ndarray, max_iou: float, limit: int) -> np.ndarray:
    """Greedy NMS within each group, for boxes sorted best first: the first `limit` rows kept.

    Working block by block, it never looks at the many boxes that come after the last one kept.
    """
    kept: list[int] = []
    for start in range(0, len(boxes), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        earlier = np.concatenate([np.array(kept, int), block])
        clash = overlap_above(boxes[earlier], boxes[block], max_iou)
        clash &= groups[earlier, None] == groups[block]
        beaten, within = np.asarray(clash[: len(kept)].any(axis=0)), clash[len(kept) :]
        for row in range(len(block)):
            if not beaten[row]:
                kept.append(start + row)
                beaten |= within[row]
        if len(kept) >= limit:
            break
    return np.array(kept[:limit], int)
