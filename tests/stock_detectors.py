"""mmdet's own configs, narrowed so that they run in a moment."""

import torch
from helpers import MMDET
from mmdet.registry import MODELS
from mmengine import Config

CLASSES = ("striped", "spotted", "plain")
_RESNET = dict(depth=18, base_channels=16, init_cfg=None)
_FPN = dict(in_channels=[16, 32, 64, 128], out_channels=64)
_HEAD = dict(num_classes=3, in_channels=64, feat_channels=64)
_DENSE = dict(backbone=_RESNET, neck=_FPN, bbox_head=_HEAD | dict(stacked_convs=2))
_CSP = dict(
    backbone=dict(widen_factor=0.25, init_cfg=None),
    neck=dict(in_channels=[64, 128, 256], out_channels=64),
    bbox_head=_HEAD,
)
_ROI_HEAD = dict(
    bbox_roi_extractor=dict(out_channels=64),
    bbox_head=dict(num_classes=3, in_channels=64, fc_out_channels=64),
)
_TWO_STAGE = dict(
    backbone=_RESNET,
    neck=_FPN,
    rpn_head=dict(in_channels=64, feat_channels=64),
    roi_head=_ROI_HEAD,
    train_cfg=dict(rcnn=dict(sampler=dict(num=32))),
    test_cfg=dict(rpn=dict(max_per_img=20)),
)
_MASKS = dict(
    mask_roi_extractor=dict(out_channels=64),
    mask_head=dict(num_classes=3, num_convs=1, in_channels=64, conv_out_channels=64),
)
_SWIN = dict(embed_dims=16, depths=[1] * 4, num_heads=[1] * 4, init_cfg=None)
_LAYER = dict(num_layers=1, layer_cfg=dict(ffn_cfg=dict(feedforward_channels=512)))
_CONFIGS = {
    "rtmdet": ("rtmdet/rtmdet_s_8xb32-300e_coco.py", _CSP),
    "yolox": ("yolox/yolox_s_8xb8-300e_coco.py", _CSP),
    "retinanet": ("retinanet/retinanet_r50_fpn_1x_coco.py", _DENSE),
    "fcos": ("fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", _DENSE),
    "atss": ("atss/atss_r50_fpn_1x_coco.py", _DENSE),
    "faster-rcnn": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", _TWO_STAGE),
    "mask-rcnn": (
        "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
        _TWO_STAGE | dict(roi_head=_ROI_HEAD | _MASKS),
    ),
    "swin": (
        "swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py",
        _DENSE | dict(backbone=_SWIN, neck=_FPN | dict(in_channels=[32, 64, 128])),
    ),
    "detr": (
        "detr/detr_r50_8xb2-150e_coco.py",
        dict(
            num_queries=5,
            backbone=_RESNET | dict(base_channels=32),
            neck=dict(in_channels=[256]),
            encoder=_LAYER,
            decoder=_LAYER,
            bbox_head=dict(num_classes=3),
            test_cfg=dict(max_per_img=5),
        ),
    ),
}


def stock_config(name):
    path, narrowed = _CONFIGS[name]
    cfg = Config.fromfile(MMDET / "configs" / path)
    cfg.merge_from_dict(dict(model=narrowed))
    cfg.model.data_preprocessor.pop("batch_augments", None)
    return cfg


def stock_detector(name):
    return MODELS.build(stock_config(name).model)


def stock_run(name, data, work_dir, steps=4):
    """With mmdet's own data set, loop, optimiser and checkpoint hook."""
    cfg = stock_config(name)
    pipeline = [
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations"),
        dict(type="Resize", scale=(64, 64)),
        dict(type="PackDetInputs"),
    ]
    dataset = dict(
        type="CocoDataset",
        data_root=str(data),
        ann_file="train.json",
        data_prefix=dict(img="train"),
        metainfo=dict(classes=CLASSES),
        indices=2 * steps,
        pipeline=pipeline,
    )
    cfg.train_dataloader = dict(batch_size=2, sampler=dict(type="DefaultSampler"), dataset=dataset)
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    cfg.train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=1)
    cfg.optim_wrapper.optimizer.lr, cfg.param_scheduler = 1e-4, None
    cfg.custom_hooks = [hook for hook in cfg.get("custom_hooks", ()) if hook.type == "EMAHook"]
    cfg.work_dir, cfg.log_level, cfg.randomness = str(work_dir), "INFO", dict(seed=0)
    return cfg


def random_masks(graph):
    masks = {}
    for group in graph.groups:
        units = torch.rand(group.width // group.unit) < 0.6
        units[:2], units[-1] = True, False
        masks[group] = units.repeat_interleave(group.unit)
    return masks
