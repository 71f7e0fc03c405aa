# YOLOX-s from scratch, under RTAD's recipe. This is `mmrtad fit --model yolox-s`.
_base_ = "../_base_/baseline.py"

model = dict(
    backbone=dict(type="CSPDarknet", deepen_factor=0.33, widen_factor=0.5),
    neck=dict(type="YOLOXPAFPN", in_channels=[128, 256, 512], out_channels=128, num_csp_blocks=1),
    bbox_head=dict(type="YOLOXHead", in_channels=128, feat_channels=128),
    train_cfg=dict(assigner=dict(type="SimOTAAssigner", center_radius=2.5)),
)

# For `--weights coco`; `model` is what any of stock mmdet's checkpoints for it needs.
published = dict(
    checkpoint="https://download.openmmlab.com/mmdetection/v2.0/yolox/yolox_s_8x8_300e_coco/"
    "yolox_s_8x8_300e_coco_20211121_095711-4592a793.pth",
    model=dict(data_preprocessor=dict(mean=[0, 0, 0], std=[1, 1, 1], bgr_to_rgb=False)),
)
