from types import SimpleNamespace

import pytest
import torch
from helpers import build, make_runner, random_ground_truth, tiny_config, weights
from mmdet.registry import MODELS
from torch import nn

from mmrtad.compat.runner import resume_from
from mmrtad.engine.graphed_step import obstacle_to_graphs, pad_boxes

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(("per_image", "padded"), [(0, 64), (1, 64), (32, 64), (33, 128)])
def test_padding_changes_neither_loss_nor_gradient(per_image, padded):
    detector, images = build().eval(), torch.randn(2, 3, 64, 64)
    detector.bbox_head.init_weights()
    ground_truth, results = random_ground_truth(2, per_image, 64), []
    for boxes in (ground_truth, pad_boxes(ground_truth)):
        total = sum(detector.loss(images, boxes).values())
        results.append((total, torch.autograd.grad(total, next(detector.parameters()))))
    assert len(boxes) == padded
    torch.testing.assert_close(*results)


@MODELS.register_module(force=True)
class UsersNeck(nn.Identity):
    pass


def with_users_neck(cfg):
    cfg.model.neck = [cfg.model.neck, dict(type="UsersNeck")]


@pytest.mark.parametrize(
    ("change", "obstacle"),
    [
        ({}, None),
        ({"optim_wrapper.optimizer.type": "MuonAdamW"}, None),
        ({"custom_hooks": [dict(type="EmptyCacheHook")]}, "EmptyCacheHook"),
        ({"optim_wrapper.accumulative_counts": 2}, "accumulates"),
        ({"optim_wrapper.optimizer.type": "SGD"}, "optimiser"),
        ({"param_scheduler": [dict(type="LinearMomentum")]}, "schedules more"),
        (with_users_neck, "UsersNeck"),
    ],
)
def test_a_run_that_a_graph_could_change_has_none(drawn, tmp_path, change, obstacle):
    cfg, found = tiny_config(drawn, tmp_path), []
    change(cfg) if callable(change) else cfg.merge_from_dict(change)

    def look(runner):
        hooks = [hook for hook in runner.hooks if type(hook).__name__ != "Spy"]
        parts = {key: getattr(runner, key) for key in ("model", "optim_wrapper", "cfg")}
        seen = SimpleNamespace(**parts, hooks=hooks, param_schedulers=runner.param_schedulers)
        found.extend([obstacle_to_graphs(seen), obstacle_to_graphs(runner)])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_runner(cfg, before_train=look).train()
    assert found[0] is None if obstacle is None else obstacle in found[0]
    assert obstacle or "Spy" in found[1]


def train_on_gpu(drawn, folder, changes, checkpoint=None):
    cfg = tiny_config(drawn, folder, epochs=4, batch=12, validate=True)  # the last batch is short
    cfg.merge_from_dict({"optim_wrapper.precision": "fp32", "train_cfg.val_interval": 2} | changes)
    cfg.default_hooks.checkpoint.interval = 2
    runner = make_runner(cfg, "cuda")
    runner.hooks.pop()  # the spy
    if checkpoint:
        resume_from(runner, str(checkpoint))
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        runner.train()
    return runner.train_loop._graphed, weights(folder / "model.pth")


@needs_gpu
@pytest.mark.parametrize("optimiser", ["AdamW", "MuonAdamW"])
def test_replayed_and_resumed_runs_end_as_the_eager_one(drawn, tmp_path, optimiser):
    # With Adam's own epsilon, rounding alone would move a weight that has no gradient.
    changes = {"optim_wrapper.optimizer.type": optimiser, "optim_wrapper.optimizer.eps": 1e-3}
    _, eager = train_on_gpu(drawn, tmp_path / "eager", changes | {"train_cfg.cuda_graphs": False})
    step, replayed = train_on_gpu(drawn, tmp_path / "replayed", changes)
    _, resumed = train_on_gpu(drawn, tmp_path / "resumed", changes, tmp_path / "eager/epoch_2.pth")
    assert len(step._graphs) >= 2
    torch.testing.assert_close(replayed, eager, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(resumed, eager, atol=1e-3, rtol=1e-3)


@needs_gpu
@pytest.mark.parametrize(
    "change",
    [
        {"optim_wrapper.clip_grad": dict(max_norm=1)},
        {"model.bbox_head.loss_bbox": dict(_delete_=True, type="GIoULoss")},
    ],
)
def test_a_step_that_waits_for_the_gpu_stays_eager(drawn, tmp_path, change):
    step, _ = train_on_gpu(drawn, tmp_path, change)
    assert not step.is_capturable and not step._graphs
