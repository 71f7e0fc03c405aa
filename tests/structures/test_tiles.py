import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrtad.errors import InputError
from mmrtad.structures.detections import Detections
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.structures.tiles import merge_tiles, tile_windows, tiled_letterbox

METADATA = ModelMetadata(("gnu", "zebra", "person"), 64, 0.3, 0.65)
WINDOWS = np.array([[0, 0, 260, 100], [0, 0, 100, 100], [80, 0, 180, 100], [160, 0, 260, 100]])


def merged(*each_window):
    """Rows of x1, y1, x2, y2, score and label, for the whole image and then for each tile."""
    tables = [np.reshape(rows, (-1, 6)).astype(float) for rows in each_window]
    parts = [Detections.of_image(t[:, :4], t[:, 4], t[:, 5].astype(int)) for t in tables]
    result = merge_tiles(parts, WINDOWS, METADATA)
    return np.column_stack([result.boxes, result.scores, result.labels]).tolist()


@given(st.integers(1, 600), st.integers(1, 600), st.sampled_from([64, 96, 256]))
def test_tiles_cover_the_image_and_a_small_animal_is_whole_in_one(width, height, side):
    windows = tile_windows((width, height), side)
    assert (windows[:, 2:] - windows[:, :2] == np.minimum(side, (width, height))).all()
    for axis, length in enumerate((width, height)):
        animal = min(length, side // 5)
        starts = np.arange(length - animal + 1)[:, None]
        holds = (windows[:, axis] <= starts) & (starts + animal <= windows[:, axis + 2])
        assert holds.any(axis=1).all() and windows[:, axis + 2].max() == length


def test_a_tile_becomes_the_input_size_within_the_limit_of_pixels():
    assert tiled_letterbox((4000, 3000), 256, 1000).scaled == (1024, 768)
    assert tiled_letterbox((900, 600), 256, 1000).scaled == (256, 171)
    assert len(tile_windows((1024, 768), 256)) == 5 * 4
    with pytest.raises(InputError, match="enlarge"):
        tiled_letterbox((4000, 3000), 640, 64)


def test_an_animal_over_three_tiles_gets_one_box_with_both_guesses():
    left, middle = [50, 20, 100, 60, 0.6, 0], [80, 20, 180, 64, 0.9, 0]
    right = [160, 22, 200, 64, 0.7, 1]
    box = [50, 20, 200, 64]
    assert merged([], [left], [middle], [right]) == [[*box, 0.9, 0], [*box, 0.7, 1]]


def test_a_whole_view_gives_the_box_and_takes_in_the_fragments():
    whole, head = [40, 10, 150, 90, 0.8, 0], [85, 10, 100, 30, 0.9, 0]
    assert merged([whole], [head], [], []) == [[40, 10, 150, 90, 0.9, 0]]


def test_neighbours_a_calf_and_a_rider_stay_apart():
    upper, lower = [60, 5, 100, 40, 0.9, 0], [80, 50, 130, 95, 0.8, 0]
    assert merged([], [upper], [lower], []) == [upper, lower]
    mother, calf = [20, 10, 150, 90, 0.9, 0], [30, 60, 55, 88, 0.8, 0]
    assert merged([mother], [calf], [], []) == [mother, calf]
    horse, rider = [82, 10, 96, 40, 0.9, 1], [82, 10, 96, 38, 0.8, 2]
    assert merged([], [horse], [rider], []) == [horse, rider]


def test_a_faint_part_widens_nothing_and_nothing_gives_nothing():
    sure, faint = [70, 20, 100, 60, 0.9, 0], [80, 20, 170, 60, 0.05, 0]
    assert merged([], [sure], [faint], []) == [sure]
    assert merged([], [], [], []) == []
