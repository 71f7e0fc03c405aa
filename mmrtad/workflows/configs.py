"""Loading a config, and filling in the data, the picture size and the model."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from mmrtad.engine.checkpoints import input_size
from mmrtad.errors import InputError
from mmrtad.workflows.catalogue import DEFAULT_MODEL, find_config

_LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
_SIZE_KEYS = ("size", "scale", "img_scale", "crop_size")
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


def set_data(cfg: Config, data: Path, species: Path | None = None) -> None:
    datasets = [d for d in _dicts([cfg.get(name) for name in _LOADERS]) if "split" in d]
    if not datasets:
        raise InputError(f"{cfg.filename} does not use LabelDataset, so its data cannot be set.")
    for dataset in datasets:
        dataset["data_root"] = os.path.abspath(data)
        dataset["species"] = os.path.abspath(species) if species else None


def set_size(cfg: Config, size: int) -> None:
    """Scale every picture size in the data sets and their pipelines alike."""
    old = input_size(cfg)
    if old is None:
        raise InputError(f"{cfg.filename} has no LetterboxResize, so its size cannot be set.")
    for part in _dicts([*map(cfg.get, _LOADERS), cfg.default_hooks.get("switch")]):
        for key in part.keys() & _SIZE_KEYS:
            if isinstance(part[key], int):
                part[key] = part[key] * size // old
            elif part[key] is not None:
                part[key] = tuple(side * size // old for side in part[key])


def recipe_for(model: Mapping) -> Config:
    """The default recipe around any single-stage network."""
    cfg = load_config(DEFAULT_MODEL)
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
    cfg.retention = 1.0
    return cfg
