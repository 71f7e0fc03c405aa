from statistics import median

import pytest
import torch
from helpers import PAPER, build, lively, random_ground_truth
from mmdet.registry import MODELS
from mmengine.analysis import FlopAnalyzer
from torch import nn

from mmrtad.compat.devices import has_native_bf16
from mmrtad.models.backbones.lsknet import LSKNet
from mmrtad.models.layers.depthwise import LargeDepthwiseConv
from mmrtad.pruning.hook import trace_detector
from mmrtad.training.configs import load_config


def test_paper_config_has_the_papers_counts():
    detector = MODELS.build(load_config(PAPER).model).eval()
    assert sum(p.numel() for p in detector.parameters()) == 4_728_016
    macs = FlopAnalyzer(detector, torch.zeros(1, 3, 640, 640)).total()
    assert macs == pytest.approx(10.54e9, rel=0.005)
    assert trace_detector(detector, 640).macs() == macs


def test_rtmdet_s_with_our_head_is_the_stock_network_in_size():
    ours, stock = build("rtmdet_s_batched.py", 50), build("rtmdet-s", 50)
    assert sum(p.numel() for p in ours.parameters()) == sum(p.numel() for p in stock.parameters())
    assert trace_detector(ours, 128).macs() == trace_detector(stock, 128).macs()


def published_layout():
    """LSKNet-T's ImageNet checkpoint, key by key, with random values."""
    shapes, previous = {"head.weight": (1000, 256), "head.bias": (1000,)}, 3

    def conv(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    def batch_norm(name, width):
        conv(name, width)
        shapes.update({f"{name}.running_{part}": (width,) for part in ("mean", "var")})
        shapes[f"{name}.num_batches_tracked"] = ()

    for i, (c, depth, ratio) in enumerate([(32, 3, 8), (64, 3, 8), (160, 5, 4), (256, 2, 4)], 1):
        conv(f"patch_embed{i}.proj", c, previous, *[7 if i == 1 else 3] * 2)
        batch_norm(f"patch_embed{i}.norm", c)
        conv(f"norm{i}", c)
        for block in (f"block{i}.{j}" for j in range(depth)):
            for n in (1, 2):
                batch_norm(f"{block}.norm{n}", c)
                shapes[f"{block}.layer_scale_{n}"] = (c,)
                conv(f"{block}.attn.proj_{n}", c, c, 1, 1)
                conv(f"{block}.attn.spatial_gating_unit.conv{n}", c // 2, c, 1, 1)
            conv(f"{block}.attn.spatial_gating_unit.conv0", c, 1, 5, 5)
            conv(f"{block}.attn.spatial_gating_unit.conv_spatial", c, 1, 7, 7)
            conv(f"{block}.attn.spatial_gating_unit.conv_squeeze", 2, 2, 7, 7)
            conv(f"{block}.attn.spatial_gating_unit.conv", c, c // 2, 1, 1)
            conv(f"{block}.mlp.fc1", c * ratio, c, 1, 1)
            conv(f"{block}.mlp.dwconv.dwconv", c * ratio, 1, 3, 3)
            conv(f"{block}.mlp.fc2", c, c * ratio, 1, 1)
        previous = c
    return {key: torch.rand(shape) if shape else torch.tensor(7) for key, shape in shapes.items()}


def test_published_imagenet_layout_loads_strictly(tmp_path):
    state, path = published_layout(), str(tmp_path / "imagenet.pth")
    torch.save({"state_dict": state}, path)
    backbone = LSKNet(init_cfg=dict(type="Pretrained", checkpoint=path))
    backbone.init_weights()
    assert all(torch.equal(tensor, state[key]) for key, tensor in backbone.state_dict().items())

    del state["block3.4.layer_scale_2"]
    torch.save(state, path)
    with pytest.raises(RuntimeError, match=r"block3\.4\.layer_scale_2"):
        LSKNet(init_cfg=dict(type="Pretrained", checkpoint=path)).init_weights()


def relative_error(value, reference):
    return float((value.float() - reference).norm() / reference.norm().clamp(min=1e-12))


@pytest.mark.parametrize(("size", "bf16"), [(256, False), (640, False), (256, True), (640, True)])
def test_tuned_path_has_plain_fp32s_gradients(size, bf16):
    if bf16 and size > 256 and not has_native_bf16(torch.device("cpu")):
        pytest.skip("emulated bf16 is slow, and has none of the kernels that fail on large maps")
    tuned, plain = build(PAPER), build(PAPER, channels_last=False)
    for parameter_name, parameter in tuned.named_parameters():
        if "layer_scale" in parameter_name:
            nn.init.constant_(parameter, 0.2)
    tuned.bbox_head.init_weights()
    plain.load_state_dict(tuned.state_dict())
    for layer in plain.modules():
        if isinstance(layer, LargeDepthwiseConv):
            layer.method = "plain"
    images, ground_truth = (
        torch.randn(1 if size > 256 else 2, 3, size, size),
        random_ground_truth(1, 6, size),
    )
    # One assignment for both: a rounding that flips a choice of prior is no gradient fault.
    assignments, assign = [], plain.bbox_head.assigner.assign_batch
    plain.bbox_head.assigner.assign_batch = lambda *args: (
        assignments.append(assign(*args)) or assignments[0]
    )
    tuned.bbox_head.assigner.assign_batch = lambda *args: assignments[0]
    for detector, is_low in ((plain, False), (tuned, bf16)):
        torch.manual_seed(1)
        with torch.autocast("cpu", enabled=is_low):
            losses = detector.loss(images, ground_truth)
        assert all(loss.dtype == torch.float32 for loss in losses.values())
        sum(losses.values()).backward()
    errors = {
        key: relative_error(a.grad, b.grad)
        for (key, a), b in zip(tuned.named_parameters(), plain.parameters(), strict=True)
        if b.ndim == 4 and b.grad.any()
    }
    assert len(errors) > 50 and median(errors.values()) < (0.04 if bf16 else 1e-4)
    assert max(errors.values()) < (0.35 if bf16 else 0.01), max(errors, key=errors.get)


def test_frozen_stages_stay_frozen_in_training():
    backbone = lively(LSKNet((16, 16, 16, 16), (1, 1, 1, 1), frozen_stages=2)).train()
    assert not backbone.patch_embed2.norm.training and backbone.patch_embed3.norm.training
    trainable = {
        name.split(".")[0][-1] for name, p in backbone.named_parameters() if p.requires_grad
    }
    assert trainable == {"3", "4"}
