# RTMDet-m from scratch, under RTAD's recipe. This is `mmrtad fit --model rtmdet-m`.
_base_ = "rtmdet_s_batched.py"

model = dict(
    backbone=dict(deepen_factor=0.67, widen_factor=0.75),
    neck=dict(in_channels=[192, 384, 768], out_channels=192, num_csp_blocks=2),
    bbox_head=dict(in_channels=192, feat_channels=192),
)

published = dict(
    checkpoint="https://download.openmmlab.com/mmdetection/v3.0/rtmdet/rtmdet_m_8xb32-300e_coco/"
    "rtmdet_m_8xb32-300e_coco_20220719_112220-229f527c.pth",
    model=dict(bbox_head=dict(exp_on_reg=True)),
)
