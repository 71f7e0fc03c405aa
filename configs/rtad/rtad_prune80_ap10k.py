# Prunes the trained model to 80% of its MACs.
_base_ = "rtad_prune90_ap10k.py"

custom_hooks = [dict(_base_.custom_hooks[0], keep=0.8)]
