# The ready-made model `trap`, which tools/build_trap.py trains. It has to carry to other places,
# so it sees more colours, lone pictures and false triggers than `fit` shows by default.
_base_ = "rtad_fast.py"

input_size = 320
train_cfg = dict(max_epochs=20)
train_dataloader = dict(batch_size=16)
model = dict(
    context=dict(type="ContextFusion"),
    data_preprocessor=dict(hue=25, saturation=0.6, corrupt_prob=0.1),
    backbone=dict(norm_eval=False),
    # The smaller neck, for its two files to stay under 6 MB.
    neck=dict(_delete_=True, type="LeanPAN", in_channels=[64, 96, 960], out_channels=64),
    bbox_head=dict(exp_on_reg=False),
    test_cfg=dict(box_voting=False),
)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=0.0064),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.125))),
)
default_hooks = dict(context=dict(lone_prob=0.25, disturb_prob=0.3))
fit_cfg = dict(keep=1.0)
