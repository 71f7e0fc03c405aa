# YOLOX-s with the three additions of Bao et al. (2024). Each works without the others.
# This is `mmrtad fit --model wildlife-yolox`.
_base_ = "yolox_s_batched.py"

model = dict(
    neck=[
        dict(type="MobileViTPooling", in_channels=[128, 256, 512]),
        _base_.model.neck,
        dict(type="DynamicHead", channels=128, num_blocks=2),
    ],
    bbox_head=dict(loss_bbox=dict(type="FocalIoULoss", gamma=0.5, loss_weight=5.0)),
)

published = dict(checkpoint=None)
