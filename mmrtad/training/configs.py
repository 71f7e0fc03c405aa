"""Loading a config, and filling in the data, the image size and the model."""

import os
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from mmengine import Config

from mmrtad.engine.checkpoints import input_size
from mmrtad.errors import InputError
from mmrtad.labels.options import LabelOptions
from mmrtad.models.model_file import load_detector
from mmrtad.training.model_zoo import find_config
from mmrtad.utils.options import AnyPaths
from mmrtad.utils.paths import absolute_paths

_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
_SIZE_KEYS = ("size", "scale", "img_scale", "crop_size")
_MAX_WORKERS = 8
_CPU_BATCH_BYTES = 5_100_000_000
_BYTES_PER_PIXEL = 3000  # an fp32 step of RTAD takes about 2,700
_RECIPE_BY_BACKBONE = {
    "TimmBackbone": "rtad-fast",
    "ScalableDarknet": "yolov3",
    "ResNet": "tood-r101",
}
_NORMALISATION_KEYS = ("mean", "std", "bgr_to_rgb")


def load_config(name: str | Path) -> Config:
    path = find_config(name)
    if path.suffix not in (".py", ".json", ".yml", ".yaml"):
        raise InputError(f"{path} is not a config file.")
    try:
        return Config.fromfile(str(path))
    except (SyntaxError, NameError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a valid config: {error}.") from error


def _dicts(value: Any) -> Iterator[dict]:
    """Every dict in a part of a config, each object once."""
    seen, pending = set(), [value]
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple):
            pending += item
        elif isinstance(item, dict) and id(item) not in seen:
            seen.add(id(item))
            pending += item.values()
            yield item


def set_data(cfg: Config, data: AnyPaths, options: LabelOptions | None = None) -> None:
    """Point the config's data sets at these labels."""
    datasets = [d for d in _dicts([cfg.get(name) for name in _LOADERS]) if "split" in d]
    if not datasets:
        raise InputError(f"{cfg.filename} does not use LabelDataset, so its data cannot be set.")
    roots = [str(path) for path in absolute_paths(data)]
    for dataset in datasets:
        dataset["data_root"] = roots[0] if len(roots) == 1 else roots
        dataset.update(options.label_settings() if options else {})


def set_size(cfg: Config, size: int) -> None:
    """Scale every image size in the data sets and their pipelines alike."""
    old = input_size(cfg)
    if old is None:
        raise InputError(f"{cfg.filename} has no LetterboxResize, so its size cannot be set.")
    for part in _dicts([*map(cfg.get, _LOADERS), cfg.default_hooks.get("switch")]):
        for key in part.keys() & _SIZE_KEYS:
            if isinstance(part[key], int):
                part[key] = part[key] * size // old
            elif part[key] is not None:
                part[key] = tuple(side * size // old for side in part[key])


def validate_at_reduced_size(cfg: Config) -> None:
    """The test pipeline keeps its loading step, which mmdet's inference functions look for."""
    loading, *rest = cfg.val_dataloader.dataset.pipeline
    if loading == {"type": "LoadImageFromFile"} and rest[0].type == "LetterboxResize":
        cfg.val_dataloader = deepcopy(cfg.val_dataloader)
        cfg.val_dataloader.dataset.pipeline = rest


def largest_batch(cfg: Config, size: int, device: torch.device) -> int:
    memory = _CPU_BATCH_BYTES
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    return max(2, memory // cfg.get("bytes_per_pixel", _BYTES_PER_PIXEL) // size**2)


def set_loaders(cfg: Config, batch: int, device: torch.device) -> None:
    for loader in map(cfg.get, _LOADERS):
        loader.batch_size = batch
        if device.type == "cuda":
            loader.pin_memory = True
            if loader.get("num_workers"):
                loader.num_workers = min(_MAX_WORKERS, os.cpu_count() or 1)
        else:  # the network needs every core, so worker processes would only cost memory
            loader.update(num_workers=0, persistent_workers=False)


def recipe_for_file(path: Path) -> Config:
    """Our recipe around a model file's network, at that model's size."""
    _, content = load_detector(path)
    cfg = recipe_for(content["architecture"])
    set_size(cfg, content["preprocessing"]["size"] or 640)
    return cfg


def recipe_for(model: Mapping) -> Config:
    """Our recipe around any single-stage network."""
    cfg = load_config(_RECIPE_BY_BACKBONE.get(model.get("backbone", {}).get("type"), "rtad"))
    stated = model.get("data_preprocessor") or {}
    preprocessor = {key: stated[key] for key in _NORMALISATION_KEYS if key in stated}
    if stated.get("type") == "BatchAugmenter":
        preprocessor = stated
    cfg.model = {
        **model,
        "type": "PrunableDetector",
        "data_preprocessor": {**preprocessor, "type": "BatchAugmenter", "pad_size_divisor": 32},
    }
    cfg.model.bbox_head.num_classes = None
    cfg.retention, cfg.kmeans_anchors = 1.0, False
    return cfg
