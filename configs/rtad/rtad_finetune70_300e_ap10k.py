# Repeats the training schedule on the model pruned to 70%, whose file gives the widths.
_base_ = "rtad_300e_ap10k.py"

load_from = "work_dirs/rtad_prune70_ap10k/model.pth"
