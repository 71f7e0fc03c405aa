"""`mmrtad fit`: train, prune, fine-tune and evaluate, resuming whatever is unfinished."""

import gc
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import cast

import torch
from mmengine import Config
from mmengine.dist import barrier, broadcast_object_list, is_main_process

from mmrtad.engine.checkpoints import DETECTIONS_FILE
from mmrtad.engine.distillation import check_teacher
from mmrtad.engine.progress import HISTORY_FILE
from mmrtad.errors import InputError
from mmrtad.export.source import SourceModel
from mmrtad.files import write_atomically, write_json
from mmrtad.labels.loading import load_json
from mmrtad.labels.reading import shared_labels
from mmrtad.labels.record import LabelSet
from mmrtad.labels.summary import describe, summarise
from mmrtad.metrics.evaluation import Evaluation
from mmrtad.metrics.matching import Detections
from mmrtad.models.detector import PrunableDetector
from mmrtad.models.model_file import build_detector, read_model_file
from mmrtad.models.widths import conv_widths
from mmrtad.pruning.hook import check_reachable, trace_detector
from mmrtad.pruning.levels import transfer_for
from mmrtad.reports.page import TrainingRecord, write_report
from mmrtad.workflows.options import FitOptions
from mmrtad.workflows.phases import Plan, plan_phases
from mmrtad.workflows.run_folder import claim, describe_run, earlier_run, refuse_other_run
from mmrtad.workflows.running import build_runner, quietly, start

Say = Callable[[str], None]


def fit(options: FitOptions, say: Say = print) -> dict | None:
    """Returns the content of `metrics.json`; None on all ranks but the first."""
    _check_options(options)
    device = start(options.device)
    if not is_main_process():
        say = _say_nothing
    labels = shared_labels(options.data, options.species)  # held, so the phases do not reread it
    say(describe(summarise(labels)))
    plan = check_fit(options, labels, device, say)
    with claim(options.out, describe_run(plan, labels)):
        if options.trained is not None and is_main_process():
            _copy_phase(options.trained / "train", options.out / "train")
        barrier()
        for name, cfg in plan.configs.items():
            _run_phase(name, cfg, say)
        return _finish(plan, labels) if is_main_process() else None


def _copy_phase(source: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in ("model.pth", HISTORY_FILE):  # the history last: it marks a finished phase
        write_atomically(folder / name, (source / name).read_bytes())


def _say_nothing(text: str) -> None:
    pass


def _check_options(options: FitOptions) -> None:
    for is_wrong, message in (
        (options.keep and options.speedup, "Give --keep or --speedup, not both."),
        (options.weights and options.init, "Give --weights or --init, not both."),
        (
            options.unlabelled and not options.pretrain_epochs,
            "--unlabelled needs --pretrain-epochs.",
        ),
    ):
        if is_wrong:
            raise InputError(message)


def _starting_detector(
    options: FitOptions, model: Mapping, say: Say = _say_nothing
) -> PrunableDetector:
    initial = read_model_file(options.init) if options.init else {}
    if transfer := transfer_for(initial, model):
        say(transfer.describe())
    with quietly():
        return build_detector(model, transfer.state if transfer else initial.get("state_dict"))


def _time_share(options: FitOptions, model: Mapping, size: int) -> float:
    """Measured once for a run, since timings vary and every rank and attempt must agree."""
    held = earlier_run(options.out)
    shared = [held.get("keep") if held.get("speedup") == options.speedup else None]
    if shared[0] is None and is_main_process():
        from mmrtad.workflows.timing import share_for_speedup

        assert options.speedup is not None
        shared = [share_for_speedup(_starting_detector(options, model), size, options.speedup)]
    broadcast_object_list(shared)
    return cast(float, shared[0])


def check_fit(
    options: FitOptions, labels: LabelSet, device: torch.device, say: Say = _say_nothing
) -> Plan:
    """Find now what would otherwise stop the run after hours, or leave its folder claimed."""
    with quietly():
        plan = plan_phases(options, labels, device, partial(_time_share, options))
    options = plan.options
    assert options.keep is not None and options.size is not None
    refuse_other_run(options.out, describe_run(plan, labels))
    first, cfg = next(iter(plan.configs.items()))
    detector = _starting_detector(options, cfg.model, say)
    if options.keep < 1 and options.speedup is None:
        graph = trace_detector(detector, options.size)
        check_reachable(graph, options.keep, graph.macs)
    if options.teacher:
        check_teacher(options.teacher, SourceModel(options.teacher).card, labels.classes)
    if options.init:
        if list(read_model_file(options.init)["meta"]["dataset_meta"]["classes"]) != labels.classes:
            say(f"{options.init} has other classes: all but its class predictors will be loaded.")
    elif not (options.out / first / HISTORY_FILE).exists():
        with quietly():
            detector.backbone.init_weights()  # fetches pretrained weights, or says why it cannot
    return plan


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


def _load_own_model(path: Path) -> PrunableDetector:
    """It came from the user's own config, so it may hold any component."""
    content = read_model_file(path)
    return build_detector(content["architecture"], content["state_dict"])


def _effort(history: list[dict]) -> dict:
    seconds = sum(epoch["seconds"] for epoch in history)
    return {
        "images_per_second": sum(epoch["images"] for epoch in history) / seconds,
        "epochs": len(history),
        "train_seconds": seconds,
    }


def _phase_figures(name: str, history: list[dict], detector: PrunableDetector, size: int) -> dict:
    return {
        "name": name,
        **history[-1]["val"],
        "params": sum(parameter.numel() for parameter in detector.parameters()),
        "gmacs": trace_detector(detector, size).macs() / 1e9,
        **_effort(history),
        "val_seconds": sum(epoch.get("val_seconds", 0) for epoch in history),
    }


def _start(plan: Plan) -> str:
    """What the first phase began from, since that weighs more in a comparison than most else."""
    if plan.options.init:
        return "model file"
    if "pretrain" in plan.configs:
        return "DINOv2"
    stated = plan.configs["train"].model.backbone.get("init_cfg")
    return "pretrained" if isinstance(stated, dict) and "checkpoint" in stated else "scratch"


def _finish(plan: Plan, labels: LabelSet) -> dict:
    out, size = plan.options.out, plan.options.size
    assert size is not None
    histories = {name: load_json(out / name / HISTORY_FILE) for name in plan.configs}
    pretraining = histories.pop("pretrain", None)
    with quietly():
        detectors = {name: _load_own_model(out / name / "model.pth") for name in histories}
    phases = [_phase_figures(name, histories[name], detectors[name], size) for name in histories]
    metrics: dict = {
        "size": size,
        "classes": labels.classes,
        "start": _start(plan),
        "phases": phases,
    }
    last = out / phases[-1]["name"]
    if pretraining is not None:
        metrics["pretraining"] = _effort(pretraining)
    if plan.options.speedup is not None:
        from mmrtad.workflows.timing import measured_speedup

        metrics["speedup"] = measured_speedup(detectors["train"], detectors[last.name], size)
    write_atomically(out / "model.pth", (last / "model.pth").read_bytes())
    write_json(out / "metrics.json", metrics)
    found = Detections.load(last / DETECTIONS_FILE)
    before, after = (conv_widths(detectors[name].state_dict()) for name in ("train", last.name))
    write_report(
        out / "report.html",
        Evaluation(labels.pictures("val"), found, labels.classes),
        summarise(labels),
        size,
        TrainingRecord(phases, histories, before, after),
    )
    return metrics
