"""How long a plan will take on this device, and how many epochs fit in a given time."""

import logging
import time
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import median
from tempfile import TemporaryDirectory

import torch
from mmengine.dist import broadcast_object_list

from mmrtad.engine.progress import HistoryHook
from mmrtad.errors import InputError
from mmrtad.training.configs import label_datasets
from mmrtad.training.placement import runnable_config
from mmrtad.training.plan import Plan, total_batch
from mmrtad.training.runner import build_runner
from mmrtad.utils.images import read_image

logger = logging.getLogger(__name__)

_DEFAULT_MINUTES = 45
_FEWEST_DEFAULT_EPOCHS = 12  # a large set takes longer, as fewer would leave a poor model
_MOST_EPOCHS = 300
_READ_IMAGES = 8
_REHEARSED_EPOCHS = 4
_REHEARSED_STEPS = {"cpu": 1, "cuda": 8}  # in each; a GPU's steps overlap
# As multiples of the time for an image in training.
_PHASE_COSTS = {"prune": 1.2, "pretrain": 2.0}
_VALIDATION_COST = 0.35
_TEACHER_COST = 0.3


@dataclass(frozen=True)
class Pace:
    """The seconds that an image takes in training, and to read from its file."""

    training: float
    reading: float

    def minutes(self, plan: Plan) -> float:
        """The expected time for all of a plan's phases."""
        train, val = (len(plan.labels.images(split)) for split in ("train", "val"))
        seconds = 0.0
        for name, cfg in plan.phases.items():
            epochs, cost = cfg.train_cfg.max_epochs, _PHASE_COSTS.get(name, 1.0)
            if any(hook["type"] == "DistillationHook" for hook in cfg.get("custom_hooks") or ()):
                cost += _TEACHER_COST
            if name == "finetune":  # about half of a step's time follows the MACs
                cost *= (1 + (plan.options.keep or 1)) / 2
            seconds += train * (epochs * cost * self.training + self.reading)
            if cfg.val_cfg is not None:
                validations = max(1, epochs // cfg.train_cfg.val_interval)
                seconds += validations * val * (_VALIDATION_COST * self.training + self.reading)
        return seconds / 60


def measure_pace(plan: Plan) -> Pace:
    """Train on a few images for a few epochs, and keep nothing but the times."""
    with TemporaryDirectory(prefix="mmrtad-", ignore_cleanup_errors=True) as scratch:
        alone = {"train": plan.phases["train"]}
        cfg = runnable_config(replace(plan, phases=alone), "train")
        total = len(plan.labels.images("train"))
        steps = _REHEARSED_STEPS[plan.device.type]
        images = min(total, steps * total_batch(plan.options, plan.labels))
        for dataset in label_datasets(cfg.train_dataloader):
            dataset["indices"] = images
            if "cache_gb" in dataset:  # so that the same fraction is decoded again each epoch
                dataset["cache_gb"] *= images / total
        cfg.work_dir, cfg.train_cfg.max_epochs = scratch, _REHEARSED_EPOCHS
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        cfg.default_hooks.update(checkpoint=None, progress=None)
        runner = build_runner(cfg, plan.labels, quiet=True)
        runner.train()
    (history,) = (hook for hook in runner.hooks if isinstance(hook, HistoryHook))
    training = median(epoch["seconds"] / epoch["images"] for epoch in history.epochs[1:])
    shared = [Pace(training, _reading_seconds(plan))]
    broadcast_object_list(shared)  # all ranks must plan alike
    return shared[0]


def _reading_seconds(plan: Plan) -> float:
    images = plan.labels.images("train")
    sample, start = images[:: max(1, len(images) // _READ_IMAGES)], time.perf_counter()
    for image in sample:
        read_image(image.path, plan.options.size)
    return (time.perf_counter() - start) / len(sample)


def fit_to_time(plan: Plan, with_epochs: Callable[[int], Plan], may_choose: bool) -> Plan:
    """Say how long the run will take, after choosing its epochs if nothing has set them.

    Args:
        plan: With the epochs that the config or the size of the set asks for.
    """
    try:
        pace = measure_pace(plan)
    except torch.cuda.OutOfMemoryError:  # the run itself will find a batch that fits
        if plan.options.minutes:
            raise InputError("The GPU ran out of memory; give a smaller --batch.") from None
        return plan

    def epochs_within(minutes: float, most: int) -> int:
        return bisect_right(range(1, most + 1), minutes, key=lambda n: pace.minutes(with_epochs(n)))

    if budget := plan.options.minutes:
        if not (epochs := epochs_within(budget, _MOST_EPOCHS)):
            raise InputError(
                f"The shortest run takes about {pace.minutes(with_epochs(1)):.1f} minutes here;"
                " give more --minutes, or a smaller --size."
            )
        plan = with_epochs(epochs)
    elif may_choose:
        assert plan.options.epochs is not None
        epochs = epochs_within(_DEFAULT_MINUTES, plan.options.epochs)
        plan = with_epochs(max(epochs, _FEWEST_DEFAULT_EPOCHS))
    logger.info(
        f"Expect about {max(1, round(pace.minutes(plan)))} min, for {plan.options.epochs} epochs"
        f" at {plan.options.size} px. --minutes or --epochs sets another length."
    )
    return plan
