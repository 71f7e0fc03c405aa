# An ImageNet MobileNetV4 with a separable neck and head, under RTAD's recipe with Muon.
# This is `mmrtad fit --model rtad-fast`, the default.
_base_ = "../rtad/rtad_batched.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        architecture="mobilenetv4_conv_small",
        norm_eval=True,
        init_cfg=dict(
            type="Pretrained",
            checkpoint="timm/mobilenetv4_conv_small.e2400_r224_in1k",  # Apache-2.0; or a folder
            frozen=("conv_stem", "bn1", "blocks.0"),  # a fifth of a training step's time
        ),
    ),
    neck=dict(_delete_=True, type="BottleneckPAN", in_channels=[64, 96, 960], out_channels=64),
    bbox_head=dict(in_channels=64, feat_channels=64, separable=True, exp_on_reg=True),
    test_cfg=dict(box_voting=True),
)
optim_wrapper = dict(
    optimizer=dict(type="MuonAdamW", lr=0.0085),
    # At the full rate, the first steps undo the pretraining.
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.06), predictors=dict(muon=False))),
)

fit_cfg = dict(
    keep=0.8, pruning=dict(normalise="macs", interval=4), finetuning_lr=0.3, bytes_per_pixel=1000
)
