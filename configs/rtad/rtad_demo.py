# A narrow, shallow RTAD for the small generated pictures of `mmrtad demo`.
_base_ = "rtad_batched.py"

model = dict(
    data_preprocessor=dict(mosaic_scale=(0.7, 1.3), jitter_scale=(0.7, 1.3), mixup_prob=0.1),
    backbone=dict(widths=(16, 32, 48, 64), depths=(1, 1, 1, 1), mlp_ratios=(2, 2, 2, 2)),
    neck=dict(in_channels=[32, 48, 64], out_channels=32),
    bbox_head=dict(in_channels=32, feat_channels=32),
)
optim_wrapper = dict(optimizer=dict(lr=0.008))
fit_cfg = dict(short_run=None, max_ap_loss=None)
