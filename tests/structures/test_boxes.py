import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from mmrtad.structures.boxes import suppress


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
