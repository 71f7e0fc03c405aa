import math

import pytest
import torch
from helpers import PAPER, TINY, make_runner, tiny_config, weights
from label_files import edit_json
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from mmrtad.commands.main import main
from mmrtad.engine.ema import RunLengthEMAHook
from mmrtad.engine.schedule import FlatCosineLR, StageSwitchHook
from mmrtad.models.box_batch import BoxBatch
from mmrtad.training.model_zoo import find_config
from mmrtad.utils.toy_data import draw_data_set


def rates(steps):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    scheduler, seen = FlatCosineLR(optimizer, steps, by_epoch=False), []
    for _ in range(steps):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step(), scheduler.step()
    return seen


@pytest.mark.parametrize(("steps", "warmup"), [(500, 50), (20_000, 1000)])
def test_rate_warms_up_stays_flat_and_decays(steps, warmup):
    seen = rates(steps)
    assert seen[0] == 1 / warmup and seen.index(1.0) == warmup - 1
    assert seen[steps // 2] == 1 > seen[steps // 2 + 1]
    assert seen[steps * 3 // 4] == pytest.approx(0.525) and seen[-1] == pytest.approx(
        0.05, abs=1e-3
    )


def test_switch_and_average_suit_the_papers_run_and_a_short_one():
    assert [StageSwitchHook().switch_epoch(n) for n in (300, 60, 15, 2, 1)] == [280, 56, 14, 1, 1]
    assert [1 / RunLengthEMAHook().momentum(n) for n in (0, 500, 10**6)] == pytest.approx(
        [1, 26, 5000]
    )


@pytest.mark.parametrize("way", ["child config", "cfg-options"])
def test_schedule_follows_overridden_epochs_and_batch(drawn, tmp_path, monkeypatch, way):
    seen = []
    record = lambda self, runner, **_: seen.append(
        (runner.optim_wrapper.get_lr()["lr"][0], runner.model.data_preprocessor.final_stage)
    )
    monkeypatch.setattr(StageSwitchHook, "before_train_iter", record)
    lines = [f"_base_ = {str(find_config(TINY))!r}"]
    options = [
        "train_dataloader.dataset.size=64",
        "val_cfg=None",
        "val_dataloader=None",
        "val_evaluator=None",
    ]
    if way == "child config":
        lines += ["train_cfg = dict(max_epochs=5)", "train_dataloader = dict(batch_size=7)"]
    else:
        options += ["train_cfg.max_epochs=5", "train_dataloader.batch_size=7"]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    flags = ["--data", str(drawn), "--work-dir", str(tmp_path / "out"), "--gpus", "0"]
    main(["train", str(tmp_path / "mine.py"), *flags, "--cfg-options", *options])
    per_epoch = math.ceil(32 / 7)
    assert [rate for rate, _ in seen] == pytest.approx(
        [0.008 * rate for rate in rates(5 * per_epoch)]
    )
    assert [is_final for _, is_final in seen] == [False] * 4 * per_epoch + [True] * per_epoch


def test_saved_weights_are_the_running_average(drawn, tmp_path):
    trail = []
    watch = lambda runner: trail.append(
        runner.model.bbox_head.locate.convs[0].weight.detach().clone()
    )
    make_runner(
        tiny_config(drawn, tmp_path, epochs=3, validate=True), after_train_iter=watch
    ).train()
    average = trail[0]
    for step, weight in enumerate(trail):
        average = average + (weight - average) / (1 + 0.05 * step)
    assert not torch.allclose(average, trail[-1])
    for name in ("model.pth", "last.pth"):
        torch.testing.assert_close(
            weights(tmp_path / name)["bbox_head.locate.convs.0.weight"], average
        )


@TRANSFORMS.register_module(force=True)
class MarkStage(BaseTransform):
    def __init__(self, stage):
        self.stage = stage

    def transform(self, results):
        results["data_samples"].set_metainfo({"stage": self.stage})
        return results


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(
    ("stop_at", "wrapper"), [(1, None), (2, "RepeatDataset"), (3, "ConcatDataset")]
)
def test_resumed_run_gets_the_right_stages_batches(drawn, tmp_path, stop_at, wrapper):
    cfg = tiny_config(drawn, tmp_path, PAPER, epochs=4)
    cfg.default_hooks.checkpoint.max_time_share = 1e9
    cfg.default_hooks.switch.final_share = 0.5
    cfg.default_hooks.switch.final_pipeline.append(dict(type="MarkStage", stage=2))
    dataset = cfg.train_dataloader.dataset
    dataset.update(indices=4, pipeline=[*dataset.pipeline, dict(type="MarkStage", stage=1)])
    wrapped = {
        "RepeatDataset": dict(type=wrapper, dataset=dataset, times=2),
        "ConcatDataset": dict(type=wrapper, datasets=[dataset, dataset]),
    }
    cfg.train_dataloader.dataset = wrapped.get(wrapper, dataset)
    cfg.train_dataloader.update(num_workers=1, persistent_workers=True)
    stages = []

    def start(limit):
        runner = make_runner(cfg.copy())
        train_step = runner.model.train_step

        def step(batch, optim_wrapper):
            if runner.epoch == limit:
                raise Interrupted
            stages.append({sample.stage for sample in batch["data_samples"]})
            return train_step(batch, optim_wrapper)

        runner.model.train_step = step
        runner.train()

    with pytest.raises(Interrupted):
        start(stop_at)
    cfg.resume = True
    start(None)
    assert stages == [{1}, {1}, {2}, {2}]


@pytest.mark.parametrize("base", [PAPER, TINY])
def test_empty_frames_reach_the_loss_in_both_stages(tmp_path, base):
    draw_data_set(tmp_path / "data", {"train": 8, "val": 4}, size=64)
    edit_json(tmp_path / "data/train.json", lambda coco: coco.update(annotations=[]))
    runner, batches = make_runner(tiny_config(tmp_path / "data", tmp_path / "out", base)), []
    loss = runner.model.loss

    def watch(images, ground_truth):
        boxes = (
            ground_truth
            if isinstance(ground_truth, BoxBatch)
            else BoxBatch.from_samples(ground_truth)
        )
        batches.append((len(images), len(boxes)))
        return loss(images, ground_truth)

    runner.model.loss = watch
    runner.train()
    assert batches == [(8, 0), (8, 0)]
