# The paper's training run, on an AP-10K download in data/ap-10k.
_base_ = ["../_base_/rtad_network.py", "../_base_/rtad_stock_augmentation.py"]

model = dict(bbox_head=dict(num_classes=50))
fit_cfg = dict(keep=0.9)
