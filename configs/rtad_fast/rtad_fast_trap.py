# The ready-made model `trap`, which tools/build_trap.py trains. It has to carry to other places,
# so it sees more sizes, colours, lone pictures and false triggers than `fit` shows by default.
_base_ = "rtad_fast.py"

input_size = 320
train_cfg = dict(max_epochs=20)
train_dataloader = dict(batch_size=16)
model = dict(
    context=dict(type="ContextFusion"),
    data_preprocessor=dict(
        mosaic_scale=(0.4, 2.0), jitter_scale=(0.5, 1.8), hue=25, saturation=0.6, corrupt_prob=0.1
    ),
)
default_hooks = dict(context=dict(lone_prob=0.25, disturb_prob=0.3))
fit_cfg = dict(keep=1.0, context_lr_mult=1.6)
