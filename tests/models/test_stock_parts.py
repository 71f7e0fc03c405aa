"""Our parts in mmdet's models and theirs in ours, with stock mmdet as the oracle."""

import pytest
import torch
from helpers import build, lively, make_runner, random_ground_truth
from mmdet.registry import MODELS
from stock_detectors import stock_config, stock_detector, stock_run
from torch import nn

from mmrtad.errors import InputError
from mmrtad.models.box_batch import IGNORED
from mmrtad.models.dense_heads.decoding import decode
from mmrtad.models.dense_heads.rtmdet_weights import from_rtmdet_keys

OUR_HEAD = {"model.bbox_head.type": "SharedHead"}
OUR_ASSIGNER = {"model.train_cfg.assigner.type": "BatchedSoftLabelAssigner"}


def rtmdet(changes):
    cfg = stock_config("rtmdet")
    cfg.merge_from_dict(changes)
    return MODELS.build(cfg.model)


@torch.no_grad()
def pair(ours, both=None):
    """A stock RTMDet whose every layer shows in its outputs, and ours with its weights."""
    stock, own = lively(rtmdet(both or {})), rtmdet({**(both or {}), **ours})
    for predictor in stock.bbox_head.rtm_reg:
        predictor.bias.fill_(1.5)
    for layer in stock.modules():
        if isinstance(layer, nn.SyncBatchNorm | nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.uniform_(0.5, 1.5)
    stock.train()(torch.randn(4, 3, 128, 128))
    convert = from_rtmdet_keys if "model.bbox_head.type" in ours else dict
    own.load_state_dict(convert(stock.state_dict()))
    return stock.eval(), own.eval()


@pytest.mark.parametrize(
    ("ours", "loss"),
    [
        (OUR_HEAD, "GIoULoss"),
        (OUR_HEAD, "CIoULoss"),
        (OUR_ASSIGNER, "GIoULoss"),
        (OUR_HEAD | OUR_ASSIGNER, "CIoULoss"),
    ],
)
@pytest.mark.parametrize("per_image", [0, 4])
def test_swapped_part_gives_stock_rtmdets_losses_and_gradients(ours, loss, per_image):
    images, results = torch.randn(2, 3, 96, 96), []
    samples = random_ground_truth(2, per_image, 96).to_samples(images)
    for detector in pair(ours, {"model.bbox_head.loss_bbox.type": loss}):
        total, parts = detector.parse_losses(detector.loss(images, samples))
        results.append((dict(parts), torch.autograd.grad(total, detector.neck.parameters())))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
    assert (results[0][0]["loss_bbox"] > 0) == bool(per_image)


@pytest.mark.parametrize("ours", [OUR_HEAD, OUR_ASSIGNER])
def test_swapped_part_does_not_take_an_ignored_region_for_background(ours):
    ground_truth, images = random_ground_truth(1, 1, 64), torch.randn(1, 3, 64, 64)
    ground_truth.boxes[0], ground_truth.labels[0] = torch.tensor([-1, -1, 65, 65]), IGNORED
    detector = rtmdet(ours).eval()
    assert detector.parse_losses(detector.loss(images, ground_truth.to_samples(images)))[0] == 0


@pytest.mark.parametrize("exp_on_reg", [False, True])
@torch.no_grad()
def test_rtmdets_weights_give_stock_mmdets_boxes(exp_on_reg):
    stock, own = pair(OUR_HEAD, {"model.bbox_head.exp_on_reg": exp_on_reg})
    images = torch.randn(1, 3, 96, 128)
    samples = random_ground_truth(1, 0, 96).to_samples(images)
    expected, found = (
        detector.bbox_head.predict(detector.extract_feat(images), samples, rescale=False)[0][:20]
        for detector in (stock, own)
    )
    assert len(found) == 20 and torch.equal(found.labels, expected.labels)
    torch.testing.assert_close(found.bboxes, expected.bboxes, atol=1e-4, rtol=0)
    torch.testing.assert_close(found.scores, expected.scores, atol=1e-6, rtol=0)


@pytest.mark.parametrize("exp_on_reg", [False, True])
@torch.no_grad()
def test_rtmdet_s_weights_load_into_the_shipped_config(exp_on_reg):
    stock, own = build("rtmdet-s").eval(), build("rtmdet_s_batched.py").eval()
    stock.bbox_head.exp_on_reg = own.bbox_head.exp_on_reg = exp_on_reg
    own.load_state_dict(from_rtmdet_keys(stock.state_dict()))
    images = torch.randn(1, 3, 64, 64)
    outputs = (decode(detector.bbox_head, detector(images)) for detector in (own, stock))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)


def test_head_without_shared_convs_is_refused_as_a_config_and_as_weights():
    unshared = {"model.bbox_head.share_conv": False}
    with pytest.raises(InputError, match="cannot take share_conv=False"):
        rtmdet(unshared | OUR_HEAD)
    with pytest.raises(InputError, match="differs between the levels"):
        from_rtmdet_keys(rtmdet(unshared).state_dict())


@pytest.mark.parametrize("norm_eval", [False, True])
def test_lsknet_trains_and_predicts_in_faster_rcnn(drawn, tmp_path, norm_eval):
    cfg = stock_run("faster-rcnn", drawn, tmp_path, steps=1)
    sizes = dict(widths=(16, 32, 64, 128), depths=(1,) * 4, mlp_ratios=(2,) * 4)
    cfg.model.backbone = dict(type="LSKNet", out_indices=(0, 1, 2, 3), norm_eval=norm_eval, **sizes)
    detector = make_runner(cfg).train().eval()
    norm = detector.backbone.block1[0].norm1
    assert bool(norm.running_mean.any()) != norm_eval and norm.bias.any()
    images = torch.randn(1, 3, 64, 64)
    samples = random_ground_truth(1, 0, 64).to_samples(images)
    assert len(detector.predict(images, samples, rescale=False)[0].pred_instances)


def test_timm_backbone_takes_norm_eval():
    cfg = dict(type="TimmBackbone", architecture="mobilenetv4_conv_small_050", norm_eval=True)
    network = MODELS.build(cfg).train().network
    assert network.conv_stem.training and not network.bn1.training


@torch.no_grad()
def test_yolox_keeps_one_class_for_each_prior():
    detector = stock_detector("yolox").eval()
    _, scores = decode(detector.bbox_head, detector(torch.randn(1, 3, 64, 64)))
    assert ((scores > 0).sum(dim=-1) == 1).all()
