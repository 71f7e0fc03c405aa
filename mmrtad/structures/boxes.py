"""Overlaps of (x1, y1, x2, y2) boxes, and the NMS that every back end's boxes go through."""

import numpy as np

_BLOCK, _VOTING_BLOCK = 64, 128
VOTING_SCORE, _VOTING_IOU = 0.5, 0.6  # of the best score, and with its box: where votes begin


def box_areas(boxes: np.ndarray) -> np.ndarray:
    """The areas of (..., 4) boxes."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection_areas(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The (A, B) areas that each of A boxes shares with each of B."""
    return _intersections(a.T[:, :, None], np.ascontiguousarray(b.T))  # so that NumPy vectorises


def _intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For boxes with their coordinates along the first axis."""
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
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


def vote(boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The boxes of the rows `kept`, each averaged with its group's boxes that nearly match it.

    A vote's weight falls to zero at both limits, so a slightly different score moves no box far.
    """
    voted, areas, sides = boxes[kept], box_areas(boxes), np.ascontiguousarray(boxes.T)
    # Few pairs count. A box that overlaps another by over a half holds that one's centre.
    x, y = (sides[:2] + sides[2:]) / 2
    for start in range(0, len(kept), _VOTING_BLOCK):
        rows = kept[start : start + _VOTING_BLOCK]
        x1, y1, x2, y2 = sides[:, rows, None]
        is_near = (x1 < x) & (x < x2) & (y1 < y) & (y < y2) & (groups[rows, None] == groups)
        places, voters = np.divmod(np.flatnonzero(is_near), len(boxes))
        own = rows[places]
        shared = _intersections(sides.take(own, 1), sides.take(voters, 1))
        weights = np.maximum(shared / (areas[own] + areas[voters] - shared) - _VOTING_IOU, 0)
        weights *= np.maximum(scores[voters] - VOTING_SCORE * scores[own], 0)
        totals, *sums = (
            np.bincount(places, weights * values, len(rows))
            for values in (1, *sides.take(voters, 1))
        )
        block = voted[start : start + _VOTING_BLOCK]
        np.divide(sums, totals, out=block.T, where=totals > 0)
    return voted
