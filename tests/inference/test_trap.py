"""The ready-made model, which has seen none of these samples."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from camera_frames import scene
from helpers import python, tiny_fit
from torchvision.ops import box_iou

import mmrtad
from mmrtad.labels.reading import read_labels
from mmrtad.models.model_file import read_model_file
from mmrtad.structures import ready_models


def rows(folder, tmp_path):
    mmrtad.detect("trap", folder, out=tmp_path / "r.csv")
    return list(csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines()))


def test_it_is_small_and_runs_from_the_wheel_without_torch(installed, cameras, tmp_path):
    assert sum(path.stat().st_size for path in ready_models.FOLDER.glob("trap.*")) < 6e6
    script = (
        "import sys; from mmrtad.commands.main import main; main(sys.argv[1:]);"
        "assert not {'torch', 'mmdet', 'cv2'} & set(sys.modules)"
    )
    arguments = "detect", "trap", cameras / "val", "--out", "r.json"
    python("-c", script, *arguments, cwd=tmp_path, env=installed)
    assert len(json.loads((tmp_path / "r.json").read_text())["images"]) == 24


def test_its_two_files_are_one_model(cameras):
    burst = sorted((cameras / "val/cam20").iterdir())
    options = dict(threshold=0.05, precision="fp32")
    exported, trained = (
        mmrtad.Detector("trap", backend=backend, **options)(burst) for backend in ("auto", "torch")
    )
    best = [[result.scores.max(initial=0) for result in own] for own in (exported, trained)]
    np.testing.assert_allclose(*best, atol=0.01)
    assert max(best[0]) > 0.2


def test_a_lone_picture_is_never_empty():
    assert mmrtad.Detector("trap")(scene(0) * 0).outcome == "unsure"


def test_it_starts_a_model_for_other_classes(drawn, tmp_path):
    tiny_fit(drawn, tmp_path, model=None, init="trap")
    classes = read_model_file(tmp_path / "model.pth")["meta"]["dataset_meta"]["classes"]
    assert classes == ("striped", "spotted", "plain")


def test_it_boxes_the_heron_in_every_frame(real_data, tmp_path):
    folder = real_data / "samples/camtrap_dp"
    mmrtad.detect("trap", folder / "media", out=tmp_path / "r.json")
    results = json.loads((tmp_path / "r.json").read_text())
    threshold = results["info"]["detector_metadata"]["conservative_detection_threshold"]
    assert len(results["images"]) == 10
    labelled = sorted(read_labels(folder).images(), key=lambda image: image.path)
    for image, truth in zip(results["images"], labelled, strict=True):
        best = image["detections"][0]
        x, y, width, height = np.multiply(best["bbox"], [truth.width, truth.height] * 2)
        overlap = box_iou(torch.tensor([[x, y, x + width, y + height]]), torch.tensor(truth.boxes))
        assert best["conf"] > 2 * threshold and overlap > 1 / 3  # it often leaves out the neck


@pytest.mark.parametrize("sample", ["field", "stations"])
def test_it_calls_no_animal_empty(real_data, tmp_path, sample):
    found = rows(real_data / "samples" / sample, tmp_path)
    empty = {row["file"] for row in found if row["status"] == "empty"}
    assert len(found) > 12 and empty <= {"blank.jpg"}


def test_its_boxes_and_species_folders_make_labels(real_data, tmp_path):
    folder = shutil.copytree(real_data / "samples/stations", tmp_path / "stations")
    mmrtad.detect("trap", folder, out=folder / "results.json")
    summary = mmrtad.check(folder)
    assert set(summary.classes) == {path.name for path in folder.glob("*/*/")} - {"UNID"}
    assert not any(split["empty_images"] for split in summary.splits.values())
    assert "model-labelled" in str(summary)
