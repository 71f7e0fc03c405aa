"""The length that `fit` chooses, and the model that it keeps."""

import json
import logging

import pytest
from helpers import TINY, derived_config, tiny_fit

import mmrtad
from mmrtad.errors import InputError
from mmrtad.training import timetable
from mmrtad.training.timetable import Pace


def at_pace(monkeypatch, seconds):
    monkeypatch.setattr(timetable, "measure_pace", lambda plan: Pace(seconds, 0.0))


def test_minutes_set_the_epochs_and_a_rerun_keeps_them(drawn, tmp_path, monkeypatch, caplog):
    at_pace(monkeypatch, 1.0)  # an epoch takes 32 s, and a validation after every second 3 s
    with caplog.at_level(logging.INFO, "mmrtad"):
        (phase,) = tiny_fit(drawn, tmp_path, epochs=None, minutes=2)["phases"]
    assert phase["epochs"] == 3 and "Expect about 2 min, for 3 epochs at 64 px" in caplog.text
    at_pace(monkeypatch, 0.1)
    assert tiny_fit(drawn, tmp_path, epochs=None, minutes=2)["phases"] == [phase]
    with pytest.raises(InputError, match="minutes"):
        tiny_fit(drawn, tmp_path, epochs=None, minutes=3)


def test_a_time_that_cannot_be_kept_is_refused(drawn, tmp_path):
    with pytest.raises(InputError, match="The shortest run takes about"):
        tiny_fit(drawn, tmp_path / "out", epochs=None, minutes=1e-5)  # at the measured pace
    with pytest.raises(InputError, match="--epochs or --minutes"):
        tiny_fit(drawn, tmp_path / "out", minutes=5)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("seconds", "epochs"), [(0.001, 300), (1.0, 80), (100.0, 12)])
def test_the_default_length_follows_the_device(drawn, tmp_path, monkeypatch, seconds, epochs):
    at_pace(monkeypatch, seconds)
    monkeypatch.setattr("mmrtad.training.fit.execute", lambda run: run)
    run = mmrtad.fit(data=drawn, out=tmp_path, model=TINY, keep=1, device="cpu")
    assert run.plan.phases["train"].train_cfg.max_epochs == run.record["epochs"] == epochs


def test_pruning_that_was_not_asked_for_is_undone_if_it_costs(drawn, tmp_path):
    model = derived_config(tmp_path, TINY, fit_cfg=dict(max_ap_loss=0.5, pruning=dict(interval=1)))
    out = tmp_path / "out"

    def kept(unpruned, pruned):
        for phase, ap in (("train", unpruned), ("finetune", pruned)):
            history = json.loads((out / phase / "history.json").read_text())
            history[-1]["val"]["ap"] = ap
            (out / phase / "history.json").write_text(json.dumps(history))
        result = mmrtad.fit(**options)
        name = result.metrics["kept"]
        assert result.model.read_bytes() == (out / name / "model.pth").read_bytes()
        return name, result.ap

    options = dict(data=drawn, out=out, model=model, size=64, batch=8, epochs=1, device="cpu")
    mmrtad.fit(**options)
    assert kept(50.0, 49.6) == ("finetune", 49.6)
    assert kept(50.0, 49.0) == ("train", 50.0)
    options["keep"] = 0.9
    assert kept(50.0, 49.0) == ("finetune", 49.0)
