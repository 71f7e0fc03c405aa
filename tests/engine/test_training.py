import errno
import gc
import os

import pytest
import torch
from helpers import assert_same_weights, build, make_runner, tiny_config, weights
from label_files import small_set, write_coco

from mmrtad.engine.precision import AutocastOptimWrapper
from mmrtad.errors import InputError, TrainingDivergedError


def saving_every_epoch(data, work_dir):
    cfg = tiny_config(data, work_dir, epochs=3, batch=16)
    cfg.default_hooks.checkpoint.max_time_share = 1e9
    return cfg


def test_wrong_class_count_stops_before_the_first_step(drawn, tmp_path):
    cfg, steps = tiny_config(drawn, tmp_path), []
    cfg.model.bbox_head.num_classes = 50
    with pytest.raises(InputError, match=r"num_classes=50.*'striped', 'spotted', 'plain'"):
        make_runner(cfg, before_train_iter=steps.append).train()
    assert not steps


@pytest.mark.parametrize("stage", ["before_train_iter", "after_train_epoch"])
def test_divergence_leaves_the_last_good_checkpoint(drawn, tmp_path, stage):
    def poison(runner):
        if runner.epoch == 1:
            runner.model.backbone.norm4.weight.data.fill_(torch.nan)

    with pytest.raises(TrainingDivergedError, match="epoch 2"):
        make_runner(saving_every_epoch(drawn, tmp_path), **{stage: poison}).train()
    saved = torch.load(tmp_path / "last.pth", weights_only=True)
    assert saved["meta"]["epoch"] == 1
    assert all(tensor.isfinite().all() for tensor in saved["unaveraged"])


def test_full_disk_costs_no_checkpoint(drawn, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_disk(runner):
        if runner.epoch == 1:
            monkeypatch.setattr(os, "fsync", full)

    cfg = saving_every_epoch(drawn, tmp_path / "broken")
    with pytest.raises(OSError, match=r"No space.*last\.pth"):
        make_runner(cfg.copy(), after_train_epoch=fill_disk).train()
    monkeypatch.undo()
    assert not list(tmp_path.rglob("*.partial"))
    cfg.resume = True
    epochs = []
    make_runner(cfg, before_train_epoch=lambda runner: epochs.append(runner.epoch)).train()
    make_runner(saving_every_epoch(drawn, tmp_path / "whole")).train()
    assert epochs == [1, 2]
    assert_same_weights(tmp_path / "broken/model.pth", tmp_path / "whole/model.pth")


def test_other_classes_load_all_but_their_predictors(fitted, tmp_path, capsys):
    shots = small_set()
    for shot in shots:
        shot.boxes = [("plain" if name == "zebra" else name, *box) for name, *box in shot.boxes]
    cfg, loaded = tiny_config(write_coco(tmp_path / "data", shots), tmp_path / "out", epochs=1), {}
    cfg.load_from = str(fitted / "model.pth")
    keep = lambda runner: loaded.update(
        {k: t.clone() for k, t in runner.model.state_dict().items()}
    )
    make_runner(cfg, before_train=keep).train()
    assert "all but the class predictors" in capsys.readouterr().out
    for key, tensor in weights(fitted / "model.pth").items():
        if "classify.predictors" in key:
            assert len(loaded[key]) == 2 and torch.equal(loaded[key][1], tensor[2])  # "plain"
            assert not any(torch.equal(loaded[key][0], row) for row in tensor)
        else:
            assert torch.equal(loaded[key], tensor)


def test_any_other_mismatch_is_an_error(fitted, drawn, tmp_path):
    cfg = tiny_config(drawn, tmp_path)
    cfg.load_from, cfg.model.backbone.depths = str(fitted / "model.pth"), (1, 2, 1, 1)
    with pytest.raises(InputError, match=r"lack backbone\.block2\.1"):
        make_runner(cfg).train()


def test_merged_fused_adamw_steps_as_the_plain_one():
    tuned, plain = build(), build(channels_last=False)
    plain.load_state_dict(tuned.state_dict())
    optimizers = [
        torch.optim.AdamW(
            [{"params": [p], "weight_decay": 0.5 * (p.ndim > 1)} for p in model.parameters()]
        )
        for model in (tuned, plain)
    ]
    assert len(AutocastOptimWrapper(optimizers[0]).optimizer.param_groups) == 2
    for _ in range(3):
        for a, b in zip(tuned.parameters(), plain.parameters(), strict=True):
            b.grad = torch.randn_like(b)
            a.grad = torch.empty_like(a).copy_(b.grad)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(tuned.state_dict(), plain.state_dict())


def test_bf16_run_computes_in_bf16_and_validates_in_fp32(drawn, tmp_path):
    cfg, seen = tiny_config(drawn, tmp_path, epochs=1, batch=32, validate=True), set()
    cfg.optim_wrapper.precision = "bf16"
    runner = make_runner(cfg)
    runner.model.neck.register_forward_hook(
        lambda neck, _, out: seen.add((neck.training, out[0].dtype))
    )
    runner.train()
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}


def test_starting_afresh_keeps_the_earlier_runs_files(drawn, tmp_path):
    make_runner(tiny_config(drawn, tmp_path, epochs=2, batch=32)).train()
    earlier = {name: (tmp_path / name).read_bytes() for name in ("model.pth", "last.pth")}
    make_runner(tiny_config(drawn, tmp_path, epochs=1, batch=32)).train()
    (aside,) = tmp_path.glob("before_*")
    assert {name: (aside / name).read_bytes() for name in earlier} == earlier


def test_nothing_piles_up_from_epoch_to_epoch(drawn, tmp_path):
    def count(runner):
        gc.collect()
        tensors = sum(t.numel() for t in gc.get_objects() if type(t) is torch.Tensor)
        dataset = runner.train_dataloader.dataset
        held.append((tensors, dataset.free_bytes))
        assert dataset.data_bytes.nbytes < 1000 * len(dataset)  # 0.1 GB for 100,000 pictures

    held, cfg = [], tiny_config(drawn, tmp_path, epochs=4, validate=True)
    cfg.train_cfg.val_interval = 1
    make_runner(cfg, after_train_epoch=count).train()
    assert held[1] == held[2] == held[3]
