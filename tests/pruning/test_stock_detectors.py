import re
from copy import deepcopy

import pytest
import torch
from helpers import lively, make_runner, random_ground_truth, weights
from mmdet.apis import inference_detector, init_detector
from mmdet.registry import MODELS
from mmengine.analysis import FlopAnalyzer
from mmengine.runner.checkpoint import load_state_dict
from stock_detectors import random_masks, stock_config, stock_detector, stock_run
from torch import nn

from mmrtad.errors import InputError
from mmrtad.pruning.detectors import out_of_reach, raw_outputs, rehearse, trace_detector
from mmrtad.pruning.importance import FisherScores
from mmrtad.pruning.loading import mark_as_pruned
from mmrtad.pruning.surgery import Masking, cut

PRUNE = dict(type="GroupFisherPruningHook", keep=0.7, interval=1, max_cut=0.1, size=64)
EMA = dict(type="EMAHook", ema_type="ExpMomentumEMA", update_buffers=True, priority=49)
TRAINED = ["rtmdet", "yolox", "retinanet", "fcos", "atss", "faster-rcnn", "detr", "swin"]


def samples_for(images):
    samples = random_ground_truth(len(images), 3, 64).to_samples(images)
    for sample in samples:
        sample.set_metainfo(dict(scale_factor=(1.0, 1.0), ori_shape=(64, 64)))
    return samples


class StockForward(nn.Module):
    """As mmdet's `get_flops.py` runs a detector."""

    def __init__(self, detector):
        super().__init__()
        self.detector = detector.eval()

    def forward(self, images):
        return self.detector(images, self.samples)


def counted_macs(detector):
    forward, images = StockForward(detector), torch.randn(1, 3, 64, 64)
    forward.samples = samples_for(images)
    return FlopAnalyzer(forward, images).unsupported_ops_warnings(False).total()


@pytest.mark.parametrize("name", TRAINED)
def test_stock_config_prunes_fine_tunes_and_reloads(drawn, tmp_path, capsys, name):
    cfg = stock_run(name, drawn, tmp_path / "prune")
    cfg.custom_hooks.append(PRUNE)
    pruned = make_runner(cfg).train()
    log = capsys.readouterr().out
    logged_full = float(re.search(r"in ([\d.]+) GMACs", log)[1]) * 1e9
    logged_left = float(re.findall(r"([\d.]+)% of the MACs left", log)[-1]) / 100
    assert 0.69 <= logged_left <= 0.7
    assert counted_macs(stock_detector(name)) == pytest.approx(logged_full, rel=0.01)
    assert counted_macs(pruned) == pytest.approx(logged_left * logged_full, rel=0.01)

    cfg = stock_run(name, drawn, tmp_path / "tune", steps=2)
    cfg.load_from, cfg.custom_hooks = str(tmp_path / "prune/epoch_1.pth"), [EMA]
    runner = make_runner(cfg)
    runner.train()
    before, after = weights(cfg.load_from), weights(tmp_path / "tune/epoch_1.pth")
    assert {k: t.shape for k, t in after.items()} == {k: t.shape for k, t in before.items()}
    convs = [key for key, tensor in before.items() if tensor.ndim == 4]
    assert 0 < max((after[key] - before[key]).abs().max() for key in convs) < 0.01

    reloaded = init_detector(stock_config(name), str(tmp_path / "tune/epoch_1.pth"), device="cpu")
    (average,) = (hook.ema_model.module for hook in runner.hooks if hasattr(hook, "ema_model"))
    images = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(raw_outputs(reloaded, images), raw_outputs(average.eval(), images))
    reloaded.cfg.test_dataloader.dataset.pipeline[1].scale = (64, 64)
    assert "pred_instances" in inference_detector(reloaded, str(drawn / "val/0000.jpg"))


@pytest.mark.parametrize(
    ("name", "narrowed"),
    [
        ("retinanet", "bbox_head.cls_convs.1.conv"),
        ("fcos", "bbox_head.reg_convs.1.gn"),
        ("atss", "bbox_head.cls_convs.0.gn"),
        ("faster-rcnn", "neck.fpn_convs.0.conv"),
        ("faster-rcnn", "roi_head.bbox_head.shared_fcs.1"),
        ("mask-rcnn", "neck.fpn_convs.0.conv"),
        ("detr", "encoder.layers.0.ffn.layers.0.0"),
        ("swin", "backbone.stages.1.blocks.0.ffn.layers.0.0"),
    ],
)
@torch.no_grad()
def test_cut_detector_computes_what_the_masked_one_did(name, narrowed):
    detector, images = (
        lively(stock_detector(name)).double().eval(),
        torch.randn(1, 3, 64, 64).double(),
    )
    graph, width = trace_detector(detector, 64), len(detector.get_submodule(narrowed).weight)
    whole, masks = raw_outputs(detector, images), random_masks(graph)
    Masking(graph, masks, images.device)
    masked = raw_outputs(detector, images)
    cut(detector, graph, masks)
    torch.testing.assert_close(raw_outputs(detector, images), masked, rtol=1e-6, atol=1e-6)
    assert len(detector.get_submodule(narrowed).weight) < width
    with pytest.raises(AssertionError):
        torch.testing.assert_close(whole, masked, rtol=1e-4, atol=1e-4)


def test_second_stage_scores_are_those_of_one_mask_for_each_image():
    detector, images = stock_detector("faster-rcnn").train(), torch.randn(2, 3, 64, 64)
    graph, samples = trace_detector(detector, 64), samples_for(images)

    def backward():
        torch.manual_seed(1)
        detector.parse_losses(detector.loss(images, deepcopy(samples)))[0].backward()

    scores = FisherScores(graph, images.device)
    backward()
    scores.finish_step()
    scores.detach()

    groups = {group.name: group for group in graph.groups}
    maps, hidden = groups["neck.fpn_convs.0.conv"], groups["roi_head.bbox_head.shared_fcs.0"]
    masks = {group: torch.ones(2, group.width, requires_grad=True) for group in (maps, hidden)}
    owners, head = [], detector.roi_head
    detector.neck.register_forward_hook(
        lambda _, args, levels: tuple(level * masks[maps][..., None, None] for level in levels)
    )
    head.bbox_roi_extractor.register_forward_pre_hook(lambda _, a: owners.append(a[1][:, 0].long()))
    head.bbox_head.shared_fcs[1].register_forward_pre_hook(
        lambda _, args: args[0] * masks[hidden][owners[0]]
    )
    backward()
    for group, mask in masks.items():
        expected = mask.grad.square().sum(dim=0)
        assert (scores.totals[group] - expected).norm() < 1e-3 * expected.norm()


def test_what_is_out_of_reach_is_named():
    assert out_of_reach(trace_detector(stock_detector("fcos"), 64)) == "none"
    named = out_of_reach(trace_detector(stock_detector("swin"), 64))
    assert "held by `flatten` (backbone.patch_embed.projection)" in named


def test_layer_that_only_the_loss_calls_keeps_the_heads_inputs_whole():
    detector = stock_detector("retinanet")
    detector.bbox_head.auxiliary = nn.Conv2d(64, 1, 1)
    graph = trace_detector(detector, 64)
    assert {group.name.split(".")[0] for group in graph.groups} == {"backbone", "neck"}
    assert "neck.fpn_convs.0.conv" not in {group.name for group in graph.groups}
    assert "the untraced bbox_head.auxiliary" in out_of_reach(graph)


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda _, args, y: y + 1 / (y.shape[1] // 64), r"fails \(ZeroDivisionError"),
        (lambda _, args, y: y * y.shape[1] ** 8 / 64**8, "changes its outputs"),
    ],
)
def test_width_that_is_hidden_in_code_is_refused_in_one_sentence(hook, message):
    detector = stock_detector("retinanet")
    detector.bbox_head.reg_convs[1].register_forward_hook(hook)
    with pytest.raises(
        InputError, match=f"^This RetinaNet cannot be pruned: a trial cut {message}"
    ):
        rehearse(detector, 64)


def test_pruned_weights_for_other_classes_load_all_but_the_predictor():
    pruned = stock_detector("retinanet")
    graph = trace_detector(pruned, 64)
    mark_as_pruned(pruned)
    cut(pruned, graph, random_masks(graph))
    cfg = stock_config("retinanet").model
    cfg.bbox_head.num_classes = 5
    other = MODELS.build(cfg)
    load_state_dict(other, pruned.state_dict())
    assert torch.equal(other.bbox_head.retina_reg.weight, pruned.bbox_head.retina_reg.weight)
    logits, _ = other(torch.randn(1, 3, 64, 64))
    assert logits[0].shape[1] == 5 * 9
