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
from mmrtad.labels.record import LabelledImage, LabelSet
from mmrtad.labels.summary import summarise
from mmrtad.models.model_file import stands_alone
from mmrtad.reports.comparison import write_comparison
from mmrtad.training.configs import load_config
from mmrtad.training.fit import execute, prepare
from mmrtad.training.measuring import measure
from mmrtad.training.model_zoo import find_config
from mmrtad.training.options import CompareOptions, FitOptions, fit_options
from mmrtad.training.plan import pruning_steps
from mmrtad.training.published import coco_checkpoint
from mmrtad.training.recipe import load_recipe
from mmrtad.training.run_data import has_data, split_for_run, validation_set
from mmrtad.training.run_folder import claim, earlier_run
from mmrtad.training.runner import start
from mmrtad.training.stored_configs import read_saved_config
from mmrtad.utils.ranks import cores

logger = logging.getLogger(__name__)


@dataclass
class _Entry:
    """One row's runs, one for each seed."""

    name: str
    folders: list[Path]
    runs: list[FitOptions]  # none for a run that was finished elsewhere
    is_sweep: bool = False
    is_pruned: bool = False  # known once it is checked


@isolated()
def compare(schedule: CompareOptions) -> str | None:
    """Train and measure each model. Returns the table as Markdown, on the first rank."""
    device = start(schedule.device)
    entries = [_entry(model, schedule) for model in schedule.models]
    if len({entry.name.casefold() for entry in entries}) < len(entries):
        raise InputError("Two of the models have the same name; give each once.")
    if schedule.weights and not any(run.weights for entry in entries for run in entry.runs):
        raise InputError(f"--weights {schedule.weights} applies to none of these models.")
    entries[1:1] = _sweep(entries[0], schedule.sweep) if schedule.sweep else []
    # New runs take the split of one that is there already, so that one table can hold them all.
    begun = [folder for entry in entries for folder in entry.folders if earlier_run(folder)]
    first = begun[0] if begun else entries[0].folders[0]
    labels = split_for_run(read_labels(schedule.data, schedule), first, {})
    logger.info(summarise(labels))
    images, classes = _check(entries, labels, device)
    if schedule.finetune_epochs and not (begun or any(entry.is_pruned for entry in entries)):
        raise InputError("--finetune-epochs needs pruning; give --keep below 1, or --sweep.")
    with claim(schedule.out, {"comparison": True}):
        for entry in entries:
            for run in entry.runs:
                logger.info(f"{entry.name}, seed {run.seed}")
                execute(prepare(run, labels, device))
        if not is_main_process():
            return None
        rows = _rows(entries, images, classes, schedule)
        hardware = f"{cores()} {platform.machine()} cores"
        if device.type == "cuda":
            hardware = torch.cuda.get_device_name(device)
        return write_comparison(schedule.out, rows, labels.source.name, hardware)


def _check(
    entries: list[_Entry], labels: LabelSet, device: torch.device
) -> tuple[list[LabelledImage], list[str]]:
    """Check every model now, and return the images that all of them hold out, with the classes."""
    held_out = []
    for entry in entries:
        if entry.runs:
            phases = prepare(entry.runs[0], labels, device).plan.phases
            if not stands_alone(phases["train"].model):
                raise InputError(
                    f"{entry.runs[0].model} has components that a model file alone may not."
                )
            entry.is_pruned = "finetune" in phases
            held_out.append(validation_set(phases["train"].val_dataloader.dataset, labels))
        else:
            (folder,) = entry.folders
            own = split_for_run(labels, folder, {})
            if not has_data(earlier_run(folder), own):
                raise InputError(f"{folder} was trained on other data than {labels.source}.")
            last = load_json(folder / "metrics.json")["phases"][-1]["name"]
            saved = read_saved_config(folder / last / "config.py")
            held_out.append(validation_set(saved["val_dataloader"]["dataset"], own))
    paths = [{image.path for image in images} for images, _ in held_out]
    for entry, own_paths in zip(entries, paths, strict=True):
        if own_paths != paths[0]:
            raise InputError(
                f"{entries[0].name} and {entry.name} hold out different pictures,"
                " so one table cannot compare them."
            )
    return held_out[0]


def _entry(model: str, schedule: CompareOptions) -> _Entry:
    if (Path(model) / "metrics.json").is_file():
        return _Entry(Path(os.path.abspath(model)).name, [Path(model)], [])
    find_config(model)
    name = Path(model).stem
    folders = [schedule.out / name / f"seed{seed}" for seed in dict.fromkeys(schedule.seeds)]
    weights = schedule.weights
    if weights == "coco" and not coco_checkpoint(load_config(model)):
        logger.info(f"No COCO weights are known for {name}, so it starts as it always does.")
        weights = None
    runs = [
        fit_options(schedule, model=model, out=folder, seed=seed, weights=weights)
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


def _rows(
    entries: list[_Entry], images: list[LabelledImage], classes: list[str], schedule: CompareOptions
) -> list[dict]:
    """The table's rows. A model that was pruned has one from before that too."""
    rows, files = [], []
    for entry in entries:
        metrics, run = load_json(entry.folders[0] / "metrics.json"), earlier_run(entry.folders[0])
        epochs = [phase["epochs"] for phase in metrics["phases"]]
        stages = [(entry.name, sum(epochs), ".")]
        if len(epochs) > 1 and not entry.is_sweep:
            pruned = f"{entry.name}, pruned to {run['keep']:g}"
            stages = [(entry.name, epochs[0], "train"), (pruned, sum(epochs), "finetune")]
        for name, count, part in stages:
            start = metrics.get("start", "scratch")
            rows.append(
                {"model": name, "start": start, "epochs": count, "seeds": len(entry.folders)}
            )
            files += [folder / part / "model.pth" for folder in entry.folders]
    figures = iter(measure(files, images, classes, schedule.size, schedule.device))
    for row in rows:
        own = [next(figures) for _ in range(row["seeds"])]
        numbers = [key for key, value in own[0].items() if key != "size" and key != "backend"]
        row |= own[0] | {key: fmean(each[key] for each in own) for key in numbers}
        row["ap_sd"] = stdev(each["ap"] for each in own) if len(own) > 1 else None
    return rows
