"""From the options of `fit` to one full config for each phase."""

import math
import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from mmengine import Config
from mmengine.dist import get_world_size

from mmrtad.engine.checkpoints import input_size
from mmrtad.errors import InputError
from mmrtad.labels.anchors import anchors_for
from mmrtad.labels.record import LabelSet
from mmrtad.models.model_file import read_model_file, stands_alone
from mmrtad.pruning.hook import steps_needed
from mmrtad.training.configs import (
    largest_batch,
    load_config,
    recipe_for,
    recipe_for_file,
    set_data,
    set_loaders,
    set_size,
    validate_at_reduced_size,
)
from mmrtad.training.model_zoo import DEFAULT_MODEL
from mmrtad.training.options import FitOptions

_PRUNING_CONFIG = "rtad_prune90_ap10k.py"
_PRETRAINING_SIZE = 256  # the teacher's time grows faster than the pixels
_PRETRAINED_LR_MULT = 0.25  # at the full rate, the first steps undo the pretraining

TimeFraction = Callable[[Mapping, int], float]
"""From a network's config and an image size, the fraction of the convs' time to keep."""


@dataclass
class Plan:
    options: FitOptions  # with every default filled in
    configs: dict[str, Config]  # by phase, in order


def plan_phases(
    options: FitOptions,
    labels: LabelSet,
    device: torch.device,
    time_fraction: TimeFraction | None = None,
) -> Plan:
    """`time_share` is needed for `speedup`; `keep` then becomes a fraction of the convs' time."""
    if not any(labels.box_counts("train")):
        raise InputError(f"{labels.source} has no box in its train split.")
    cfg = _recipe(options)
    images = len(labels.images("train"))
    size = options.size or input_size(cfg) or 640
    batch = options.batch or min(cfg.train_dataloader.batch_size, largest_batch(cfg, size, device))
    epochs = options.epochs or default_epochs(images)
    cfg.model.bbox_head.num_classes = None
    keep = options.keep or cfg.get("retention", 1.0)
    if options.speedup is not None and time_fraction is not None:
        keep = time_fraction(cfg.model, size)
    goes_on = keep < 1 or options.pruning_steps is not None
    finetune_epochs = (options.finetune_epochs or math.ceil(epochs / 3)) if goes_on else None
    options = replace(
        options, size=size, batch=batch, epochs=epochs, keep=keep, finetune_epochs=finetune_epochs
    )

    set_data(cfg, options.data, options)
    set_size(cfg, size)
    validate_at_reduced_size(cfg)
    _set_weights(cfg, options.weights)
    if cfg.get("kmeans_anchors"):
        _set_anchors(cfg, options, labels)
    if options.corrupt:
        _require_batched(cfg, "--corrupt")
        cfg.model.data_preprocessor.corrupt_prob = options.corrupt
    cfg.randomness = {"seed": options.seed}
    cfg.default_hooks.progress = {"type": "ProgressBarHook"}
    # Adam's best rate grows about as the square root of the batch.
    total_batch = min(batch * get_world_size(), images)
    cfg.optim_wrapper.optimizer.lr *= math.sqrt(total_batch / cfg.auto_scale_lr.base_batch_size)
    set_loaders(cfg, batch, device)

    # A validation image costs about a third of a training one; keep it under a tenth in all.
    val_interval = math.ceil(5 * len(labels.images("val")) / images)
    out, start, configs = options.out, options.init, {}
    if options.pretrain_epochs:
        configs["pretrain"] = _pretraining_phase(cfg, options)
        start = out / "pretrain" / "model.pth"
        rates = cfg.optim_wrapper.setdefault("paramwise_cfg", {}).setdefault("custom_keys", {})
        rates.setdefault("backbone", {"lr_mult": _PRETRAINED_LR_MULT})
    configs["train"] = _phase(cfg, out, "train", epochs, val_interval, start)
    if options.teacher:
        _add_teacher(configs["train"], options.teacher)
    if finetune_epochs is not None:
        configs["prune"] = _pruning_phase(cfg, options, math.ceil(images / total_batch))
        pruned = out / "prune" / "model.pth"
        configs["finetune"] = _phase(cfg, out, "finetune", finetune_epochs, val_interval, pruned)
        can_teach = stands_alone(cfg.model) and cfg.model.get("neck")
        if options.teacher or (can_teach and cfg.get("distillation", {}) is not None):
            _add_teacher(configs["finetune"], options.teacher or out / "train" / "model.pth")
    return Plan(options, configs)


def default_epochs(images: int) -> int:
    """200 for a thousand images; more images need fewer passes, but more steps."""
    return min(300, max(20, round(200 * math.sqrt(1000 / images))))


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


def _set_weights(cfg: Config, weights: str | None) -> None:
    backbone = cfg.model.backbone
    if weights == "none":
        backbone.pop("init_cfg", None)
        # A lower rate for the backbone is there to spare pretrained weights.
        cfg.optim_wrapper.get("paramwise_cfg", {}).get("custom_keys", {}).pop("backbone", None)
    elif weights is not None:
        source = os.path.abspath(weights) if os.path.exists(weights) else weights
        stated = backbone.get("init_cfg") or {}
        backbone.init_cfg = {**stated, "type": "Pretrained", "checkpoint": source}


def _set_anchors(cfg: Config, options: FitOptions, labels: LabelSet) -> None:
    """Starting weights keep the anchors that they were trained with."""
    assert options.size is not None
    generator = cfg.model.bbox_head.anchor_generator
    if options.init is None:
        counts = [len(level) for level in generator.base_sizes]
        generator.base_sizes = anchors_for(labels.images("train"), options.size, counts)
    elif held := read_model_file(options.init)["architecture"]["bbox_head"].get("anchor_generator"):
        own = dict(zip(held["strides"], held.get("base_sizes", ()), strict=False))
        pairs = zip(generator.strides, generator.base_sizes, strict=True)
        generator.base_sizes = [own.get(stride, sizes) for stride, sizes in pairs]


def _require_batched(cfg: Config, feature: str) -> None:
    if cfg.train_dataloader.dataset.type != "CachedLabelDataset":
        raise InputError(f"{feature} needs a model with batched augmentation, such as rtad.")


def _add_hook(cfg: Config, hook: dict) -> None:
    cfg.custom_hooks = [*cfg.get("custom_hooks", ()), hook]


def _add_teacher(cfg: Config, teacher: Path) -> None:
    """A config's own `DistillationHook` stands."""
    if all(hook["type"] != "DistillationHook" for hook in cfg.get("custom_hooks", ())):
        weights = cfg.get("distillation") or {}
        _add_hook(cfg, {"type": "DistillationHook", "teacher": str(teacher.absolute()), **weights})


def _pretraining_phase(base: Config, options: FitOptions) -> Config:
    assert options.pretrain_epochs and options.size
    _require_batched(base, "Pretraining")
    cfg = _phase(base, options.out, "pretrain", options.pretrain_epochs, 1, options.init)
    set_size(cfg, min(options.size, _PRETRAINING_SIZE))
    source = {"weights": options.dino_weights} if options.dino_weights else {}
    cfg.custom_hooks = [{"type": "DinoPretrainingHook", **source}]
    if options.unlabelled is not None:
        folder = os.path.abspath(options.unlabelled)
        cfg.train_dataloader.dataset.update(type="PretrainingDataset", unlabelled=folder)
    cfg.model.data_preprocessor.mixup_prob = 0.0
    cfg.default_hooks.switch.final_share = 0.0
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    cfg.find_unused_parameters = True  # the head
    return cfg


def _pruning_hook(base: Config, keep: float | None) -> dict:
    return {**load_config(_PRUNING_CONFIG).custom_hooks[0], **base.get("pruning", {}), "keep": keep}


def _steps(hook: dict) -> int:
    return steps_needed(hook["keep"], hook["interval"], hook["max_cut"])


def pruning_steps(options: FitOptions, keep: float) -> int:
    return _steps(_pruning_hook(_recipe(options), keep))


def _pruning_phase(base: Config, options: FitOptions, steps_per_epoch: int) -> Config:
    pruning = load_config(_PRUNING_CONFIG)
    hook = _pruning_hook(base, options.keep) | {"size": options.size}
    if options.speedup is not None:
        hook |= {"normalise": "latency", "budget": "latency"}
    epochs = max(1, math.ceil((options.pruning_steps or _steps(hook)) / steps_per_epoch))
    cfg = _phase(base, options.out, "prune", epochs, epochs, options.out / "train" / "model.pth")
    if options.keep != 1:
        _add_hook(cfg, hook)
    cfg.param_scheduler = pruning.param_scheduler
    cfg.default_hooks.switch.final_share = pruning.default_hooks.switch.final_share
    return cfg
