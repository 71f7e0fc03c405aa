from types import SimpleNamespace

import numpy as np
import pytest

from mmrtad.inference.job import run
from mmrtad.structures.metadata import ModelMetadata


class Network:
    """Scores the first class by the red of the top left pixel, and the others by green and blue."""

    name, streams = "fake", 1

    def __init__(self):
        self.calls, self.before_call = 0, lambda: None

    def __call__(self, pixels, alone):
        self.calls += 1
        self.before_call()
        boxes = np.array([[0, 0, 16, 16], [20, 0, 36, 16], [40, 0, 56, 16]], "f4")
        return boxes, np.diag(pixels[0, 0] / 255).astype("f4")


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A model whose scores a test paints into its images."""
    own = SimpleNamespace(path=tmp_path / "model.onnx", network=Network(), empty_threshold=0.2)
    own.classes = ("deer", "fox", "Person")
    own.path.touch()

    def load_model(path, options):
        threshold = 0.5 if options.threshold is None else options.threshold
        return own.network, ModelMetadata(own.classes, 64, threshold, 0.65, own.empty_threshold)

    monkeypatch.setattr(run, "load_model", load_model)
    return own
