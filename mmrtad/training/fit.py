"""`mmrtad fit`: options, plan, checks, run. Whatever is unfinished is resumed."""

import gc
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from mmengine import Config
from mmengine.dist import barrier, broadcast_object_list, is_distributed, is_main_process

from mmrtad.compat.devices import describe_device
from mmrtad.compat.runner import isolated, resume_from
from mmrtad.engine.checkpoints import input_size
from mmrtad.engine.progress import HISTORY_FILE
from mmrtad.errors import InputError
from mmrtad.labels.loading import load_json
from mmrtad.labels.reading import read_labels
from mmrtad.labels.record import LabelSet
from mmrtad.labels.summary import summarise
from mmrtad.training.checks import (
    check_classes_are_kept,
    check_options,
    check_options_are_used,
    check_plan,
    starting_detector,
)
from mmrtad.training.identity import describe_run
from mmrtad.training.options import FitOptions
from mmrtad.training.placement import runnable_config
from mmrtad.training.plan import Plan, plan_phases
from mmrtad.training.published import with_stock_start
from mmrtad.training.recipe import load_recipe
from mmrtad.training.resuming import as_first_planned, resume
from mmrtad.training.run_data import save_split, split_for_run, splits_known_to
from mmrtad.training.run_folder import RUN_FILE, claim, earlier_run, is_finished
from mmrtad.training.run_of_0_2 import is_of_0_2, upgrade_record
from mmrtad.training.runner import build_runner, start
from mmrtad.training.summary import FitResult, write_summary
from mmrtad.training.timetable import fit_to_time
from mmrtad.utils.files import write_atomically, write_json

logger = logging.getLogger(__name__)

_SUMMARY_FILES = ("model.pth", "metrics.json", "report.html")


@dataclass(frozen=True)
class Run:
    """A checked plan, the record to keep with it, and the one that its folder holds so far."""

    plan: Plan
    record: dict
    earlier: dict
    may_shrink: bool  # its batch, which the user did not give
    may_undo_pruning: bool  # likewise


@isolated()
def fit(options: FitOptions) -> FitResult:
    """Read the labels, run each phase that is not finished, and write the summary."""
    check_options(options)
    options = with_stock_start(options)
    device = start(options.device)
    labels = read_labels(options.data, options)
    labels = split_for_run(labels, options.out, splits_known_to(options.init, options))
    logger.info(summarise(labels, options.size))
    run = prepare(options, labels, device, is_timed=True)
    if not run.earlier:  # a run that an earlier release let begin may end
        check_options_are_used(options, run.plan)
        if options.init is not None:
            check_classes_are_kept(options.init, labels, options)
    return execute(run)


def prepare(
    given: FitOptions, labels: LabelSet, device: torch.device, is_timed: bool = False
) -> Run:
    """Plan and check a run on labels that are split. It writes nothing, in case it refuses.

    Args:
        is_timed: Without `--epochs`, a new run's length follows the device too.
    """
    recipe, earlier = load_recipe(given, labels), earlier_run(given.out)
    options = as_first_planned(given, earlier, recipe)
    if options.speedup is not None and options.keep is None:
        options = replace(options, keep=_measure_keep(recipe, options))
    plan = plan_phases(recipe, options, labels, device)
    record = describe_run(plan, given)
    if earlier:
        upgraded = upgrade_record(earlier, recipe, plan) if is_of_0_2(earlier) else earlier
        plan, record = resume(plan, record, upgraded, given.batch)
    check_plan(plan)
    logger.info(_describe_context(plan))
    logger.info(f"Training on {describe_device(device)}, in batches of {plan.options.batch}.")
    if is_timed and not (earlier or given.epochs):
        plan = fit_to_time(
            plan,
            lambda epochs: plan_phases(recipe, replace(options, epochs=epochs), labels, device),
            may_choose=not recipe.train_cfg.max_epochs,
        )
        record = describe_run(plan, given)
    is_unasked = not (given.keep or given.speedup)
    return Run(plan, record, earlier, may_shrink=given.batch is None, may_undo_pruning=is_unasked)


def _describe_context(plan: Plan) -> str:
    data = "come from fixed cameras" if plan.labels.fixed_cameras else "are not a fixed camera's"
    if plan.phases["train"].model.get("context"):
        return f"Context is on: neighbouring frames are used too. The pictures {data}."
    return f"Context is off: each picture is looked at alone. The pictures {data}."


def _measure_keep(recipe: Config, options: FitOptions) -> float:
    """On the first rank alone, since timings vary and all ranks must agree."""
    shared = [1.0]
    if is_main_process():
        from mmrtad.training.timing import fraction_for_speedup

        size, detector = input_size(recipe), starting_detector(recipe.model, options.init)
        assert size is not None and options.speedup is not None
        shared = [fraction_for_speedup(detector, size, options.speedup)]
    broadcast_object_list(shared)
    return shared[0]


def execute(run: Run) -> FitResult:
    """Claim the run's folder, run its unfinished phases, and write the summary."""
    plan, out = run.plan, run.plan.options.out
    # 0.2.0 may have validated on images that are now left out, so its own summary must stand.
    has_summary = all((out / name).exists() for name in _SUMMARY_FILES)
    keeps_summary = has_summary and plan.labels.digest_in_0_2
    verdict: tuple = ()
    with claim(out, run.record, replaces=run.earlier):
        if is_main_process():
            save_split(out, plan.labels)
            if plan.options.trained is not None:
                _copy_phase(plan.options.trained / "train", out / "train")
        barrier()
        for phase in plan.phases:
            while not _run_phase(plan, phase):
                plan = _with_half_the_batch(plan, run)
        if is_main_process() and not keeps_summary:
            verdict = write_summary(plan, run.may_undo_pruning)
        barrier()
    metrics = load_json(out / "metrics.json")
    return FitResult(out / "model.pth", out / "report.html", metrics, *verdict)


def _copy_phase(source: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name in ("model.pth", HISTORY_FILE):  # the history last: it marks a finished phase
        write_atomically(folder / name, (source / name).read_bytes())


def _with_half_the_batch(plan: Plan, run: Run) -> Plan:
    """Several ranks would have to agree first, and the others are waiting in a step."""
    batch = plan.options.batch
    assert batch is not None
    if batch == 1 or not run.may_shrink or is_distributed():
        advice = f"repeat the command with --batch {batch // 2}, and it goes on"
        raise InputError(
            f"The GPU ran out of memory at a batch of {batch};"
            f" {advice if batch > 1 else 'free some, or use a smaller --size'}."
        )
    logger.warning(f"The GPU ran out of memory at a batch of {batch}; going on with {batch // 2}.")
    gc.collect()
    torch.cuda.empty_cache()
    write_json(plan.options.out / RUN_FILE, run.record | {"latest_batch": batch // 2})
    return replace(plan, options=replace(plan.options, batch=batch // 2))


def _run_phase(plan: Plan, phase: str) -> bool:
    """Run what is left of a phase. False if the GPU's memory ran out."""
    folder = plan.options.out.absolute() / phase
    if is_finished(folder):
        logger.info(f"{phase}: finished earlier")
        return True
    checkpoint = folder / "last.pth"
    can_resume = checkpoint.exists()
    runner = build_runner(runnable_config(plan, phase), plan.labels, quiet=True)
    if can_resume:
        logger.info(f"{phase}: resuming from {checkpoint}")
        resume_from(runner, str(checkpoint))
    try:
        runner.train()
    except torch.cuda.OutOfMemoryError:
        return False
    del runner
    gc.collect()  # the Runner is full of cycles, and holds the image cache
    barrier()
    return True
