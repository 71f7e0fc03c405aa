"""What identifies a run, and how two runs differ.

A run is its data, its options and its phases' configs. Files count by their content, so they may
be moved, and a new option or config key needs no entry here.
"""

import hashlib
from dataclasses import fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import mmrtad
from mmrtad.labels.options import LabelOptions
from mmrtad.training.model_zoo import CONFIGS, find_config
from mmrtad.training.options import FitOptions
from mmrtad.training.plan import Plan
from mmrtad.training.run_folder import describe_difference
from mmrtad.training.stored_configs import flatten, to_plain
from mmrtad.utils.files import file_digest

# The labels' digest stands for the options that say how they are read.
_OPTIONS_LEFT_OUT = {"data", "out", "trained", "device", *(f.name for f in fields(LabelOptions))}
_SOURCE_OPTIONS = ("weights", "dino_weights")  # text that may be a path
_SETTINGS_LEFT_OUT = (
    "fit_cfg.*",  # the phases show what came of it
    "work_dir",
    "log_*",
    "env_cfg.*",
    "visualizer.*",
    "test_dataloader.*",
    "default_hooks.logger.*",
    "default_hooks.checkpoint.*",
    "*data_root",
    "*_dataloader.batch_size",
    "*_dataloader.*workers",
    "*_dataloader.pin_memory",
    "*_dataloader.prefetch_factor",
    "*.dataset.cache_gb",
    "*.dataset.threads",
)
_FILE_SETTINGS = ("load_from", ".checkpoint", ".teacher", ".weights")


def describe_run(plan: Plan, given: FitOptions) -> dict:
    """A run's record, as plain data. `given` are the options before defaults were filled in."""
    options = [field for field in fields(given) if field.name not in _OPTIONS_LEFT_OUT]
    record = {field.name: _option(plan.options, field.name) for field in options}
    phases = {name: to_plain(cfg) for name, cfg in plan.phases.items()}
    return record | {
        "given": [field.name for field in options if getattr(given, field.name) != field.default],
        "data": plan.labels.digest(),
        "release": _release(),
        "files": {
            value: _content(value)
            for name, value in flatten(phases)
            if name.endswith(_FILE_SETTINGS) and isinstance(value, str)
        },
        "phases": phases,
    }


def _option(options: FitOptions, name: str) -> Any:
    value = getattr(options, name)
    if name == "model" and value is not None:
        path = find_config(value).resolve()
        return path.name if path.is_relative_to(CONFIGS.resolve()) else file_digest(path)
    if name == "weights" and value == "coco":  # also beside a folder of that name
        return value
    is_source = isinstance(value, Path) or (value is not None and name in _SOURCE_OPTIONS)
    return _content(value) if is_source else to_plain(value)


def _content(source: str | Path) -> str:
    """The digest of a file or of a folder's weights. A hub name or a URL stands for itself."""
    for path in (Path(source), Path(source, "model.safetensors")):
        if path.is_file():
            return file_digest(path)
    return "a folder" if Path(source).is_dir() else str(source)


def _release() -> str:
    """The version, with a digest of the shipped configs, which hold its defaults."""
    texts = b"".join(path.read_bytes() for path in sorted(CONFIGS.glob("*/*.py")))
    return f"{mmrtad.__version__}+{hashlib.sha256(texts).hexdigest()[:12]}"


def option_difference(earlier: dict, now: dict, defaults_count: bool) -> str | None:
    """Name an option that differs. Without `defaults_count`, only one that either run was given."""
    given = {*earlier.get("given", ()), *now["given"]}
    for field in fields(FitOptions):
        name = field.name
        if name in _OPTIONS_LEFT_OUT or name == "batch" or name not in earlier:
            continue
        if defaults_count and name == "model":  # the configs tell more, and ignore comments
            continue
        if earlier[name] != now[name] and (defaults_count or name in given):
            return describe_difference(name.replace("_", " "), earlier[name], now[name])
    return None


def config_difference(earlier: dict, now: dict) -> str | None:
    """Name a setting that differs between two records' phases."""
    for phase in now["phases"]:
        old, new = (_settings(record, phase) for record in (earlier, now))
        for name in (*old, *new):
            if old.get(name) != new.get(name):
                difference = describe_difference(name, old.get(name), new.get(name))
                return f"other {name.partition('.')[0]} in the {phase} phase: {difference}"
    return None


def _settings(record: dict, phase: str) -> dict[str, Any]:
    return {
        name: record["files"].get(value, value) if isinstance(value, str) else value
        for name, value in flatten(record["phases"].get(phase, {}))
        if not any(fnmatchcase(name, pattern) for pattern in _SETTINGS_LEFT_OUT)
    }
