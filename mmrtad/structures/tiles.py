"""Cutting a large image into overlapping tiles, and merging what was found in them."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from mmrtad.errors import InputError
from mmrtad.structures.boxes import box_areas, intersection_areas
from mmrtad.structures.categories import category
from mmrtad.structures.detections import Detections
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.images import MAX_PIXELS

_OVERLAP = 0.2  # of a tile's side, at least

_EDGE = 0.02  # of a tile's side: a box that ends this near to a seam may go on beyond it
_SAME_ANIMAL = 0.5  # IoU of two tiles' boxes, within the area that both tiles show
_INSIDE = 0.8  # of a cut box's area: with so much of it in another box, it is a part of that
_CUT_WEIGHT = 0.8  # on a cut box's score, so that a whole view of the animal goes first
_MIN_SUPPORT = 0.5  # of the best part's score, for another part to widen its box
_USUAL_PARTS, _MAX_PARTS = 1000, 8000  # how many boxes are merged; more only if they are confident
_BLOCK = 256


def tiled_letterbox(original: tuple[int, int], size: int, tile: int | None) -> Letterbox:
    """The scale at which `tile` pixels become `size`; or the plain one, if one tile holds all."""
    if tile is None or max(original) <= tile:
        return Letterbox(original, size)
    letterbox = Letterbox(original, round(max(original) * size / tile))
    if math.prod(letterbox.scaled) > MAX_PIXELS:
        raise InputError(
            f"tiles of {tile} px would enlarge the picture to over {MAX_PIXELS:,} pixels"
        )
    return letterbox


def tile_windows(extent: tuple[int, int], side: int) -> np.ndarray:
    """(T, 4) x1, y1, x2, y2 of the fewest evenly spaced tiles that cover a width and height."""

    def starts(length: int) -> list[int]:
        spare = max(0, length - side)
        count = 1 + math.ceil(spare / (side - math.ceil(_OVERLAP * side)))
        return np.linspace(0, spare, count).round().astype(int).tolist()

    width, height = extent
    corners = np.array([(x, y) for y, x in product(starts(height), starts(width))])
    return np.hstack([corners, np.minimum(corners + side, extent)])


def merge_tiles(
    each_window: Sequence[Detections], windows: np.ndarray, metadata: ModelMetadata
) -> Detections:
    """One image's detections, from those in its windows, with each animal's parts as one.

    An animal gets its parts' best score for each class. Its box is that of its best part, or,
    if a seam cuts that one, the box around its parts.

    Args:
        each_window: With boxes in the image's pixels.
        windows: (W, 4) in the same pixels. The first is the whole image.
    """
    parts = Detections.join(each_window)
    confident = int((parts.scores >= metadata.threshold).sum())
    count = np.clip(confident, _USUAL_PARTS, _MAX_PARTS)
    parts = parts[np.argsort(-parts.scores, kind="stable")[:count]]
    seen = windows[parts.images]
    margins = _EDGE * (seen[:, 2:] - seen[:, :2]).max(axis=1, keepdims=True)
    is_seam = ~np.isclose(seen, windows[0])
    is_cut = (is_seam & (np.abs(parts.boxes - seen) < margins)).any(axis=1)

    boxes, leaders = _group(parts, is_cut, _matches(parts, seen, is_cut, metadata))
    merged = Detections.of_image(boxes[leaders].astype(np.float32), parts.scores, parts.labels)
    guesses = leaders * len(metadata.classes) + parts.labels
    return merged[np.sort(np.unique(guesses, return_index=True)[1])]


def _matches(
    parts: Detections, seen: np.ndarray, is_cut: np.ndarray, metadata: ModelMetadata
) -> list[list[int]]:
    """For each box, the rows of those on the same animal. `seen` has each one's window."""
    kinds = np.array([category(name) for name in metadata.classes])[parts.labels]
    boxes, areas = parts.boxes.astype(np.float32), box_areas(parts.boxes)
    matches: list[list[int]] = [[] for _ in boxes]
    for start in range(0, len(boxes), _BLOCK):
        overlaps = intersection_areas(boxes[start : start + _BLOCK], boxes)
        a, b = np.nonzero(overlaps)
        shared, a = overlaps[a, b], a + start
        iou = shared / (_area_within(boxes[a], seen[b]) + _area_within(boxes[b], seen[a]) - shared)
        across = (iou > _SAME_ANIMAL) | (is_cut[b] & (shared > _INSIDE * areas[b]))
        is_same = np.where(parts.images[a] == parts.images[b], iou > metadata.nms_iou, across)
        is_same &= kinds[a] == kinds[b]
        for row, other in zip(a[is_same].tolist(), b[is_same].tolist(), strict=True):
            matches[row].append(other)
    return matches


def _area_within(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return box_areas(boxes.clip(windows[:, [0, 1, 0, 1]], windows[:, [2, 3, 2, 3]]))


def _group(
    parts: Detections, is_cut: np.ndarray, matches: list[list[int]]
) -> tuple[np.ndarray, np.ndarray]:
    """The boxes with each animal's best one widened, and for each part the row of that one."""
    ranks = parts.scores * np.where(is_cut, _CUT_WEIGHT, 1)
    boxes, leaders = parts.boxes.copy(), [-1] * len(parts)
    for leader in np.argsort(-ranks, kind="stable").tolist():
        if leaders[leader] >= 0:
            continue
        leaders[leader], pieces = leader, [leader]
        for piece in pieces:  # the list grows, as an animal may span more than two tiles
            for other in (row for row in matches[piece] if leaders[row] < 0):
                leaders[other] = leader
                widens = is_cut[piece] and ranks[other] >= _MIN_SUPPORT * ranks[leader]
                if widens and parts.images[other] not in parts.images[pieces]:
                    pieces.append(other)
        if len(pieces) > 1:
            boxes[leader] = [*boxes[pieces, :2].min(axis=0), *boxes[pieces, 2:].max(axis=0)]
    return boxes, np.array(leaders, int)
