"""`mmrtad fit`: train, prune, fine-tune and evaluate, resuming whatever is unfinished."""

import gc
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from mmengine import Config
from mmengine.dist import barrier, is_main_process

from mmrtad.engine.checkpoints import DETECTIONS_FILE
from mmrtad.engine.progress import HISTORY_FILE
from mmrtad.errors import InputError
from mmrtad.files import write_atomically, write_json
from mmrtad.labels.loading import load_json
from mmrtad.labels.reading import shared_labels
from mmrtad.labels.record import LabelSet
from mmrtad.labels.summary import describe, summarise
from mmrtad.metrics.evaluation import Evaluation
from mmrtad.metrics.matching import Detections
from mmrtad.models.model_file import build_detector, read_model_file
from mmrtad.pruning.hook import check_reachable, trace_detector
from mmrtad.reports.page import TrainingRecord, write_report
from mmrtad.workflows.options import FitOptions
from mmrtad.workflows.phases import Plan, plan_phases
from mmrtad.workflows.run_folder import claim, describe_run
from mmrtad.workflows.running import build_runner, quietly, start

Say = Callable[[str], None]


def fit(options: FitOptions, say: Say = print) -> dict | None:
    """Returns the content of `metrics.json`; None on all ranks but the first."""
    device = start(options.device)
    if not is_main_process():
        say = _say_nothing
    labels = shared_labels(options.data, options.species)  # held, so the phases do not reread it
    say(describe(summarise(labels)))
    with quietly():
        plan = plan_phases(options, labels, device)
    _check_plan(plan, labels, say)
    with claim(options.out, describe_run(plan, labels)) if is_main_process() else nullcontext():
        barrier()
        for name, cfg in plan.configs.items():
            _run_phase(name, cfg, say)
        return _finish(plan, labels) if is_main_process() else None


def _say_nothing(text: str) -> None:
    pass


def _check_plan(plan: Plan, labels: LabelSet, say: Say) -> None:
    """Find now what would otherwise stop the run after hours."""
    options = plan.options
    assert options.keep is not None and options.size is not None
    if not any(labels.box_counts("train")):
        raise InputError(f"{labels.source} has no box in its train split.")
    initial = read_model_file(options.init) if options.init else None
    with quietly():
        detector = build_detector(plan.configs["train"].model, initial and initial["state_dict"])
    if options.keep < 1:
        check_reachable(trace_detector(detector, options.size), options.keep)
    if initial and list(initial["meta"]["dataset_meta"]["classes"]) != labels.classes:
        say(f"{options.init} has other classes: all but its class predictors will be loaded.")


def _run_phase(name: str, cfg: Config, say: Say) -> None:
    folder = Path(cfg.work_dir)
    if (folder / HISTORY_FILE).exists():
        say(f"{name}: finished earlier")
        return
    checkpoint = folder / "last.pth"
    can_resume = checkpoint.exists()
    if can_resume:
        say(f"{name}: resuming from {checkpoint}")
    cfg = cfg.copy()

    with quietly():
        runner = build_runner(cfg, name)
        if can_resume:  # set here, so that the saved config describes the whole phase
            runner._load_from, runner._resume = str(checkpoint), True
        runner.train()
    del runner
    gc.collect()  # the Runner is full of cycles, and holds the picture cache
    barrier()


def _phase_figures(name: str, history: list[dict], content: dict, size: int) -> dict:
    with quietly():
        detector = build_detector(content["architecture"], content["state_dict"])
    seconds = sum(epoch["seconds"] for epoch in history)
    return {
        "name": name,
        **history[-1]["val"],
        "params": sum(parameter.numel() for parameter in detector.parameters()),
        "gmacs": trace_detector(detector, size).macs() / 1e9,
        "images_per_second": sum(epoch["images"] for epoch in history) / seconds,
        "epochs": len(history),
        "train_seconds": seconds,
        "val_seconds": sum(epoch.get("val_seconds", 0) for epoch in history),
    }


def _finish(plan: Plan, labels: LabelSet) -> dict:
    out, size = plan.options.out, plan.options.size
    assert size is not None
    histories = {name: load_json(out / name / HISTORY_FILE) for name in plan.configs}
    models = {name: read_model_file(out / name / "model.pth") for name in plan.configs}
    phases = [_phase_figures(name, histories[name], models[name], size) for name in plan.configs]
    metrics = {"size": size, "classes": labels.classes, "phases": phases}
    last = out / phases[-1]["name"]
    write_atomically(out / "model.pth", (last / "model.pth").read_bytes())
    write_json(out / "metrics.json", metrics)
    found = Detections.load(last / DETECTIONS_FILE)
    before, after = models["train"]["widths"], models[last.name]["widths"]
    write_report(
        out / "report.html",
        Evaluation(labels.pictures("val"), found, labels.classes),
        summarise(labels),
        size,
        TrainingRecord(phases, histories, before, after),
    )
    return metrics
