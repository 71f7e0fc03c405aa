"""Finding the rock that is always an animal: a box in one place over many separate triggers."""

import numpy as np

from mmrtad.structures.boxes import overlap_above

MIN_TRIGGERS = 20
_SAME_PLACE = 0.8  # IoU
_STEPS = 4  # cells across a box, and sizes within a factor of two
_MIN_IN_CELL = 3  # a box that wobbles is spread over neighbouring cells
_MAX_CELLS = 200  # the fullest are tried, so that the work grows only with the number of boxes


def find_repeats(boxes: np.ndarray, triggers: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each group of boxes that stays in place over `MIN_TRIGGERS` triggers.

    Args:
        boxes: (N, 4) corners from one camera, in fractions of the image, each with an area.
        triggers: (N,) a number that is equal for the boxes of one trigger.
    """
    if len(boxes) < MIN_TRIGGERS:
        return []
    cells = _cells(boxes)
    counts = np.bincount(cells)
    by_cell, ends = np.argsort(cells, kind="stable"), np.cumsum(counts)
    by_left = np.argsort(boxes[:, 0], kind="stable")
    lefts = boxes[by_left, 0]
    is_free, groups = np.ones(len(boxes), bool), []
    for cell in np.argsort(-counts, kind="stable")[:_MAX_CELLS].tolist():
        if counts[cell] < _MIN_IN_CELL:
            break
        members = by_cell[ends[cell] - counts[cell] : ends[cell]]
        if not len(members := members[is_free[members]]):
            continue
        centre = np.sort(boxes[members], axis=0)[len(members) // 2]
        reach = (centre[2] - centre[0]) * (1 / _SAME_PLACE - 1)
        first, last = lefts.searchsorted(np.array([-reach, reach], lefts.dtype) + centre[0])
        near = by_left[first : last + 1]
        rows = near[overlap_above(centre[None], boxes[near], _SAME_PLACE)[0] & is_free[near]]
        if len(rows) >= MIN_TRIGGERS and len(np.unique(triggers[rows])) >= MIN_TRIGGERS:
            is_free[rows] = False
            groups.append(np.sort(rows))
    return groups


def _cells(boxes: np.ndarray) -> np.ndarray:
    """Number the boxes so that those of about one size and place get one number."""
    sizes = np.floor(np.log2(boxes[:, 2:] - boxes[:, :2]) * _STEPS)
    places = np.floor((boxes[:, :2] + boxes[:, 2:]) / 2 * _STEPS / 2 ** (sizes / _STEPS))
    keys = np.hstack([sizes, places]).clip(-(2**15), 2**15 - 1).astype(np.int16)
    return np.unique(keys.view(np.int64)[:, 0], return_inverse=True)[1]
