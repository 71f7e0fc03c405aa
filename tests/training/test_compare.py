import csv
import json
import shutil
from functools import partial

import pytest
import torch
from helpers import TINY, build, command, derived_config, tiny_fit, weights
from label_files import small_set, write_coco
from lxml import etree

from mmrtad import Detector, evaluate
from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels
from mmrtad.pruning.hook import trace_detector
from mmrtad.structures.detections import Detections
from mmrtad.training import measuring
from mmrtad.training.model_zoo import find_config

TABLE_3 = {
    "rtmdet-s": (8.88, 14.81),
    "rtmdet-m": (24.69, 39.16),
    "yolox-s": (8.96, 13.38),
    "yolox-m": (25.31, 36.84),
    "tood-r101": (50.91, 103.65),
    "vfnet-r101": (51.60, 107.03),
}
# The paper leaves out two 256-wide layers over 8,525 priors: TOOD's reduce six stacked maps in a
# matrix product, and VFNet's are deformable 3 x 3 convs.
UNCOUNTED = {"tood-r101": 2 * 6 * 256**2 * 8525 / 1e9, "vfnet-r101": 2 * 9 * 256**2 * 8525 / 1e9}


@pytest.mark.parametrize("name", TABLE_3)
def test_baselines_have_the_papers_counts(name):
    detector = build(find_config(name), num_classes=50)
    millions = sum(parameter.numel() for parameter in detector.parameters()) / 1e6
    gmacs = 25 * trace_detector(detector, 128).macs() / 1e9 - UNCOUNTED.get(name, 0)
    assert (millions, gmacs) == pytest.approx(TABLE_3[name], rel=0.02)


@pytest.mark.parametrize(
    "name", ["rtmdet-m", "yolox-m", "tood-r101", "vfnet-r101", "wildlife-yolox"]
)
def test_baselines_train_a_step_and_predict(tmp_path, name):
    data = write_coco(tmp_path / "data", small_set())
    config = derived_config(tmp_path, name, model=dict(test_cfg=dict(score_thr=0)))
    tiny_fit(data, tmp_path / "out", model=config)
    # The best score, not the AP: after one step the scores all but tie, and rounding orders them.
    detector = Detector(tmp_path / "out/model.pth", threshold=0, backend="torch")
    found = detector([image.path for image in read_labels(data).images("val")])
    validated = Detections.load(tmp_path / "out/train/detections.npz")
    assert max(each.scores[0] for each in found) == pytest.approx(validated.scores.max(), rel=0.01)
    shutil.rmtree(tmp_path / "out")  # up to a gigabyte


def test_yolox_has_the_same_ap_in_validation_and_eval(drawn, tmp_path):
    narrow = dict(
        backbone=dict(widen_factor=0.125),
        neck=dict(in_channels=[32, 64, 128], out_channels=32),
        bbox_head=dict(in_channels=32, feat_channels=32),
    )
    config = derived_config(tmp_path, "yolox-s", model=narrow)
    (validated,) = tiny_fit(drawn, tmp_path / "out", model=config, epochs=20, batch=4)["phases"]
    scored = evaluate(tmp_path / "out/model.pth", data=drawn, backend="torch").figures
    assert validated["ar100"] > 1
    for key in ("ap", "ar100", "threshold"):
        assert scored[key] == pytest.approx(validated[key], rel=0.01)


def test_seeds_sweep_and_a_finished_run_in_one_table(fitted, drawn, tmp_path, monkeypatch, capsys):
    # The table's figures are held to validation's, which are in fp32.
    monkeypatch.setattr(
        measuring, "RuntimeOptions", partial(measuring.RuntimeOptions, precision="fp32")
    )
    out, reused = tmp_path / "out", shutil.copytree(fitted, tmp_path / "=a|b")
    schedule = [
        "--epochs=1",
        "--size=64",
        "--batch=4",
        "--keep=1",
        "--seeds",
        0,
        1,
        "--sweep",
        0.98,
    ]
    command("compare", "--data", drawn, "--out", out, "--models", TINY, reused, *schedule)
    rows = {
        r["model"]: r
        for r in csv.DictReader((out / "comparison.csv").read_text("utf-8-sig").splitlines())
    }
    assert list(rows) == [
        "rtad_demo",
        "rtad_demo, unpruned control",
        "rtad_demo, sweep to 0.98",
        "'=a|b",
        "'=a|b, pruned to 0.9",
    ]
    plain, control, swept, _, pruned = rows.values()
    assert control["epochs"] == swept["epochs"] == "4" and plain["seeds"] == "2"
    for run in ("seed0-keep1", "seed0-keep0.98"):  # the paper fine-tunes without a teacher
        assert "Distillation" not in (out / "rtad_demo" / run / "finetune/config.py").read_text()
    assert capsys.readouterr().out.count("empty  ") == 1  # the labels' table
    assert float(swept["gmacs"]) < float(control["gmacs"]) == float(plain["gmacs"])
    final = json.loads((fitted / "metrics.json").read_text())["phases"][-1]
    for key in ("ap", "ar10", "params", "gmacs"):
        assert float(pruned[key]) == pytest.approx(final[key], rel=0.01)
    first, second = (weights(out / f"rtad_demo/seed{seed}/model.pth") for seed in (0, 1))
    assert not all(map(torch.equal, first.values(), second.values()))
    assert r"| =a\|b |" in (out / "comparison.md").read_text(encoding="utf-8")
    assert "=a|b (scratch, 25 epochs)" in etree.parse(out / "comparison.svg").getroot().itertext()

    trained = (out / "rtad_demo/seed0/train/model.pth").stat().st_mtime_ns
    command("compare", "--data", drawn, "--out", out, "--models", TINY, *schedule[:4])
    assert (out / "rtad_demo/seed0/train/model.pth").stat().st_mtime_ns == trained


def test_a_slip_in_the_last_model_stops_before_the_first_trains(drawn, tmp_path, capsys):
    with pytest.raises(SystemExit):
        command("compare", "--data", drawn, "--out", tmp_path / "out", "--models", TINY, "rtmdet")
    assert "rtmdet is neither" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_starting_weights_that_fit_nothing_are_refused(drawn, tmp_path):
    torch.save({"other.weight": torch.zeros(1)}, tmp_path / "other.pth")
    for name, message in (("other.pth", "another network"), ("absent.pth", "cannot be loaded")):
        with pytest.raises(InputError, match=message):
            tiny_fit(drawn, tmp_path / "out", model="yolox-s", weights=str(tmp_path / name))


def test_models_that_hold_out_other_pictures_are_not_compared(drawn, tmp_path, capsys):
    other = derived_config(tmp_path, TINY, val_dataloader=dict(dataset=dict(indices=4)))
    for models, flags, message in (
        ([TINY, other], [], "hold out different pictures"),
        ([TINY], ["--keep=1", "--finetune-epochs=2"], "needs pruning"),
    ):
        with pytest.raises(SystemExit):
            command(
                "compare", "--data", drawn, "--out", tmp_path / "out", "--models", *models, *flags
            )
        assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
