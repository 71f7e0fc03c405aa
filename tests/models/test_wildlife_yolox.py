import numpy as np
import pytest
import torch
import torchvision
from helpers import TINY, build, model_config, random_ground_truth
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS

from mmrtad import evaluate
from mmrtad.compat.deformable import deform_conv2d
from mmrtad.models.losses.dense import FocalIoULoss
from mmrtad.models.necks.dynamic_head import ModulatedDeformableConv
from mmrtad.models.necks.mobilevit_pooling import pool_tokens
from mmrtad.structures.corruptions import CORRUPTIONS, corrupt_in_place


def assert_same_with_gradients(ours, oracle, inputs):
    torch.testing.assert_close(ours, oracle, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(ours)
    gradients = (
        torch.autograd.grad(y, inputs, direction, retain_graph=True) for y in (ours, oracle)
    )
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@given(st.sampled_from([1, 3]), *[st.integers(1, 2)] * 4, st.integers(5, 9))
def test_deformable_conv_equals_torchvision(kernel, stride, dilation, groups, offset_groups, side):
    torch.manual_seed(side)
    x, weight = torch.randn(2, 4, side, 7), torch.randn(6, 4 // groups, kernel, kernel)
    steps = (stride, kernel // 2, dilation)
    rows, columns = torch.conv2d(x, weight, None, *steps, groups).shape[2:]
    offsets = 2 * torch.randn(2, 2 * offset_groups * kernel**2, rows, columns)
    inputs = [tensor.requires_grad_() for tensor in (x, offsets, weight)]
    oracle = torchvision.ops.deform_conv2d(*inputs, None, *steps)
    assert_same_with_gradients(deform_conv2d(*inputs, *steps, groups), oracle, inputs)


def test_modulated_conv_equals_torchvision():
    conv = ModulatedDeformableConv(8, stride=2)
    shapes = ((2, 8, 10, 6), (2, 18, 5, 3), (2, 9, 5, 3))
    x, offsets, mask = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    weight = conv.mix.weight.reshape(8, 8, 3, 3)
    oracle = conv.norm(torchvision.ops.deform_conv2d(x, offsets, weight, None, 2, 1, mask=mask))
    assert_same_with_gradients(conv(*inputs), oracle, inputs)


@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from(["spatial", "global"]))
def test_tokens_pool_with_those_at_their_place_in_other_patches(height, width, pooling):
    x, distances = torch.randn(2, 3, height, width), 2 if pooling == "spatial" else 99
    pooled = pool_tokens(x, pooling)
    for y, column in np.ndindex(height, width):
        rows = [i for i in range(y % 2, height, 2) if abs(i - y) <= distances]
        columns = [i for i in range(column % 2, width, 2) if abs(i - column) <= distances]
        torch.testing.assert_close(pooled[..., y, column], x[:, :, rows][..., columns].mean((2, 3)))


def test_focal_iou_by_hand():
    target = torch.tensor([[0.0, 0, 10, 10]] * 4)
    rows = [[0.0, 0, 5, 5], [0, 0, 8, 8], [20, 20, 30, 30], [0, 0, 10, 10]]
    boxes = torch.tensor(rows, requires_grad=True)
    losses = FocalIoULoss(reduction="none")(boxes, target)
    assert losses.tolist() == pytest.approx([0.5 * 0.75, 0.8 * 0.36, 0, 0])
    losses.sum().backward()
    assert boxes.grad.isfinite().all()
    assert boxes.grad[0, 2] == pytest.approx(-0.5 * 5 / 100)  # below IoU 1/3 it still grows


def with_addition(model, addition):
    is_rtad, model = model.backbone.type == "LSKNet", dict(model)
    widths, neck = model["neck"].in_channels, model["neck"]
    stages = ("norm2", "norm3", "norm4") if is_rtad else ("stage2", "stage3", "stage4")
    return {
        "after": dict(
            neck=[dict(type="MobileViTPooling", in_channels=widths, pooling="global"), neck]
        ),
        "interleaved": dict(
            backbone=dict(
                type="InterleavedMobileViT",
                backbone=model["backbone"],
                after=dict(zip(stages, widths, strict=True)),
            )
        ),
        "dynamic": dict(
            neck=[neck, dict(type="DynamicHead", channels=neck.out_channels, num_blocks=1)]
        ),
        "focal": dict(bbox_head={**model["bbox_head"], "loss_bbox": dict(type="FocalIoULoss")}),
    }[addition]


@pytest.mark.parametrize("name", [TINY, "yolox-s"])
@pytest.mark.parametrize("addition", ["after", "interleaved", "dynamic", "focal"])
def test_each_addition_alone_trains_every_parameter(name, addition):
    detector = build(
        name, type="PrunableDetector", **with_addition(model_config(name), addition)
    ).train()
    detector.init_weights()
    with torch.autocast("cpu", enabled=addition == "dynamic" and name == TINY):
        losses = detector.loss(torch.randn(2, 3, 96, 64), random_ground_truth(2, 4, 64))
    sum(losses.values()).backward()
    assert losses["loss_bbox"] > 0
    assert all(parameter.grad.isfinite().all() for parameter in detector.parameters())


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_corruptions_are_seeded_and_spare_the_padding(kind):
    clean = np.random.randint(256, size=(96, 128, 3), dtype="u1")
    first, again, other = (clean.copy() for _ in range(3))
    for canvas, seed in ((first, 1), (again, 1), (other, 2)):
        corrupt_in_place(canvas, (128, 80), kind, seed)
    assert (first == again).all() and (first != other).any() and (first[80:] == clean[80:]).all()
    image = first[:80].astype(float)
    assert {
        "night": image.mean() < clean.mean() / 3,
        "infrared": not image.std(axis=2).any(),
        "rain": image.min() >= 25,
        "blur": image.std() < clean.std(),
    }[kind]


def test_eval_reports_repeatable_ap_under_each_corruption(exported, drawn):
    first, second = (evaluate(exported, data=drawn, corrupted=True).figures for _ in range(2))
    assert first == second and first["corrupted"].keys() == CORRUPTIONS.keys()
    assert first["corrupted"]["night"]["ap"] < first["ap"]


def test_training_mixes_corruptions_in():
    from mmrtad.datasets.cached_dataset import Tile

    pixels = torch.full((200, 32, 32, 3), 200, dtype=torch.uint8)
    pixels[..., ::2, :] = 40
    clean, tile = pixels.clone(), Tile((32, 32), np.zeros((0, 4)), np.zeros(0, int))
    MODELS.build(dict(type="BatchAugmenter", corrupt_prob=0.5)).augment(pixels, [tile] * 200)
    assert 60 < (pixels != clean).flatten(1).any(dim=1).sum() < 125
