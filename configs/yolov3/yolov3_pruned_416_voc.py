# The same without the 13 x 13 level, from the full model's weights. `load_from=None` is the
# paper's run from scratch.
_base_ = "yolov3_416_voc.py"

load_from = "work_dirs/yolov3_416_voc/model.pth"
model = _base_.two_levels

published = dict(checkpoint=None)
