# YOLOv3 without its coarsest level. This is `mmrtad fit --model yolov3-pruned`.
# Given the full model's file as `--init` or `load_from`, it starts from the layers that survive.
_base_ = "yolov3_batched.py"

model = _base_.two_levels

published = dict(checkpoint=None)
