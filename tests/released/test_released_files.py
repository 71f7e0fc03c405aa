"""Files that a released version wrote must keep opening."""

from pathlib import Path

import pytest
from media_files import detect

import mmrtad
from mmrtad import evaluate
from mmrtad.labels.reading import read_labels
from mmrtad.utils.toy_data import draw_data_set

MODEL_V1 = Path(__file__).with_name("model-v1.pth")  # `mmrtad demo` of 0.1.0, which scored 86.0


@pytest.fixture(scope="module")
def drawings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawings")
    draw_data_set(folder, {"val": 40}, size=128, seed=1)
    return folder


def test_model_file_of_version_1_scores_as_it_did(drawings):
    assert evaluate(MODEL_V1, data=drawings).figures["ap"] == pytest.approx(86, abs=4)


def test_model_file_of_version_1_counts_the_drawn_animals(drawings, tmp_path):
    results = detect(MODEL_V1, drawings, tmp_path / "r.json")
    threshold = mmrtad.Detector(MODEL_V1, backend="torch").threshold
    counted = sum(d["conf"] >= threshold for entry in results.values() for d in entry["detections"])
    assert counted == pytest.approx(sum(read_labels(drawings).box_counts()), rel=0.03)
