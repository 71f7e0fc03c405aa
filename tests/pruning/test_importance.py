import pytest
import torch
from helpers import build, lively, random_ground_truth

from mmrtad.pruning.hook import trace_detector
from mmrtad.pruning.importance import FisherScores


def backward(detector, images, ground_truth, bf16):
    torch.manual_seed(1)
    with torch.autocast("cpu", enabled=bf16):
        loss = sum(detector.loss(images, ground_truth).values())
    loss.backward()


@pytest.mark.parametrize(("bf16", "frozen"), [(False, 0), (True, 0), (False, 2)])
def test_score_is_the_squared_per_sample_gradient_of_explicit_masks(bf16, frozen):
    detector = lively(build())
    detector.backbone.frozen_stages = frozen
    detector.train().bbox_head.init_weights()
    graph = trace_detector(detector, 64)
    images, ground_truth = torch.randn(3, 3, 64, 64), random_ground_truth(3, 3, 64)
    scores = FisherScores(graph, images.device)
    backward(detector, images, ground_truth, bf16)
    scores.finish_step(loss_scale=4)
    scores.detach()

    masks = {group: torch.ones(3, group.width, 1, 1, requires_grad=True) for group in graph.groups}
    for layer in graph.layers:
        if layer.mixes_channels and layer.inputs[0] in masks:
            mask = masks[layer.inputs[0]]
            layer.module.register_forward_pre_hook(lambda _, args, mask=mask: args[0] * mask)
    backward(detector, images, ground_truth, bf16)
    for group, mask in masks.items():
        expected = (mask.grad / 4).flatten(1).square().sum(dim=0)
        assert expected.any()
        assert (scores.totals[group] - expected).norm() < (0.1 if bf16 else 1e-3) * expected.norm()
