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
