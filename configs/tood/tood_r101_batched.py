# TOOD with ResNet-101, under RTAD's recipe. This is `mmrtad fit --model tood-r101`.
_base_ = "../_base_/resnet101_fpn.py"

model = dict(
    bbox_head=dict(
        type="TOODHead",
        stacked_convs=6,
        anchor_type="anchor_free",
        anchor_generator=dict(
            type="AnchorGenerator",
            ratios=[1.0],
            octave_base_scale=8,
            scales_per_octave=1,
            strides=[8, 16, 32, 64, 128],
        ),
        loss_cls=dict(type="QualityFocalLoss", use_sigmoid=True, activated=True, beta=2.0),
        loss_bbox=dict(type="GIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(
        initial_epoch=4,
        initial_assigner=dict(type="ATSSAssigner", topk=9),
        assigner=dict(type="TaskAlignedAssigner", topk=13),
        alpha=1,
        beta=6,
    ),
)

published = dict(  # for `--weights coco`
    checkpoint="https://download.openmmlab.com/mmdetection/"
    "v2.0/tood/tood_r101_fpn_mstrain_2x_coco/"
    "tood_r101_fpn_mstrain_2x_coco_20211210_144232-a18f53c8.pth",
)
