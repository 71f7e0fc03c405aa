# From scratch, like the other baselines; `fit --weights torchvision://resnet101` is ImageNet's.
_base_ = "baseline.py"

model = dict(
    backbone=dict(type="ResNet", depth=101, norm_eval=False),
    neck=dict(
        type="FPN",
        in_channels=[256, 512, 1024, 2048],
        out_channels=256,
        start_level=1,
        add_extra_convs="on_output",
        num_outs=5,
    ),
    bbox_head=dict(in_channels=256, feat_channels=256),
    train_cfg=dict(allowed_border=-1, pos_weight=-1, debug=False),
    test_cfg=dict(nms=dict(iou_threshold=0.6)),
)
# Their necks have no norm, and are wide.
optim_wrapper = dict(optimizer=dict(lr=0.0005), clip_grad=dict(max_norm=35))

fit_cfg = dict(bytes_per_pixel=6500)
