import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from mmrtad.structures.boxes import suppress
from mmrtad.structures.detections import PostProcessor


@given(
    st.integers(0, 400), st.integers(1, 4), st.floats(0.1, 0.9), st.integers(1, 300), st.randoms()
)
def test_nms_equals_torchvision(count, classes, iou, limit, random):
    rng = np.random.default_rng(random.getrandbits(32))
    corners = rng.uniform(0, 60, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 50, (count, 2))])
    labels, scores = rng.integers(classes, size=count), np.linspace(1, 0, count)
    expected = batched_nms(*map(torch.from_numpy, (boxes, scores, labels)), iou)[:limit]
    assert suppress(boxes, labels, iou, limit).tolist() == expected.tolist()


def test_box_voting_by_hand():
    boxes = np.float32([[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 9], [0, 0, 10, 7], [0, 0, 9, 9]])
    scores = np.float32([[0.8, 0], [0.6, 0], [0.3, 0], [0, 0.7], [0, 0.1]])
    found = PostProcessor(0.65, 0.65, box_voting=True)(boxes, scores, np.ones(4), (20, 20))
    # Weights 0.4 x 0.4 and 0.2 x 0.2. The others score too low, or are of another class.
    np.testing.assert_allclose(found.boxes, [[0, 0, 10, 9.6], [0, 0, 10, 7]], atol=1e-5)


@given(st.integers(1, 300), st.floats(0.1, 0.9), st.randoms())
def test_voted_boxes_do_not_depend_on_the_threshold(count, threshold, random):
    rng = np.random.default_rng(random.getrandbits(32))
    corners = rng.uniform(0, 40, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 30, (count, 2))])
    arguments = boxes, rng.random((count, 2), np.float32), np.ones(4), (60, 60)
    few, many = (
        PostProcessor(floor, 0.65, limit=999, box_voting=True)(*arguments)
        for floor in (threshold, 0.001)
    )
    plain = PostProcessor(threshold, 0.65, limit=999)(*arguments)
    assert few.scores.tolist() == plain.scores.tolist()
    np.testing.assert_allclose(few.boxes, many.boxes[: len(few)], atol=1e-3)
