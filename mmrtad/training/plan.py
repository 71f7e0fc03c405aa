"""From a recipe and the options of `fit` to one config for each phase.

These configs say what is done, and name none of the run's files; `placement` adds those.
"""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from mmengine import Config
from mmengine.dist import get_world_size

from mmrtad.compat.devices import free_gpu_bytes
from mmrtad.datasets.label_dataset import passes_filter
from mmrtad.engine.checkpoints import input_size
from mmrtad.errors import InputError
from mmrtad.labels.anchors import anchors_for
from mmrtad.labels.record import LabelSet
from mmrtad.models.model_file import read_model_file, stands_alone
from mmrtad.pruning.hook import steps_needed
from mmrtad.training.configs import set_size
from mmrtad.training.model_zoo import DEFAULT_MODEL
from mmrtad.training.options import FitOptions
from mmrtad.training.published import coco_checkpoint, follow_checkpoint
from mmrtad.training.short_runs import ease_recipe

_CPU_BATCH_BYTES = 5_100_000_000
_GPU_MEMORY_FRACTION = 0.9  # of what is free; the rest is for cuDNN and fragments


@dataclass(frozen=True)
class Plan:
    """A run, ready to be checked and started.

    Attributes:
        options: With every default filled in. With `speedup`, `keep` is of the convs' time.
        phases: Each one's config, by name and in order.
    """

    options: FitOptions
    labels: LabelSet
    device: torch.device
    phases: dict[str, Config]


def plan_phases(
    recipe: Config, options: FitOptions, labels: LabelSet, device: torch.device
) -> Plan:
    """Fill in the options' defaults, and derive each phase from the recipe."""
    if not any(labels.box_counts("train")):
        raise InputError(f"{labels.source} has no box in its train split.")
    options = _with_defaults(options, recipe, labels, device)
    cfg = _copy(recipe)
    cfg.randomness = {"seed": options.seed}
    _validate_at_reduced_size(cfg)
    _set_weights(cfg, options)
    _set_context(cfg, options, labels)
    if cfg.fit_cfg.short_run and not cfg.model.get("context"):  # which has a recipe of its own
        assert options.epochs is not None
        ease_recipe(cfg, options.epochs * _steps_per_epoch(cfg, options, labels))
    if cfg.fit_cfg.kmeans_anchors and not cfg.get("load_from"):
        _set_anchors(cfg, options, labels)
    if options.corrupt:
        _require_batched(cfg, "--corrupt")
        cfg.model.data_preprocessor.corrupt_prob = options.corrupt

    phases = {}
    if options.pretrain_epochs:
        phases["pretrain"] = _pretraining_phase(cfg, options)
        _start_from_model(cfg)
        by_name = cfg.optim_wrapper.setdefault("paramwise_cfg", {}).setdefault("custom_keys", {})
        by_name.setdefault("backbone", {"lr_mult": cfg.fit_cfg.pretrained_lr_mult})
    phases["train"] = _training_phase(cfg, options.epochs, labels, is_taught=bool(options.teacher))
    if options.finetune_epochs is not None:
        _start_from_model(cfg)
        phases["prune"] = _pruning_phase(cfg, options, labels)
        can_teach = stands_alone(cfg.model) and cfg.model.get("neck")
        is_taught = options.teacher or (can_teach and cfg.fit_cfg.distillation)
        phases["finetune"] = _training_phase(cfg, options.finetune_epochs, labels, bool(is_taught))
        phases["finetune"].optim_wrapper.optimizer.lr *= cfg.fit_cfg.finetuning_lr
    return Plan(options, labels, device, phases)


def default_epochs(images: int) -> int:
    """The epochs for a set: 200 for 1,000 images. More need fewer passes, but more steps."""
    return min(300, max(20, round(200 * math.sqrt(1000 / images))))


def total_batch(options: FitOptions, labels: LabelSet) -> int:
    """The images in one step, over all ranks."""
    assert options.batch is not None
    return min(options.batch * get_world_size(), len(labels.images("train")))


def pruning_steps(recipe: Config, keep: float) -> int:
    """The steps that the recipe's pruning needs to reach `keep`."""
    return steps_needed(keep, recipe.fit_cfg.pruning.interval, recipe.fit_cfg.pruning.max_cut)


def _steps_per_epoch(cfg: Config, options: FitOptions, labels: LabelSet) -> int:
    filter_cfg = cfg.train_dataloader.dataset.get("filter_cfg") or {}
    images = sum(passes_filter(image, filter_cfg) for image in labels.images("train"))
    return max(1, math.ceil(images / total_batch(options, labels)))


def _with_defaults(
    options: FitOptions, recipe: Config, labels: LabelSet, device: torch.device
) -> FitOptions:
    size, memory = input_size(recipe), _CPU_BATCH_BYTES
    assert size is not None
    if device.type == "cuda":
        memory = int(_GPU_MEMORY_FRACTION * free_gpu_bytes(device))
    largest_batch = max(2, memory // recipe.fit_cfg.bytes_per_pixel // size**2)
    images = len(labels.images("train"))
    epochs = options.epochs or recipe.train_cfg.max_epochs or default_epochs(images)
    keep = options.keep or recipe.fit_cfg.keep
    goes_on = keep < 1 or options.pruning_steps is not None
    return replace(
        options,
        size=size,
        batch=options.batch or min(recipe.train_dataloader.batch_size, largest_batch),
        epochs=epochs,
        keep=keep,
        finetune_epochs=(options.finetune_epochs or math.ceil(epochs / 3)) if goes_on else None,
    )


def _copy(cfg: Config) -> Config:
    return Config(deepcopy(cfg.to_dict()))


def _validate_at_reduced_size(cfg: Config) -> None:
    """Only validation: mmdet's inference functions look for the test pipeline's loading step."""
    loading, *rest = cfg.val_dataloader.dataset.pipeline
    if loading == {"type": "LoadImageFromFile"} and rest[0].type == "LetterboxResize":
        cfg.val_dataloader.dataset.pipeline = rest


def _start_from_model(cfg: Config) -> None:
    """Drop the config's own starting weights, so none is fetched only to be replaced."""
    cfg.load_from = None
    cfg.model.backbone.pop("init_cfg", None)


def _set_weights(cfg: Config, options: FitOptions) -> None:
    """The flags come before the config's `load_from`, and that before its backbone's weights."""
    backbone = cfg.model.backbone
    if options.weights is not None:
        cfg.load_from = None
    if options.init is not None:
        _start_from_model(cfg)
    elif options.checkpoint is not None:
        _start_from_model(cfg)
        cfg.load_from = str(options.checkpoint.absolute())
    elif options.weights == "coco":
        _start_from_model(cfg)
        cfg.load_from = coco_checkpoint(cfg)
        if cfg.load_from is None:
            raise InputError(
                f"No COCO weights are known for {options.model or DEFAULT_MODEL};"
                " give a checkpoint with --init."
            )
    elif options.weights == "none":
        backbone.pop("init_cfg", None)
        # A lower rate and fixed norms are there to spare pretrained weights.
        if backbone.get("norm_eval"):
            backbone.norm_eval = False
        cfg.optim_wrapper.get("paramwise_cfg", {}).get("custom_keys", {}).pop("backbone", None)
    elif options.weights is not None:
        stated = backbone.get("init_cfg") or {}
        backbone.init_cfg = {**stated, "type": "Pretrained", "checkpoint": None}
    elif cfg.get("load_from"):
        backbone.pop("init_cfg", None)
    follow_checkpoint(cfg, str(options.init) if options.init else cfg.get("load_from"))


def _set_context(cfg: Config, options: FitOptions, labels: LabelSet) -> None:
    """`auto` follows a config that names a context, and else the data."""
    is_on = options.context == "on"
    if options.context == "auto":
        is_named = options.model is not None and "context" in cfg.model
        is_batched = cfg.train_dataloader.dataset.type == "CachedLabelDataset"
        is_on = bool(cfg.model.context) if is_named else labels.fixed_cameras and is_batched
    if not is_on:
        cfg.model.pop("context", None)
        return
    _require_batched(cfg, "--context on")
    cfg.model.context = cfg.model.get("context") or {"type": "ContextFusion"}
    cfg.default_hooks.setdefault("context", {"type": "ContextHook"})
    cfg.model.data_preprocessor = {
        **cfg.fit_cfg.context_augmentation,
        **cfg.model.data_preprocessor,
    }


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


def _training_phase(base: Config, epochs: int | None, labels: LabelSet, is_taught: bool) -> Config:
    assert epochs is not None
    cfg = _copy(base)
    # A validation image costs about a third of a training one; keep it under a tenth in all.
    interval = math.ceil(5 * len(labels.images("val")) / len(labels.images("train")))
    cfg.train_cfg.update(max_epochs=epochs, val_interval=max(interval, epochs // 30))
    hooks = cfg.get("custom_hooks") or []
    if is_taught and all(hook["type"] != "DistillationHook" for hook in hooks):
        teaching = {"type": "DistillationHook", "teacher": None, **(cfg.fit_cfg.distillation or {})}
        cfg.custom_hooks = [*hooks, teaching]
    return cfg


def _set_second_stage(cfg: Config, share: float) -> None:
    if cfg.default_hooks.get("switch"):
        cfg.default_hooks.switch.final_share = share


def _pretraining_phase(base: Config, options: FitOptions) -> Config:
    assert options.size is not None
    _require_batched(base, "Pretraining")
    cfg = _copy(base)
    set_size(cfg, min(options.size, cfg.fit_cfg.pretraining_size))
    cfg.train_cfg.max_epochs = options.pretrain_epochs
    cfg.custom_hooks = [{"type": "DinoPretrainingHook"}]
    if options.unlabelled is not None:
        cfg.train_dataloader.dataset.type = "PretrainingDataset"
    cfg.model.data_preprocessor.mixup_prob = 0.0
    _set_second_stage(cfg, share=0.0)
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    cfg.find_unused_parameters = True  # the head
    return cfg


def _pruning_phase(base: Config, options: FitOptions, labels: LabelSet) -> Config:
    """The model goes on as it ended: second-stage images, and the last learning rate."""
    assert options.keep is not None
    cfg = _copy(base)
    steps = options.pruning_steps or pruning_steps(cfg, options.keep)
    epochs = max(1, math.ceil(steps / _steps_per_epoch(cfg, options, labels)))
    cfg.train_cfg.update(max_epochs=epochs, val_interval=epochs)
    flat = {"flat_share": 1.0, "peak": cfg.fit_cfg.pruning_lr}
    cfg.param_scheduler = [{"type": "FlatCosineLR", "by_epoch": False, **flat}]
    _set_second_stage(cfg, share=1.0)
    cfg.default_hooks.pop("ema", None)
    if options.keep < 1:
        hook = {"type": "GroupFisherPruningHook", "size": options.size, **cfg.fit_cfg.pruning}
        hook["keep"] = options.keep
        if options.speedup is not None:
            hook |= {"normalise": "latency", "budget": "latency"}
        cfg.custom_hooks = [*(cfg.get("custom_hooks") or ()), hook]
    return cfg
