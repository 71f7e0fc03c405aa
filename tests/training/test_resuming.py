"""Which commands go on with the run in a folder, and which are refused."""

import json
import shutil

import pytest
from helpers import TINY, derived_config, random_model_file, tiny_fit
from label_files import edit_json

from mmrtad.engine.loop import RTADTrainLoop
from mmrtad.errors import InputError
from mmrtad.training import identity, runner
from mmrtad.training.configs import load_config

EVERY_EPOCH = dict(checkpoint=dict(max_time_share=1e9))


@pytest.fixture
def attempt(drawn, tmp_path, monkeypatch):
    """Runs `fit` on a child config, up to the epoch `stop`, or with `stop=0` up to its Runner."""

    def attempt(changes=None, stop=None, data=drawn, **options):
        def run_epoch(loop, run=RTADTrainLoop.run_epoch):
            if loop.epoch == stop:
                loop.runner.call_hook("before_train_epoch")
                raise MemoryError
            run(loop)

        def out_of_memory(*args):
            raise MemoryError

        model = derived_config(tmp_path, TINY, **dict(default_hooks=EVERY_EPOCH) | (changes or {}))
        options = dict(model=model, epochs=2) | options
        if stop is None:
            return tiny_fit(data, tmp_path / "out", **options)
        with monkeypatch.context() as patch, pytest.raises(MemoryError):
            patch.setattr(RTADTrainLoop, "run_epoch", run_epoch)
            if stop == 0:
                patch.setattr(runner.Runner, "from_cfg", out_of_memory)
            tiny_fit(data, tmp_path / "out", **options)

    return attempt


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(pruning=dict(normalise="macs")), "prune phase: .*normalise memory, not macs"),
        (dict(distillation=dict(features=1.0)), "custom_hooks in the finetune phase"),
        (dict(custom_hooks=[dict(type="EmptyCacheHook")]), "None, not EmptyCacheHook"),
        (dict(default_hooks=dict(switch=dict(final_share=0.5))), "final_share"),
        (
            dict(train_dataloader=dict(dataset=dict(pipeline=[dict(type="RandomFlip")]))),
            "other train_dataloader",
        ),
        (dict(optim_wrapper=dict(optimizer=dict(lr=0.1))), "lr 0.008, not 0.1"),
    ],
)
def test_other_settings_are_refused_by_name(attempt, changes, message):
    attempt(stop=0, keep=0.9)
    with pytest.raises(InputError, match=message):
        attempt(changes, keep=0.9)


def test_files_count_by_content_and_loaders_do_not_count(attempt, tmp_path):
    for name, content in (("a", b"1"), ("moved", b"1"), ("other", b"2")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_bytes(content)
    options = dict(pretrain_epochs=1, stop=0)
    model = random_model_file(tmp_path / "start.pth")
    attempt(dict(load_from=str(model)), dino_weights=tmp_path / "a", **options)
    changes = dict(
        load_from=str(shutil.move(model, tmp_path / "moved")),
        train_dataloader=dict(num_workers=3, dataset=dict(cache_gb=1)),
    )
    attempt(changes, dino_weights=tmp_path / "moved", **options)
    with pytest.raises(InputError, match="other dino weights"):
        attempt(changes, dino_weights=tmp_path / "other", **options)


def test_smaller_batch_goes_on_after_running_out_of_memory(attempt, tmp_path, said):
    attempt(stop=1)
    with pytest.raises(InputError, match="batch 8, not 16"):
        attempt(batch=16)
    attempt(batch=6)
    assert any("train: resuming" in message for message in said())
    cfg = load_config(tmp_path / "out/train/config.py")
    assert cfg.train_dataloader.batch_size == 6
    assert cfg.optim_wrapper.optimizer.lr == pytest.approx(0.008 / 2)
    attempt(batch=6)
    with pytest.raises(InputError, match="batch 8, not 4"):  # nothing is left to train with it
        attempt(batch=4)


def test_another_releases_defaults_do_not_reach_a_run(attempt, tmp_path, monkeypatch):
    def with_new_defaults(name):
        changes = {"optim_wrapper.optimizer.lr": 1.0, "fit_cfg.keep": 0.5, "new_key": 1}
        return load_config(name, changes)

    changes = dict(retention=1.0)
    attempt(changes, stop=1, keep=None, batch=6)
    monkeypatch.setattr(identity, "_release", lambda: "9.0")
    monkeypatch.setattr("mmrtad.training.recipe.load_config", with_new_defaults)
    monkeypatch.setattr("mmrtad.training.recipe._TOP_LEVEL_KEYS", {})
    with pytest.raises(InputError, match="epochs 2, not 3"):
        attempt(changes, keep=None, batch=6, epochs=3)
    with pytest.raises(InputError, match="other model"):
        attempt(dict(distillation=None), keep=None, batch=6)
    assert len(attempt(changes, keep=None, batch=6)["phases"]) == 1
    cfg = load_config(tmp_path / "out/train/config.py")
    assert cfg.optim_wrapper.optimizer.lr == pytest.approx(0.008 / 2)
    assert cfg.model.backbone.widths == (16, 32, 48, 64)

    record = json.loads((tmp_path / "out/run.json").read_text())
    record["phases"]["train"]["custom_hooks"] = [{"type": "os.getcwd"}]
    (tmp_path / "out/run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"names 'os\.getcwd'"):
        attempt(changes, keep=None, batch=6)


def test_a_picture_that_was_damaged_and_deleted_does_not_stop_a_resume(attempt, drawn, tmp_path):
    data = shutil.copytree(drawn, tmp_path / "data")
    attempt(stop=1, data=data)
    fewer = shutil.copytree(drawn, tmp_path / "fewer")
    for path in sorted(fewer.glob("train/*"))[:4]:
        path.unlink()
    relabelled = shutil.copytree(drawn, tmp_path / "relabelled")
    edit_json(relabelled / "train.json", lambda content: content["annotations"].pop())
    for other in (fewer, relabelled):
        with pytest.raises(InputError, match="other data"):
            attempt(data=other)
    (data / "train/0003.jpg").unlink()
    (data / "val/0003.jpg").unlink()
    metrics = attempt(data=data)
    history = json.loads((tmp_path / "out/train/history.json").read_text())
    assert [epoch["images"] for epoch in history] == [32, 31]
    assert attempt(data=data) == metrics
    for other in (drawn, fewer):  # its scores are not of these pictures
        with pytest.raises(InputError, match="other data"):
            attempt(data=other)
