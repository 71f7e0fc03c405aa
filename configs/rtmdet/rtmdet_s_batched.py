# RTMDet-s from scratch, under RTAD's recipe. `SharedHead` at this width is its head.
# This is `mmrtad fit --model rtmdet-s`.
_base_ = "../rtad/rtad_batched.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="CSPNeXt",
        deepen_factor=0.33,
        widen_factor=0.5,
        norm_cfg=dict(type="BN"),
        act_cfg=dict(type="SiLU", inplace=True),
    ),
    neck=dict(
        _delete_=True,
        type="CSPNeXtPAFPN",
        in_channels=[128, 256, 512],
        out_channels=128,
        num_csp_blocks=1,
        norm_cfg=dict(type="BN"),
        act_cfg=dict(type="SiLU", inplace=True),
    ),
    bbox_head=dict(feat_channels=128),
)

fit_cfg = dict(keep=1.0)

# For `--weights coco`; `model` is what any of stock mmdet's checkpoints for it needs.
published = dict(
    checkpoint="https://download.openmmlab.com/mmdetection/v3.0/rtmdet/rtmdet_s_8xb32-300e_coco/"
    "rtmdet_s_8xb32-300e_coco_20220905_161602-387a891e.pth",
    model=dict(
        data_preprocessor=dict(
            mean=[103.53, 116.28, 123.675], std=[57.375, 57.12, 58.395], bgr_to_rgb=False
        )
    ),
)
