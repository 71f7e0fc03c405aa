# The same without the 13 x 13 level, from the full model's weights. `load_from=None` is the
# paper's run from scratch.
_base_ = "yolov3_416_voc.py"

load_from = "work_dirs/yolov3_416_voc/model.pth"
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
