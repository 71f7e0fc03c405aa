# Prunes the trained model to 90% of its MACs.
_base_ = "rtad_300e_ap10k.py"

load_from = "work_dirs/rtad_300e_ap10k/model.pth"
custom_hooks = [
    dict(type="GroupFisherPruningHook", keep=0.9, normalise="memory", interval=10, max_cut=0.02)
]

train_cfg = dict(max_epochs=2)
# The model goes on as it ended: second-stage pictures, and the last learning rate.
default_hooks = dict(_base_.default_hooks, _delete_=True)
default_hooks["switch"]["final_share"] = 1.0
del default_hooks["ema"]  # an average over changing masks is not the network that was scored
param_scheduler = [dict(type="FlatCosineLR", by_epoch=False, flat_share=1.0, peak=0.05)]
