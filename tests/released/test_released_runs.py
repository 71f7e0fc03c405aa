"""A run that 0.2.0 left half-finished must resume, and the configs that it saved must work."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import TINY, command, derived_config, tiny_fit

from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels
from mmrtad.training.configs import load_config
from mmrtad.training.options import FitOptions
from mmrtad.training.recipe import load_recipe
from mmrtad.training.run_data import split_for_run, splits_known_to

# `data`, 15 drawings without a split, and `run`, killed in its second epoch. Both have been moved.
SAMPLE = Path(__file__).with_name("run-0.2.0.zip")
HELD_OUT = {"0001", "0004", "0005"}
NARROW = dict(
    backbone=dict(widths=(8, 8, 8, 8), mlp_ratios=(1, 1, 1, 1)),
    neck=dict(in_channels=[8, 8, 8], out_channels=8),
    bbox_head=dict(in_channels=8, feat_channels=16),
)


@pytest.fixture
def again(tmp_path):
    """Repeats the sample's command, with a config whose defaults have changed since."""
    shutil.unpack_archive(SAMPLE, tmp_path)
    config = derived_config(tmp_path, TINY, model=NARROW, optim_wrapper=dict(optimizer=dict(lr=1)))
    options = dict(model=config, batch=4, epochs=3, keep=0.98)
    return lambda **changes: tiny_fit(tmp_path / "data", tmp_path / "run", **options | changes)


def test_half_finished_run_goes_on_as_it_began(again, tmp_path, said):
    run = tmp_path / "run"
    (first_epoch,) = torch.load(run / "train/last.pth", weights_only=True)["history"]
    trained, _, tuned = again()["phases"]
    assert f"train: resuming from {run / 'train/last.pth'}" in said()
    history = json.loads((run / "train/history.json").read_text())
    assert history[0] == first_epoch and [epoch["images"] for epoch in history] == [12] * 3
    assert tuned["params"] < trained["params"] and tuned["epochs"] == 1
    cfg = load_config(run / "prune/config.py")
    assert cfg.optim_wrapper.optimizer.lr == pytest.approx(0.008 * (4 / 24) ** 0.5)
    assert cfg.custom_hooks[0].interval == 2
    again()
    assert said()[-1] == "finetune: finished earlier"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(epochs=4), "epochs 3, not 4"),
        (dict(model=TINY), "other model"),
        (dict(corrupt=0.5), "corrupt_prob"),
    ],
)
def test_another_command_is_refused(again, change, message):
    with pytest.raises(InputError, match=message):
        again(**change)


def test_saved_config_is_not_run(again, tmp_path):
    with (tmp_path / "run/train/config.py").open("a") as file:
        file.write(f"x = open({str(tmp_path / 'ran')!r}, 'w')\n")
    with pytest.raises(InputError, match="not as its run saved it"):
        again()
    assert not (tmp_path / "ran").exists()


def test_saved_config_trains_and_is_a_model_for_fit(again, tmp_path):
    config, data = tmp_path / "run/train/config.py", tmp_path / "data"
    short = ["--cfg-options", "train_cfg.max_epochs=1", "--device=cpu"]
    command("train", config, "--data", data, "--work-dir", tmp_path / "mim", *short)
    assert (tmp_path / "mim/model.pth").exists()
    assert load_recipe(FitOptions(data=data, out=tmp_path, model=config)).fit_cfg.keep == 0.9


def test_a_model_from_that_run_is_not_validated_on_its_training_pictures(again, tmp_path):
    """Its file does not name them, and today's split of the same set is another."""
    model = shutil.copy(SAMPLE.with_name("model-v1.pth"), tmp_path / "run/model.pth")
    known = splits_known_to(model, FitOptions(data=tmp_path / "data", out=tmp_path / "next"))
    labels = split_for_run(read_labels(tmp_path / "data"), tmp_path / "next", known)
    assert {Path(image.path).stem for image in labels.images("val")} == HELD_OUT
