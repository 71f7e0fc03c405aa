"""The manual's quick code blocks, run as they are written."""

import json
import re
import shutil

import pytest
import torch
from helpers import REPOSITORY, TINY, block, python, run, tiny_fit, weights

from mmrtad.training.model_zoo import find_config


@pytest.fixture
def after_demo(installed, drawn, fitted, tmp_path):
    """Where and how to run, with the files that `mmrtad demo` leaves."""
    shutil.copytree(fitted, tmp_path / "demo")
    shutil.copytree(drawn, tmp_path / "demo/generated_pictures")
    return dict(cwd=tmp_path, env=installed)


def test_checking_data(after_demo, tmp_path):
    shell = block("docs/data.md", "bash").replace("PATH", "demo/generated_pictures")
    assert '"images": 41' in run("bash", "-ec", shell, **after_demo).stdout
    assert (tmp_path / "sheet.jpg").stat().st_size > 0


def test_export_and_detection(after_demo, tmp_path):
    shutil.copy(REPOSITORY / "tests/released/model-v1.pth", tmp_path / "demo/model.pth")
    run("bash", "-ec", block("docs/detection.md", "bash"), **after_demo)
    assert len(json.loads((tmp_path / "results.json").read_text())["images"]) == 9
    printed = python("-c", block("docs/python.md", "python", "result.boxes"), **after_demo).stdout
    assert re.match("striped|spotted|plain", printed)


def test_python_functions_on_photographs(installed, real_data, tmp_path):
    shutil.copytree(real_data / "samples/voc", tmp_path / "photos")
    script = block("docs/python.md", "python", "mmrtad.fit")
    printed = python("-c", script, cwd=tmp_path, env=installed).stdout
    trained = json.loads((tmp_path / "runs/first/metrics.json").read_text())["phases"][-1]
    assert float(re.search(r"AP: (\S+)", printed)[1]) == pytest.approx(trained["ap"], abs=3)
    assert len(json.loads((tmp_path / "results.json").read_text())["images"]) == 16
    assert "raccoon" in printed and (tmp_path / "seen.jpg").stat().st_size > 5000


def test_mmdets_inference_functions(after_demo):
    assert (
        "bboxes"
        in python("-c", block("docs/mmdet.md", "python", "mmdet.apis"), **after_demo).stdout
    )


@pytest.fixture
def train_with(drawn, fitted, tmp_path, monkeypatch):
    """From a config block and its base to the trained weights."""
    monkeypatch.chdir(tmp_path)
    for folder in ("work_dirs/my_run", "big"):
        shutil.copytree(fitted / "train", folder)

    def train(text, base=TINY, **options):
        (tmp_path / "mine.py").write_text(f"_base_ = {str(find_config(base))!r}\n{text}")
        tiny_fit(drawn, tmp_path / "out", model="mine.py", **options)
        return weights("out/model.pth")

    return train


def test_wildlife_additions_in_rtad(train_with):
    state = train_with(block("docs/models.md", "python"), "rtad")
    assert {name.split(".")[1] for name in state if name.startswith("neck.")} == {"0", "1", "2"}


def test_pruning_hook(train_with):
    pruned = train_with(block("docs/pruning.md", "python"), keep=None, batch=2)
    full = weights("big/model.pth")
    assert sum(map(torch.numel, pruned.values())) < sum(map(torch.numel, full.values()))


def test_distillation_hook(train_with, tmp_path):
    taught = train_with(block("docs/training.md", "python", "DistillationHook"))
    shutil.rmtree(tmp_path / "out")
    alone = train_with("")
    assert any(not torch.equal(taught[name], alone[name]) for name in alone)
