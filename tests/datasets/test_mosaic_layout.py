import numpy as np

from mmrtad.datasets.cached_dataset import Tile
from mmrtad.datasets.mosaic_layout import Layout, place_boxes, plan_focused_layout, plan_layout


def test_a_sliver_is_ignored_and_a_box_out_of_view_is_dropped():
    boxes = np.array([[0.0, 0, 54, 20], [40, 0, 60, 20], [0, 0, 40, 20]])
    tile, corners = Tile((100, 100), boxes, np.array([1, 2, 3])), np.full((1, 4, 2), [-50.0, 0])
    layout = Layout(
        np.array([[-1, -1, -1, 0]]),
        corners,
        None,
        np.zeros((1, 2)),
        np.ones((1, 4)),
        np.zeros(1, bool),
    )
    placed, labels, _ = place_boxes(layout, [tile], 64, ignored_label=-1)
    assert placed.tolist() == [[0, 0, 4, 20], [0, 0, 10, 20]] and labels.tolist() == [-1, 2]


def test_a_focused_mosaic_shows_each_images_small_animal_whole():
    tiles, sources = (
        [Tile((64, 48), np.array([[3.0, 5, 9, 11]]), np.array([0]))],
        np.zeros((50, 4), int),
    )
    layout = plan_focused_layout(sources, tiles, 64, (1, 1), prob=1)
    boxes, _, _ = place_boxes(layout, tiles, 64, -1)
    np.testing.assert_allclose(boxes[:, 2:] - boxes[:, :2], np.full((200, 2), 6))
    assert len(place_boxes(plan_layout(sources, tiles, 64, (1, 1)), tiles, 64, -1)[0]) < 70
