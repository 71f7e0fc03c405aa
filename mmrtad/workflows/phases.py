"""From the options of `fit` to one full config for each phase."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from mmengine import Config
from mmengine.dist import get_world_size

from mmrtad.engine.checkpoints import input_size
from mmrtad.errors import InputError
from mmrtad.labels.record import LabelSet
from mmrtad.pruning.hook import steps_needed
from mmrtad.workflows.catalogue import DEFAULT_MODEL
from mmrtad.workflows.configs import (
    largest_batch,
    load_config,
    recipe_for,
    recipe_for_file,
    set_data,
    set_loaders,
    set_size,
)
from mmrtad.workflows.options import FitOptions

_PRUNING_CONFIG = "rtad_prune90_ap10k.py"


@dataclass
class Plan:
    options: FitOptions  # with every default filled in
    configs: dict[str, Config]  # by phase, in order


def plan_phases(options: FitOptions, labels: LabelSet, device: torch.device) -> Plan:
    cfg = _recipe(options)
    pictures = len(labels.pictures("train"))
    size = options.size or input_size(cfg) or 640
    batch = options.batch or min(cfg.train_dataloader.batch_size, largest_batch(size, device))
    epochs = options.epochs or default_epochs(pictures)
    keep = options.keep or cfg.get("retention", 1.0)
    finetune_epochs = (options.finetune_epochs or math.ceil(epochs / 3)) if keep < 1 else None

    set_data(cfg, options.data, options.species)
    set_size(cfg, size)
    cfg.model.bbox_head.num_classes = None
    cfg.randomness = {"seed": options.seed}
    cfg.default_hooks.progress = {"type": "ProgressBarHook"}
    # Adam's best rate grows about as the square root of the batch.
    total_batch = min(batch * get_world_size(), pictures)
    cfg.optim_wrapper.optimizer.lr *= math.sqrt(total_batch / cfg.auto_scale_lr.base_batch_size)
    set_loaders(cfg, batch, device)

    # A validation picture costs about a third of a training one; keep it under a tenth in all.
    val_interval = math.ceil(5 * len(labels.pictures("val")) / pictures)
    configs = {"train": _phase(cfg, options.out, "train", epochs, val_interval, options.init)}
    if finetune_epochs is not None:
        steps_per_epoch = math.ceil(pictures / total_batch)
        configs["prune"] = _pruning_phase(cfg, options.out, keep, size, steps_per_epoch)
        pruned = options.out / "prune" / "model.pth"
        configs["finetune"] = _phase(
            cfg, options.out, "finetune", finetune_epochs, val_interval, pruned
        )
    filled = replace(
        options, size=size, batch=batch, epochs=epochs, keep=keep, finetune_epochs=finetune_epochs
    )
    return Plan(filled, configs)


def default_epochs(pictures: int) -> int:
    """200 for a thousand pictures; more pictures need fewer passes, but more steps."""
    return min(300, max(20, round(200 * math.sqrt(1000 / pictures))))


def _recipe(options: FitOptions) -> Config:
    if options.model is None and options.init is not None:
        return recipe_for_file(options.init)
    cfg = load_config(options.model or DEFAULT_MODEL)
    if "bbox_head" not in cfg.get("model", {}):
        raise InputError(f"{cfg.filename} does not describe a single-stage detector.")
    return (
        cfg
        if (cfg.get("train_cfg") or {}).get("type") == "RTADTrainLoop"
        else recipe_for(cfg.model)
    )


def _phase(
    base: Config, out: Path, name: str, epochs: int, val_interval: int, start: Path | None
) -> Config:
    cfg = Config(deepcopy(base.to_dict()), filename=None)
    object.__setattr__(cfg, "_filename", "config.py")  # the name under which the Runner saves it
    cfg.work_dir = str((out / name).absolute())
    cfg.train_cfg.update(max_epochs=epochs, val_interval=max(val_interval, epochs // 30))
    cfg.default_hooks.progress.title = name
    if start is not None:
        cfg.load_from = str(start.absolute())
        cfg.model.backbone.pop("init_cfg", None)  # no download of weights about to be replaced
    return cfg


def _pruning_phase(base: Config, out: Path, keep: float, size: int, steps_per_epoch: int) -> Config:
    pruning = load_config(_PRUNING_CONFIG)
    (hook,) = pruning.custom_hooks
    epochs = math.ceil(steps_needed(keep, hook.interval, hook.max_cut) / steps_per_epoch)
    cfg = _phase(base, out, "prune", epochs, epochs, out / "train" / "model.pth")
    cfg.custom_hooks = [*cfg.get("custom_hooks", ()), {**hook, "keep": keep, "size": size}]
    cfg.param_scheduler = pruning.param_scheduler
    cfg.default_hooks.switch.final_share = pruning.default_hooks.switch.final_share
    return cfg
