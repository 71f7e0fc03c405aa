"""Files that a released version wrote must keep opening."""

from pathlib import Path

import pytest
from media_files import detect

import mmrtad
from mmrtad import evaluate
from mmrtad.labels.reading import read_labels
from mmrtad.utils.toy_data import draw_data_set

MODEL_V1 = Path(__file__).with_name("model-v1.pth")  # `mmrtad demo` of 0.1.0, which scored 86.0
EXPORT_V1 = MODEL_V1.with_name("export-v1.onnx")  # that model, exported by 0.2.0
RELEASED = pytest.mark.parametrize("model", [MODEL_V1, EXPORT_V1], ids=lambda path: path.name)


@pytest.fixture(scope="module")
def drawings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawings")
    draw_data_set(folder, {"val": 40}, size=128, seed=1)
    return folder


@RELEASED
def test_released_model_scores_as_it_did(model, drawings):
    assert evaluate(model, data=drawings).figures["ap"] == pytest.approx(86, abs=4)


@RELEASED
def test_released_model_counts_the_drawn_animals(model, drawings, tmp_path):
    results = detect(model, drawings, tmp_path / "r.json")
    threshold = mmrtad.Detector(model).threshold
    counted = sum(d["conf"] >= threshold for entry in results.values() for d in entry["detections"])
    assert counted == pytest.approx(sum(read_labels(drawings).box_counts()), rel=0.03)
