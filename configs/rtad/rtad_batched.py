# The paper's network and schedule with batched augmentation, for data with any classes.
# This is `mmrtad fit --model rtad`.
_base_ = ["../_base_/rtad_network.py", "../_base_/rtad_batched_augmentation.py"]

model = dict(data_preprocessor=dict(type="BatchAugmenter"))
fit_cfg = dict(keep=0.9)
