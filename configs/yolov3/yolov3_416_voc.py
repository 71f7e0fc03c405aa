# The level-pruning paper's setting: trainval of VOC 2007 and 2012, VOC 2007's test, 416 px.
# Its figure is `ap50_voc`. It gives no schedule, so this is RTAD's.
_base_ = "yolov3_batched.py"

data_root = "data/VOCdevkit"
size = 416

train_cfg = dict(max_epochs=100)
train_dataloader = dict(dataset=dict(data_root=data_root, split="train+val", size=size))
pipeline = _base_.val_dataloader.dataset.pipeline
pipeline[1].size = size
val_dataloader = dict(dataset=dict(data_root=data_root, split="test", pipeline=pipeline))
test_dataloader = val_dataloader
