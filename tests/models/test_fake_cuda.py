"""Every shipped model under CUDA's autocast, on tensors that have a device but no values.

That covers each network and its decoding, and the whole loss of `SharedHead`. mmdet's heads
assign by value, so their losses run on the CPU, watched for the op that CUDA's autocast bans.
No backward pass and no NMS runs here.
"""

from contextlib import contextmanager

import pytest
import torch
from helpers import build, random_ground_truth
from mmdet.registry import MODELS
from mmengine import MessageHub
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from mmrtad.models.box_batch import BoxBatch
from mmrtad.models.dense_heads.decoding import decode
from mmrtad.models.dense_heads.shared_head import SharedHead
from mmrtad.training.configs import load_config
from mmrtad.training.model_zoo import MODELS as SHIPPED

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.4" or not torch.version.cuda, reason="needs a recent CUDA build of torch"
)


@contextmanager
def cuda_autocast():
    """`torch.autocast` would switch itself off where there is no GPU."""
    torch.set_autocast_enabled("cuda", True)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.clear_autocast_cache()


@contextmanager
def fake_cuda():
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()), cuda_autocast():
        yield


def faked(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")


class HostCopies(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func is torch.ops.aten._to_copy.default:
            self.count += args[0].device != result.device
        return result


class BannedOps(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ == "binary_cross_entropy":
            assert not (torch.is_autocast_enabled("cuda") and torch.is_autocast_enabled("cpu"))
        return func(*args, **(kwargs or {}))


def assert_loss_calls_no_banned_op(detector, images, ground_truth):
    for epoch in (0, 9):  # TOOD changes its loss
        MessageHub.get_current_instance().update_info("epoch", epoch)
        with torch.no_grad(), cuda_autocast(), torch.autocast("cpu"), BannedOps():
            assert detector.parse_losses(detector.loss(images, ground_truth))[0].isfinite()


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_model_predicts_and_has_a_loss(name):
    backbone = load_config(name).model.backbone
    shallow = dict(backbone=dict(backbone, depth=50)) if backbone.type == "ResNet" else {}
    detector, ground_truth = build(str(SHIPPED[name]), **shallow), random_ground_truth(2, 2, 64)
    images = torch.randn(2, getattr(detector, "input_channels", 3), 64, 64)
    is_ours = isinstance(detector.bbox_head, SharedHead)
    if not is_ours:
        assert_loss_calls_no_banned_op(detector, images, ground_truth)

    with fake_cuda():
        for layer in detector.modules():
            for key, parameter in list(layer.named_parameters(recurse=False)):
                setattr(layer, key, nn.Parameter(faked(parameter), parameter.requires_grad))
            for key, buffer in list(layer.named_buffers(recurse=False)):
                setattr(layer, key, faked(buffer))
        images = faked(images)
        if is_ours:
            losses = detector.loss(images, BoxBatch(*map(faked, vars(ground_truth).values())))
            assert all(loss.is_cuda and loss.dtype == torch.float32 for loss in losses.values())
        with torch.no_grad():
            decode(detector.bbox_head, detector.eval()(images))  # as before a graph's capture
            with HostCopies() as copies:
                outputs = decode(detector.bbox_head, detector(images))
    assert all(output.is_cuda and output.dtype == torch.float32 for output in outputs)
    assert copies.count == 0 or name.startswith("tood")  # mmdet's TOODHead indexes with lists


@pytest.mark.parametrize(
    "cfg",
    [
        dict(type="FocalLoss"),
        dict(type="FocalLoss", activated=True),
        dict(type="QualityFocalLoss", activated=True),
    ],
    ids=["retinanet", "tood-early", "tood"],
)
def test_stock_focal_loss_runs(cfg, monkeypatch):
    loss = MODELS.build(cfg)
    with fake_cuda():
        scores, labels = faked(torch.empty(5, 3)).half(), faked(torch.empty(5)).long()
        quality = faked(torch.empty(5))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # mmdet asks
        result = loss(scores, labels if cfg["type"] == "FocalLoss" else (labels, quality))
        monkeypatch.undo()
    assert result.is_cuda and result.dtype == torch.float32
