"""Loading a config, and setting its data and its input size."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS
from mmengine import Config

from mmrtad.compat.runner import LOADERS
from mmrtad.datasets.label_dataset import LabelDataset
from mmrtad.engine.checkpoints import input_size
from mmrtad.errors import InputError
from mmrtad.labels.options import LabelOptions
from mmrtad.structures.sizes import SIZE, STRIDE, is_size
from mmrtad.training.model_zoo import find_config
from mmrtad.utils.options import AnyPaths
from mmrtad.utils.paths import absolute_paths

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
    if (size := cfg.get("input_size")) is not None:
        if not is_size(size):
            raise InputError(f"{path}: input_size must be {SIZE.expected}, not {size!r}.")
        set_size(cfg, size)
        cfg.input_size = None  # the pipelines have it now, and a saved config may change them
    return cfg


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
    pipelines.append(cfg.get("default_hooks", {}).get("switch", {}).get("final_pipeline"))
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
