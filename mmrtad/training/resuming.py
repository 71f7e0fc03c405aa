"""Going on with the run in a folder, under the configs that it began with, or refusing to."""

import logging
from dataclasses import replace
from pathlib import Path

from mmengine import Config

from mmrtad.errors import InputError
from mmrtad.training.identity import config_difference, option_difference
from mmrtad.training.options import FitOptions
from mmrtad.training.plan import Plan
from mmrtad.training.run_data import count_lost
from mmrtad.training.run_folder import RUN_FILE, describe_difference, different_run, is_finished
from mmrtad.training.stored_configs import flatten, from_plain

logger = logging.getLogger(__name__)

_SCHEDULE = ("size", "epochs", "keep", "finetune_epochs")


def as_first_planned(options: FitOptions, earlier: dict, recipe: Config) -> FitOptions:
    """The options with what the earlier attempt measured or chose for its machine."""
    is_timed = options.minutes or not (options.epochs or recipe.train_cfg.max_epochs)
    if is_timed and "given" in earlier and "epochs" not in earlier["given"]:
        options = replace(options, epochs=earlier["epochs"])
    if options.speedup is not None and earlier.get("speedup") == options.speedup:
        options = replace(options, keep=earlier["keep"])
    return replace(options, batch=earlier.get("batch") or options.batch)


def with_schedule_of(earlier: dict, options: FitOptions) -> FitOptions:
    """The options with the earlier attempt's values for those that have computed defaults."""
    return replace(options, **{name: earlier[name] for name in _SCHEDULE})


def resume(plan: Plan, record: dict, earlier: dict, batch: int | None) -> tuple[Plan, dict]:
    """The plan and record to go on with, if the earlier run is this one.

    Defaults follow the release and the data. If either has changed, only what the user gave is
    compared.

    Args:
        plan: Made from `as_first_planned`, with `record` as its description.
        batch: As given now. A run that is not finished may go on with a smaller one.
    """
    out = plan.options.out
    if "phases" not in earlier:
        raise different_run(out, "not one of fit's")
    is_over = all(is_finished(out / phase) for phase in earlier["phases"])
    if earlier.get("latest_data", earlier["data"]) != record["data"]:
        lost = 0 if earlier["data"] == record["data"] else count_lost(out, plan.labels)
        if is_over or lost is None:
            raise different_run(out, "other data")
        logger.info(f"Pictures that are gone since {out} began, and are left out: {lost}")
    has_same_defaults = all(earlier[key] == record[key] for key in ("release", "data"))
    difference = option_difference(earlier, record, defaults_count=has_same_defaults)
    if has_same_defaults:
        difference = difference or config_difference(earlier, record)
    if difference:
        raise different_run(out, difference)

    first_batch = earlier["batch"]
    latest_batch = earlier.get("latest_batch", first_batch)
    batch = batch or latest_batch
    if batch > first_batch or (is_over and batch not in (first_batch, latest_batch)):
        raise different_run(out, describe_difference("batch", first_batch, batch))
    options, phases = replace(plan.options, batch=batch), plan.phases
    if not has_same_defaults:
        if not is_over:
            logger.info(f"{out} goes on under the configs that it began with.")
        options = with_schedule_of(earlier, options)
        _refuse_foreign_code(out, earlier, record)
        phases = {name: Config(from_plain(cfg)) for name, cfg in earlier["phases"].items()}
    record = (
        earlier if is_over else earlier | {"latest_batch": batch, "latest_data": record["data"]}
    )
    return replace(plan, options=options, phases=phases), record


def _refuse_foreign_code(out: Path, earlier: dict, now: dict) -> None:
    """A registry imports any dotted `type`, and a folder may have come from anyone."""
    stored, own = (
        {str(value) for name, value in flatten(record["phases"]) if name.endswith("type")}
        for record in (earlier, now)
    )
    if foreign := sorted(name for name in stored - own if "." in name):
        raise InputError(f"{out / RUN_FILE} names {foreign[0]!r}, which this run's model does not.")
