# An ImageNet MobileNetV4 with a separable neck and head, under RTAD's recipe.
# This is `mmrtad fit --model rtad-fast`, the default.
_base_ = "../rtad/rtad_batched.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        architecture="mobilenetv4_conv_small",
        init_cfg=dict(
            type="Pretrained",
            checkpoint="timm/mobilenetv4_conv_small.e2400_r224_in1k",  # Apache-2.0; or a folder
            frozen=("conv_stem", "bn1", "blocks.0"),  # a fifth of a training step's time
        ),
    ),
    neck=dict(_delete_=True, type="LeanPAN", in_channels=[64, 96, 960], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, separable=True),
)
# At the full rate, the first steps undo the pretraining.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.125))))

fit_cfg = dict(
    context_lr_mult=2.2, keep=0.7, pruning=dict(normalise="macs", interval=4), bytes_per_pixel=1000
)
