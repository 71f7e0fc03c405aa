"""A head's own `predict`, as the oracle for our decoding."""

import numpy as np
import torch
from mmdet.structures import DetDataSample
from PIL import Image

from mmrtad.geometry.letterbox import Letterbox
from mmrtad.inference.predictor import Predictor
from mmrtad.models.model_file import load_detector
from mmrtad.workflows.opening import Placement, open_model


def patches(height, width):
    coarse = np.random.randint(256, size=(6, 6, 3), dtype="u1")
    return np.array(Image.fromarray(coarse).resize((width, height)))


@torch.no_grad()
def assert_finds_what_its_head_does(model_file, run_as, backend="auto"):
    """Both validation and `detect` do."""
    picture = patches(96, 128)
    detector, _ = load_detector(model_file)
    shape = {"ori_shape": (96, 128), "img_shape": (96, 128), "scale_factor": (1.0, 1.0)}
    bgr = torch.from_numpy(picture).flip(2).permute(2, 0, 1)
    batch = {"inputs": [bgr], "data_samples": [DetDataSample(metainfo=shape)]}
    inputs, samples = map(detector.data_preprocessor(batch).get, batch)
    (stock,) = detector.bbox_head.predict(detector.extract_feat(inputs), samples)
    stock.bboxes = torch.minimum(stock.bboxes.clamp(min=0), torch.tensor([128, 96] * 2))
    stock = stock[(stock.bboxes[:, 2:] > stock.bboxes[:, :2]).all(dim=1)]  # within the picture

    validated = detector.test_step(batch)[0].pred_instances
    engine, card = open_model(run_as, Placement(backend, "cpu", "fp32"), size=128)
    found = Predictor(engine, card, 0.001)(picture, Letterbox((128, 96), 128))
    for boxes, scores in ((validated.bboxes, validated.scores), (found.boxes, found.scores)):
        assert len(scores) >= 3
        np.testing.assert_allclose(scores[:3], stock.scores[:3], atol=1e-3)
        np.testing.assert_allclose(boxes[0], stock.bboxes[0], atol=0.5)
