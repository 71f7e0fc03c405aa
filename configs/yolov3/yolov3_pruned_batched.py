# YOLOv3 without its coarsest level. This is `mmrtad fit --model yolov3-pruned`.
# Given the full model's file as `--init` or `load_from`, it starts from the layers that survive.
_base_ = "yolov3_batched.py"

model = dict(
    backbone=dict(out_indices=(3, 4)),
    neck=dict(num_scales=2, in_channels=[512, 256], out_channels=[256, 128]),
    bbox_head=dict(
        in_channels=[256, 128],
        out_channels=[512, 256],
        featmap_strides=[16, 8],
        anchor_generator=dict(
            base_sizes=_base_.model.bbox_head.anchor_generator.base_sizes[1:], strides=[16, 8]
        ),
    ),
)
