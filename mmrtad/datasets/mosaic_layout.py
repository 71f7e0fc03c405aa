"""Where the images of a mosaic or a jittered view go, and where their boxes land.

This is arithmetic on a few numbers for each view, so it stays on the host, where dropping
boxes costs no synchronisation. V is the number of views.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmrtad.datasets.cached_dataset import Tile

_MIN_SIDE = 2.0  # pixels
_MIN_VISIBLE = 0.1  # of the box's area; a smaller remnant is a region to ignore
_MAX_OVERHANG = 1.2  # an object that is brought into view may be this much larger than its quadrant
_MIN_FITTED_SCALE = 0.35
_QUADRANTS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


@dataclass
class Layout:
    """Up to four images for each view, one in each quadrant around the view's seam.

    A point p of an image lands at `p * scale + corner`, before the view is mirrored.
    """

    sources: np.ndarray  # (V, 4) indices of tiles, or -1
    corners: np.ndarray  # (V, 4, 2)
    extents: np.ndarray  # (V, 4, 2) in the tiles' own pixels; 0 where there is none
    seams: np.ndarray  # (V, 2)
    scales: np.ndarray  # (V, 4)
    mirrored: np.ndarray  # (V,)


def plan_layout(
    sources: np.ndarray, tiles: Sequence[Tile], size: int, scale_range: Sequence[float]
) -> Layout:
    """Draw a layout: mosaics for (V, 4) sources, or large-scale jitter for (V, 1)."""
    views, is_mosaic = len(sources), sources.shape[1] == 4
    extents = np.array([[tiles[i].extent for i in row] for row in sources], float)
    scales = np.random.uniform(scale_range[0], scale_range[1], views)
    if is_mosaic:
        # The seam falls in the middle half of a canvas of twice the size.
        canvas = np.full((views, 2), 2.0 * size)
        seams = np.random.uniform(0.5 * size, 1.5 * size, (views, 2))
        corners = seams[:, None] - extents * (1 - _QUADRANTS)
    else:
        canvas, seams = extents[:, 0], np.zeros((views, 2))
        sources = np.pad(sources, ((0, 0), (3, 0)), constant_values=-1)
        extents, corners = np.pad(extents, ((0, 0), (3, 0), (0, 0))), np.zeros((views, 4, 2))
    shift = np.random.rand(views, 2) * (size - canvas * scales[:, None])
    return Layout(
        sources,
        corners * scales[:, None, None] + shift[:, None],
        extents,
        seams * scales[:, None] + shift,
        scales[:, None].repeat(4, axis=1),
        np.random.rand(views) < 0.5,
    )


def plan_focused_layout(
    sources: np.ndarray, tiles: Sequence[Tile], size: int, scale_range: Sequence[float], prob: float
) -> Layout:
    """Draw mosaics in which, with the chance `prob`, a quadrant shows one of its image's objects.

    A camera-trap frame has one small animal, which a plain mosaic mostly crops away.
    """
    views = len(sources)
    extents = np.array([[tiles[i].extent for i in row] for row in sources], float)
    seams = np.random.uniform(0.2, 0.8, (views, 2)) * size
    starts, ends = _quadrant_bounds(seams, size)
    room = ends - starts
    subjects = np.array([[_subject(tiles[i], prob) for i in row] for row in sources])
    sides = subjects[..., 2:] - subjects[..., :2]
    lowest, highest = np.log(scale_range)
    scales = np.exp(np.random.uniform(lowest, highest, (views, 4)))
    fitting = (_MAX_OVERHANG * room / sides).min(axis=2).clip(min=_MIN_FITTED_SCALE)
    scales = np.where(np.isnan(fitting), scales, np.minimum(scales, fitting))[..., None]
    slack, place = room - extents * scales, np.random.rand(views, 4, 2)
    offsets = place * (room - sides * scales) - subjects[..., :2] * scales
    # No more padding than the image's size forces.
    offsets = offsets.clip(np.minimum(slack, 0), np.maximum(slack, 0))
    corners = starts + np.where(np.isnan(offsets), place * slack, offsets)
    return Layout(sources, corners, extents, seams, scales[..., 0], np.random.rand(views) < 0.5)


def _subject(tile: Tile, prob: float) -> np.ndarray:
    """One of a tile's objects, or NaN for none."""
    objects = tile.boxes[tile.labels >= 0]
    if len(objects) and np.random.rand() < prob:
        return objects[np.random.randint(len(objects))]
    return np.full(4, np.nan)


def _quadrant_bounds(seams: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each quadrant's top left and bottom right corners, as (V, 4, 2)."""
    return _QUADRANTS * seams[:, None], np.where(_QUADRANTS, size, seams[:, None])


def place_boxes(
    layout: Layout, tiles: Sequence[Tile], size: int, ignored_label: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The boxes that remain in view: (B, 4) corners, (B,) labels and (B,) views."""
    views, quadrants = np.nonzero(layout.sources >= 0)
    placed = [tiles[i] for i in layout.sources[views, quadrants]]
    counts = [len(tile.labels) for tile in placed]
    views, quadrants = views.repeat(counts), quadrants.repeat(counts)
    whole = np.concatenate([tile.boxes for tile in placed]) * layout.scales[views, quadrants, None]
    whole += np.tile(layout.corners[views, quadrants], 2)
    starts, ends = _quadrant_bounds(layout.seams.clip(0, size), size)
    boxes = whole.clip(np.tile(starts[views, quadrants], 2), np.tile(ends[views, quadrants], 2))
    mirrored = layout.mirrored[views]
    boxes[mirrored, ::2] = size - boxes[mirrored][:, [2, 0]]
    sides, whole_sides = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
    is_sliver = sides.prod(axis=1) < _MIN_VISIBLE * whole_sides.prod(axis=1)
    labels = np.where(is_sliver, ignored_label, np.concatenate([tile.labels for tile in placed]))
    kept = (sides >= _MIN_SIDE).all(axis=1)
    return boxes[kept], labels[kept], views[kept]


def sampling_lines(layout: Layout, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which atlas point each pixel shows, as `grid_sample` coordinates before normalising.

    The atlas is the tiles' S x S slots, one below the other. Within a quadrant a pixel's
    source x depends on its column alone, and y on its row.

    Returns:
        xs, (V, 2, S): x for each column, above and below the seam.
        ys, (V, S, 2): y for each row, left and right of the seam.
        beyond, (V, 2, S): whether each column, and each row, is past the seam.
    """
    centres = np.broadcast_to(np.arange(size) + 0.5, (len(layout.scales), 2, size)).copy()
    centres[layout.mirrored, 0] = size - centres[layout.mirrored, 0]
    beyond = centres >= layout.seams[..., None]
    # (V, quadrant, axis, S)
    points = (centres[:, None] - layout.corners[..., None]) / layout.scales[..., None, None]
    extents = layout.extents[..., None]
    inside = (points >= 0) & (points < extents)
    points = np.minimum(points.clip(min=0.5), extents - 0.5)  # never blend in a neighbour
    points[:, :, 1] += size * layout.sources[..., None]
    points = np.where(inside, points, -size)
    xs = np.where(beyond[:, None, 0], points[:, 1::2, 0], points[:, 0::2, 0])
    ys = np.where(beyond[:, None, 1], points[:, 2:, 1], points[:, :2, 1])
    return xs, ys.transpose(0, 2, 1), beyond
