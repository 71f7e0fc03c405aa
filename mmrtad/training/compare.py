"""`mmrtad compare`: several models on one set under one schedule, in one table."""

import logging
import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

import torch
from mmengine.dist import is_main_process

from mmrtad.compat.runner import isolated
from mmrtad.errors import InputError
from mmrtad.labels.loading import load_json
from mmrtad.labels.reading import read_labels
from mmrtad.labels.record import LabelSet
from mmrtad.labels.summary import summarise
from mmrtad.models.model_file import stands_alone
from mmrtad.reports.comparison import write_comparison
from mmrtad.training.fit import execute, prepare
from mmrtad.training.measuring import measure
from mmrtad.training.model_zoo import find_config
from mmrtad.training.options import CompareOptions, FitOptions, fit_options
from mmrtad.training.plan import pruning_steps
from mmrtad.training.recipe import load_recipe
from mmrtad.training.run_folder import claim, earlier_run
from mmrtad.training.runner import start
from mmrtad.utils.ranks import cores

logger = logging.getLogger(__name__)


@dataclass
class _Entry:
    """One row's runs, one for each seed."""

    name: str
    folders: list[Path]
    runs: list[FitOptions]  # none for a run that was finished elsewhere
    is_sweep: bool = False


@isolated()
def compare(schedule: CompareOptions) -> str | None:
    """Train and measure each model. Returns the table as Markdown, on the first rank."""
    device = start(schedule.device)
    labels = read_labels(schedule.data, schedule)
    logger.info(summarise(labels))
    entries = [_entry(model, schedule, labels) for model in schedule.models]
    if len({entry.name.casefold() for entry in entries}) < len(entries):
        raise InputError("Two of the models have the same name; give each once.")
    entries[1:1] = _sweep(entries[0], schedule.sweep) if schedule.sweep else []
    for entry in entries:
        for run in entry.runs[:1]:  # a slip in the last model must not cost the hours before it
            if not stands_alone(prepare(run, labels, device).plan.phases["train"].model):
                raise InputError(f"{run.model} has components that a model file alone may not.")
    with claim(schedule.out, {"comparison": True}):
        for entry in entries:
            for run in entry.runs:
                logger.info(f"{entry.name}, seed {run.seed}")
                execute(prepare(run, labels, device))
        if not is_main_process():
            return None
        rows = _rows(entries, labels, schedule)
        hardware = f"{cores()} {platform.machine()} cores"
        if device.type == "cuda":
            hardware = torch.cuda.get_device_name(device)
        return write_comparison(schedule.out, rows, labels.source.name, hardware)


def _entry(model: str, schedule: CompareOptions, labels: LabelSet) -> _Entry:
    if (Path(model) / "metrics.json").is_file():
        if earlier_run(Path(model)).get("data") != labels.digest():
            raise InputError(f"{model} was trained on other data than {labels.source}.")
        return _Entry(Path(os.path.abspath(model)).name, [Path(model)], [])
    find_config(model)
    name = Path(model).stem
    folders = [schedule.out / name / f"seed{seed}" for seed in dict.fromkeys(schedule.seeds)]
    runs = [
        fit_options(schedule, model=model, out=folder, seed=seed)
        for folder, seed in zip(folders, dict.fromkeys(schedule.seeds), strict=True)
    ]
    return _Entry(name, folders, runs)


def _sweep(first: _Entry, ratios: Sequence[float]) -> list[_Entry]:
    """An entry for each ratio. All share the first model's training, and take as many steps."""
    if not first.runs:
        raise InputError("--sweep needs the first model to be a name or a config.")
    steps, entries = pruning_steps(load_recipe(first.runs[0]), min(ratios)), []
    for keep in sorted({1.0, *ratios}, reverse=True):
        runs = [
            replace(
                run,
                out=run.out.with_name(f"{run.out.name}-keep{keep:g}"),
                keep=keep,
                trained=run.out,
                pruning_steps=steps,
            )
            for run in first.runs
        ]
        name = f"{first.name}, " + ("unpruned control" if keep == 1 else f"sweep to {keep:g}")
        entries.append(_Entry(name, [run.out for run in runs], runs, is_sweep=True))
    return entries


def _rows(entries: list[_Entry], labels: LabelSet, schedule: CompareOptions) -> list[dict]:
    """The table's rows. A model that was pruned has one from before that too."""
    rows, files = [], []
    for entry in entries:
        metrics, run = load_json(entry.folders[0] / "metrics.json"), earlier_run(entry.folders[0])
        epochs = [phase["epochs"] for phase in metrics["phases"]]
        stages = [(entry.name, sum(epochs), ".")]
        if len(epochs) > 1 and not entry.is_sweep:
            pruned = f"{entry.name}, pruned to {run['keep']:g}"
            stages = [(entry.name, epochs[0], "train"), (pruned, sum(epochs), ".")]
        for name, count, part in stages:
            start = metrics.get("start", "scratch")
            rows.append(
                {"model": name, "start": start, "epochs": count, "seeds": len(entry.folders)}
            )
            files += [folder / part / "model.pth" for folder in entry.folders]
    figures = iter(measure(files, labels, schedule.size, schedule.device))
    for row in rows:
        own = [next(figures) for _ in range(row["seeds"])]
        numbers = [key for key, value in own[0].items() if key != "size" and key != "backend"]
        row |= own[0] | {key: fmean(each[key] for each in own) for key in numbers}
        row["ap_sd"] = stdev(each["ap"] for each in own) if len(own) > 1 else None
    return rows
