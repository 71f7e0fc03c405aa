"""Loading a config, and setting its data and its input size."""

import logging
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS
from mmengine import Config

from mmrtad.compat.runner import LOADERS
from mmrtad.datasets.label_dataset import LabelDataset
from mmrtad.engine.checkpoints import COUNTS_EPOCHS, input_size
from mmrtad.engine.schedule import LOADING_STEPS
from mmrtad.errors import InputError
from mmrtad.labels.options import LabelOptions
from mmrtad.structures.sizes import SIZE, STRIDE, is_size
from mmrtad.training.model_zoo import CONFIGS, find_config
from mmrtad.utils.options import AnyPaths
from mmrtad.utils.paths import absolute_paths
from mmrtad.utils.ranks import cores

logger = logging.getLogger(__name__)

_SIZE_ARGUMENTS = ("size", "scale", "img_scale", "crop_size")  # of mmdet's transforms and ours


def load_config(name: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Load a config by name or path, merge dotted `overrides`, and apply its `input_size`."""
    path = find_config(name)
    if path.suffix not in (".py", ".json", ".yml", ".yaml"):
        raise InputError(f"{path} is not a config file.")
    try:
        cfg = Config.fromfile(str(path))
    except (SyntaxError, NameError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a valid config: {error}.") from error
    for key, value in (overrides or {}).items():
        cfg.merge_from_dict({key: value})
    _refuse_counting_in_steps(cfg)
    if setting := _setting_beyond_batches(cfg):
        use_stock_augmentation(cfg, because=setting)
    if (size := cfg.get("input_size")) is not None:
        if not is_size(size):
            raise InputError(f"{path}: input_size must be {SIZE.expected}, not {size!r}.")
        set_size(cfg, size)
        cfg.input_size = None  # the pipelines have it now, and a saved config may change them
    return cfg


def _refuse_counting_in_steps(cfg: Config) -> None:
    loop, saving = cfg.get("train_cfg") or {}, cfg.get("default_hooks", {}).get("checkpoint") or {}
    if saving.get("type") == "AtomicCheckpointHook" and "max_iters" in loop:
        raise InputError(f"{cfg.filename}: {COUNTS_EPOCHS}")


def _cached_datasets(cfg: Config) -> list[dict]:
    datasets = _datasets(cfg.get("train_dataloader"))
    return [dataset for dataset in datasets if dataset.get("type") == "CachedLabelDataset"]


def _own_steps(dataset: dict) -> list:
    return [step for step in dataset.get("pipeline") or () if step["type"] not in LOADING_STEPS]


def _setting_beyond_batches(cfg: Config) -> str | None:
    """Name a setting that batched augmentation would pass over."""
    if not (datasets := _cached_datasets(cfg)):
        return None
    settings = {
        "pipeline": any(map(_own_steps, datasets)),
        "batch_augments": (cfg.model.get("data_preprocessor") or {}).get("batch_augments"),
        "final_pipeline": (cfg.get("default_hooks", {}).get("switch") or {}).get("final_pipeline"),
    }
    return next((name for name, value in settings.items() if value), None)


def use_stock_augmentation(cfg: Config, because: str) -> None:
    """Move a batched config to mmdet's transforms, and say so.

    A `pipeline` that ends by packing is whole. Any other's steps join the end of both stages.
    """
    for dataset in _cached_datasets(cfg):
        if cfg.model.get("context") or cfg.model.data_preprocessor.get("corrupt_prob"):
            raise InputError(
                f"{cfg.filename}: {because} needs mmdet's transforms,"
                " which give neither model.context nor corrupt_prob."
            )
        stock = Config.fromfile(CONFIGS / "_base_" / "rtad_stock_augmentation.py")
        set_size(stock, dataset["size"])
        steps, switch = _own_steps(dataset), cfg.default_hooks.get("switch") or {}
        if steps and steps[-1]["type"] == "PackDetInputs":
            if not switch.get("final_pipeline"):
                cfg.default_hooks.switch = None
        else:
            *first, packing = stock.train_dataloader.dataset.pipeline
            dataset["pipeline"] = [*first, *steps, packing]
            second = [*stock.default_hooks.switch.final_pipeline[:-1], *deepcopy(steps), packing]
            switch["final_pipeline"] = switch.get("final_pipeline") or second
        dataset["type"] = "LabelDataset"
        for key in ("size", "cache_gb", "threads"):
            dataset.pop(key, None)
        cfg.train_dataloader.pop("collate_fn", None)
        if not cfg.train_dataloader.get("num_workers"):
            workers = min(stock.train_dataloader.num_workers, cores() - 1)
            cfg.train_dataloader.update(num_workers=workers, persistent_workers=workers > 0)
        logger.warning(
            f"For {because}, {cfg.filename} trains with mmdet's transforms in place of batched"
            " augmentation, whose options then have no effect; that is slower."
        )


def _with_inner(dataset: Any) -> Iterator[dict]:
    """A data set's config, and those inside it if it is a wrapper such as RepeatDataset."""
    if isinstance(dataset, dict):
        yield dataset
        for inner in dataset.get("datasets") or [dataset.get("dataset")]:
            yield from _with_inner(inner)


def _datasets(*loaders: Any) -> list[dict]:
    return [each for loader in loaders if loader for each in _with_inner(loader.get("dataset"))]


def label_datasets(*loaders: Any) -> list[dict]:
    """The configs of these loaders' data sets that are a `LabelDataset` of some kind."""
    found = []
    for dataset in _datasets(*loaders):
        kind = dataset.get("type")
        kind = DATASETS.get(kind) if isinstance(kind, str) else kind
        if isinstance(kind, type) and issubclass(kind, LabelDataset):
            found.append(dataset)
    return found


def set_data(cfg: Config, data: AnyPaths, options: LabelOptions | None = None) -> None:
    """Point the config's data sets at these labels."""
    datasets = label_datasets(*map(cfg.get, LOADERS))
    if not datasets:
        raise InputError(f"{cfg.filename} does not use LabelDataset, so its data cannot be set.")
    roots = [str(path) for path in absolute_paths(data)]
    for dataset in datasets:
        dataset["data_root"] = roots[0] if len(roots) == 1 else roots
        dataset.update(options.label_settings() if options else {})


def _transforms(pipeline: Any) -> Iterator[dict]:
    """A pipeline's steps, and those inside a step such as RandomChoice."""
    for step in pipeline or ():
        if isinstance(step, dict):
            yield step
            yield from _transforms(step.get("transforms"))
        else:
            yield from _transforms(step)


def set_size(cfg: Config, size: int) -> None:
    """Make `size` the input size, by scaling the data sets and all their pipelines alike."""
    old = input_size(cfg)
    if old is None:
        raise InputError(f"{cfg.filename} has no LetterboxResize, so its size cannot be set.")
    datasets = _datasets(*map(cfg.get, LOADERS))
    pipelines = [dataset.get("pipeline") for dataset in datasets]
    pipelines.append((cfg.get("default_hooks", {}).get("switch") or {}).get("final_pipeline"))
    # All are read before any is written, as two pipelines may share a step.
    sizes = [
        (part, key, part[key])
        for part in (*datasets, *_transforms(pipelines))
        for key in _SIZE_ARGUMENTS
        if _is_pixels(part.get(key))
    ]
    for part, key, value in sizes:
        if isinstance(value, int):
            part[key] = value * size // old
        else:
            part[key] = tuple(side * size // old for side in value)


def _is_pixels(value: Any) -> bool:
    """Whether a `scale` or the like is in pixels, and not a factor such as (0.8, 1.2)."""
    sides = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(side, int) for side in sides) and max(sides, default=0) >= STRIDE
