"""Going on with the run in a folder, under the configs that it began with, or refusing to."""

import logging
from dataclasses import replace
from pathlib import Path

from mmengine import Config

from mmrtad.errors import InputError
from mmrtad.training.identity import config_difference, option_difference
from mmrtad.training.options import FitOptions
from mmrtad.training.plan import Plan
from mmrtad.training.run_folder import RUN_FILE, describe_difference, different_run, is_finished
from mmrtad.training.stored_configs import flatten, from_plain

logger = logging.getLogger(__name__)

_SCHEDULE = ("size", "epochs", "keep", "finetune_epochs")


def as_first_planned(options: FitOptions, earlier: dict) -> FitOptions:
    """The options with what the earlier attempt measured or chose for its machine."""
    if options.speedup is not None and earlier.get("speedup") == options.speedup:
        options = replace(options, keep=earlier["keep"])
    return replace(options, batch=earlier.get("batch") or options.batch)


def with_schedule_of(earlier: dict, options: FitOptions) -> FitOptions:
    """The options with the earlier attempt's values for those that have computed defaults."""
    return replace(options, **{name: earlier[name] for name in _SCHEDULE})


def resume(plan: Plan, record: dict, earlier: dict, batch: int | None) -> tuple[Plan, dict]:
    """The plan and record to go on with, if the earlier run is this one.

    Another release has other defaults, so then only what the user gave is compared.

    Args:
        plan: Made from `as_first_planned`, with `record` as its description.
        batch: As given now. A run that is not finished may go on with a smaller one.
    """
    out = plan.options.out
    if earlier.get("data") != record["data"] or "phases" not in earlier:
        raise different_run(out, "other data")
    is_same_release = earlier.get("release") == record["release"]
    difference = option_difference(earlier, record, defaults_count=is_same_release)
    if is_same_release:
        difference = difference or config_difference(earlier, record)
    if difference:
        raise different_run(out, difference)

    is_over = all(is_finished(out / phase) for phase in earlier["phases"])
    first_batch = earlier["batch"]
    latest_batch = earlier.get("latest_batch", first_batch)
    batch = batch or latest_batch
    if batch > first_batch or (is_over and batch not in (first_batch, latest_batch)):
        raise different_run(out, describe_difference("batch", first_batch, batch))
    options, phases = replace(plan.options, batch=batch), plan.phases
    if not is_same_release:
        if not is_over:
            logger.info(f"{out} goes on under the configs that it began with.")
        options = with_schedule_of(earlier, options)
        _refuse_foreign_code(out, earlier, record)
        phases = {name: Config(from_plain(cfg)) for name, cfg in earlier["phases"].items()}
    record = earlier if is_over else earlier | {"latest_batch": batch}
    return replace(plan, options=options, phases=phases), record


def _refuse_foreign_code(out: Path, earlier: dict, now: dict) -> None:
    """A registry imports any dotted `type`, and a folder may have come from anyone."""
    stored, own = (
        {str(value) for name, value in flatten(record["phases"]) if name.endswith("type")}
        for record in (earlier, now)
    )
    if foreign := sorted(name for name in stored - own if "." in name):
        raise InputError(f"{out / RUN_FILE} names {foreign[0]!r}, which this run's model does not.")
