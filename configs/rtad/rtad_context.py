# RTAD with context from neighbouring frames, for fixed cameras. The same lines give it to any
# config with batched augmentation; `mmrtad fit --context` adds them by itself.
_base_ = "rtad_batched.py"

model = dict(
    context=dict(type="ContextFusion"), data_preprocessor=_base_.fit_cfg.context_augmentation
)
