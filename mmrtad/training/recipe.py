"""The config that a `fit` starts from: a whole training recipe, with a full `fit_cfg`."""

import logging
import math
import re
from collections.abc import Mapping
from copy import deepcopy

import numpy as np
from mmdet.registry import HOOKS
from mmengine import Config

from mmrtad.engine.checkpoints import input_size
from mmrtad.errors import InputError
from mmrtad.labels.record import LabelSet
from mmrtad.models.model_file import load_detector
from mmrtad.pruning.hook import GroupFisherPruningHook
from mmrtad.structures.boxes import box_areas
from mmrtad.structures.sizes import DEFAULT_SIZE, STRIDE
from mmrtad.training.configs import load_config, set_size
from mmrtad.training.model_zoo import CONFIGS, DEFAULT_MODEL
from mmrtad.training.options import FitOptions

logger = logging.getLogger(__name__)

_RECIPE_BY_BACKBONE = {
    "TimmBackbone": "rtad-fast",
    "ScalableDarknet": "yolov3",
    "ResNet": "tood-r101",
}
_NORMALISATION_KEYS = ("mean", "std", "bgr_to_rgb")
# The keys of `fit_cfg` that may also stand at the top of a config, as in those that 0.2.0 saved.
_TOP_LEVEL_KEYS = {
    "keep": "retention",
    "pruning": "pruning",
    "distillation": "distillation",
    "kmeans_anchors": "kmeans_anchors",
    "bytes_per_pixel": "bytes_per_pixel",
}
_SMALLEST_DEFAULT_SIZE = 320
_SMALL_BOX_PIXELS = 40  # all but a tenth of the boxes should span this


def load_recipe(options: FitOptions, labels: LabelSet | None = None) -> Config:
    """The recipe for `--model`, or else for the network of `--init`, at the run's input size.

    Args:
        labels: They choose the size if nothing else does.
    """
    if options.model is None and options.init is not None:
        _, content = load_detector(options.init)
        cfg = _around(content["architecture"])
        size = content["preprocessing"]["size"]
    else:
        cfg = load_config(options.model or DEFAULT_MODEL)
        if "bbox_head" not in cfg.get("model", {}):
            raise InputError(f"{cfg.filename} does not describe a single-stage detector.")
        if (cfg.get("train_cfg") or {}).get("type") != "RTADTrainLoop":
            if "fit_cfg" in cfg:
                raise InputError(f"{cfg.filename}: fit needs train_cfg.type='RTADTrainLoop'.")
            logger.info(f"Of {cfg.filename}, only the network and its starting weights are used.")
            load_from = cfg.get("load_from")
            cfg = _around(cfg.model)
            cfg.load_from = load_from
        size = input_size(cfg)
        is_open = size == DEFAULT_SIZE and not _states(cfg, "(input_)?size") and _is_batched(cfg)
        if is_open and labels is not None and not options.size:
            size = size_for(labels)
    set_size(cfg, options.size or size or DEFAULT_SIZE)
    cfg.model.bbox_head.num_classes = None  # the training loop takes it from the data
    if not _states(cfg, "max_epochs"):
        cfg.train_cfg.max_epochs = None  # the plan chooses them by the data's size
    complete_fit_cfg(cfg)
    _leave_stated_settings(cfg)
    _move_pruning_hook(cfg)
    _keep_own_records(cfg)
    return cfg


def size_for(labels: LabelSet) -> int:
    """The input size at which small boxes are still clear. It enlarges no typical image."""
    images = labels.images("train")
    sides = [
        np.sqrt(box_areas(image.boxes[~image.ignored])) / max(image.width, image.height)
        for image in images
        if image.has_objects
    ]
    if not sides:
        return DEFAULT_SIZE
    wanted = _SMALL_BOX_PIXELS / np.quantile(np.concatenate(sides), 0.1)
    typical = np.median([max(image.width, image.height) for image in images])
    size = min(max(wanted, _SMALLEST_DEFAULT_SIZE), typical, DEFAULT_SIZE)
    return STRIDE * max(2, math.ceil(size / STRIDE))


def _is_batched(cfg: Config) -> bool:
    return cfg.train_dataloader.dataset.type == "CachedLabelDataset"


def _states(cfg: Config, key: str) -> bool:
    """Whether any file sets a key, but the bases that hold the paper's values."""
    text = cfg.text
    for name in ("rtad_recipe.py", "rtad_batched_augmentation.py", "fit_defaults.py"):
        text = text.replace((CONFIGS / "_base_" / name).read_text(encoding="utf-8"), "")
    return re.search(rf"""\b{key}["']?\s*[=:]""", text) is not None


def _leave_stated_settings(cfg: Config) -> None:
    """A short run eases only what is still the paper's, and only under batched augmentation."""
    short = cfg.fit_cfg.short_run if _is_batched(cfg) else None
    if short and _states(cfg, "lr"):
        short.pop("lr_mult", None)
    if short and _states(cfg, "switch"):
        short.pop("final_share", None)
    cfg.fit_cfg.short_run = short


def _move_pruning_hook(cfg: Config) -> None:
    """A config's own pruning hook gives the pruning phase's settings, and runs in no other."""
    for hook in list(cfg.get("custom_hooks") or ()):
        kind = HOOKS.get(hook.type) if isinstance(hook.type, str) else hook.type
        if isinstance(kind, type) and issubclass(kind, GroupFisherPruningHook):
            cfg.custom_hooks.remove(hook)
            cfg.fit_cfg.pruning.update(hook)
    cfg.fit_cfg.keep = cfg.fit_cfg.pruning.pop("keep", cfg.fit_cfg.keep)


def _keep_own_records(cfg: Config) -> None:
    """The report needs our model files and our metric, beside whatever the config asks for."""
    saving = cfg.default_hooks.get("checkpoint") or {}
    if saving.get("type") in (None, "CheckpointHook"):
        cfg.default_hooks.checkpoint = {**saving, "type": "AtomicCheckpointHook"}
    metrics = cfg.val_evaluator if isinstance(cfg.val_evaluator, list) else [cfg.val_evaluator]
    if all(metric.get("type") != "LabelMetric" for metric in filter(None, metrics)):
        cfg.val_evaluator = [*filter(None, metrics), {"type": "LabelMetric"}]


def _around(model: Mapping) -> Config:
    """Our recipe around any single-stage network."""
    cfg = load_config(_RECIPE_BY_BACKBONE.get(model.get("backbone", {}).get("type"), "rtad"))
    stated = model.get("data_preprocessor") or {}
    preprocessor = {key: stated[key] for key in _NORMALISATION_KEYS if key in stated}
    if stated.get("type") == "BatchAugmenter":
        preprocessor = stated
    cfg.model = {
        **model,
        "type": "PrunableDetector",
        "data_preprocessor": {**preprocessor, "type": "BatchAugmenter", "pad_size_divisor": STRIDE},
    }
    cfg.fit_cfg.update(keep=1.0, kmeans_anchors=False)
    cfg.pop("published", None)
    return cfg


def complete_fit_cfg(cfg: Config) -> None:
    """Give `cfg.fit_cfg` all its keys: the defaults, then its own, then those at the top level."""
    settings = Config.fromfile(CONFIGS / "_base_" / "fit_defaults.py").fit_cfg.to_dict()
    stated = deepcopy(cfg.get("fit_cfg", {}))
    if unknown := [key for key in stated if key not in settings]:
        raise InputError(
            f"{cfg.filename}: fit_cfg has no key {unknown[0]!r}, only {', '.join(settings)}."
        )
    on_top = {key: cfg.pop(name) for key, name in _TOP_LEVEL_KEYS.items() if name in cfg}
    for key, value in (*stated.items(), *on_top.items()):
        is_merged = isinstance(value, dict) and isinstance(settings[key], dict)
        settings[key] = {**settings[key], **value} if is_merged else value
    cfg.fit_cfg = settings
