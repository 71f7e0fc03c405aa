"""The learning rate and the stage switch, both as fractions of the run's actual length."""

import math
from collections.abc import Iterator
from typing import Any

from mmcv.transforms import Compose
from mmdet.registry import HOOKS, PARAM_SCHEDULERS
from mmengine.hooks import Hook
from mmengine.optim import _ParamScheduler
from mmengine.runner import IterBasedTrainLoop, Runner

from mmrtad.compat.runner import unwrap_model
from mmrtad.datasets.batch_augment import BatchAugmenter
from mmrtad.datasets.cached_dataset import CachedLabelDataset
from mmrtad.errors import InputError

LOADING_STEPS = ("LoadImageFromFile", "LoadAnnotations")  # what the image cache stands in for
BEYOND_BATCHES = (
    "Under batched augmentation, {} takes effect only through `mim train mmrtad` or `mmrtad`."
)


@PARAM_SCHEDULERS.register_module()
class FlatCosineLR(_ParamScheduler):
    """Linear warm-up, flat for `flat_share` of the run, then a cosine down to `floor`.

    Args:
        end: The run's steps. The Runner supplies it when the config says `by_epoch=False`.
        warmup_steps: Shortened to `warmup_share` of the run where that is less.
        peak: The flat rate, as a fraction of the optimiser's. `floor` is a fraction of this.
    """

    def __init__(
        self,
        optimizer: Any,
        end: int,
        by_epoch: bool,
        warmup_steps: int = 1000,
        warmup_share: float = 0.1,
        flat_share: float = 0.5,
        peak: float = 1.0,
        floor: float = 0.05,
    ) -> None:
        if by_epoch:
            raise InputError("FlatCosineLR counts steps, so it needs by_epoch=False.")
        self.warmup = max(1, min(warmup_steps, round(warmup_share * end)))
        self.flat_end = flat_share * end
        self.peak, self.floor = peak, floor
        super().__init__(optimizer, param_name="lr", end=end, by_epoch=False)

    def _get_value(self) -> list[float]:
        step = self.last_step
        decayed = max(0, step - self.flat_end) / max(1, self.end - self.flat_end)
        cosine = self.floor + (1 - self.floor) * (1 + math.cos(math.pi * decayed)) / 2
        factor = self.peak * min(1, (step + 1) / self.warmup) * cosine
        return [base * factor for base in self.base_values]

    def seek(self, step: int) -> None:
        """Set the learning rate to that of `step`."""
        self.last_step = self._global_step = step
        for group, value in zip(self.optimizer.param_groups, self._get_value(), strict=True):
            group["lr"] = value

    def state_dict(self) -> dict:
        """Save only the step, so that a run resumed with more epochs follows the new count."""
        return {"step": self._global_step}

    def load_state_dict(self, state_dict: dict) -> None:
        """Go to the saved step."""
        self.seek(state_dict["step"])


@HOOKS.register_module()
class StageSwitchHook(Hook):
    """Ends Mosaic and MixUp for the last `final_share` of the epochs, or of the steps.

    Args:
        final_pipeline: What replaces the data set's pipeline, if it is one that mixes images.
            `BatchAugmenter` is switched without one.
    """

    def __init__(self, final_share: float = 20 / 300, final_pipeline: list | None = None) -> None:
        self.final_share = final_share
        # Built now, so that a mistake in it stops the run at its start and not near its end.
        self.final_pipeline = Compose(final_pipeline) if final_pipeline else None
        self._has_switched = False

    def switch_epoch(self, max_epochs: int) -> int:
        """The first epoch of the second stage, counted from 0."""
        at_least_one = self.final_share > 0 and max_epochs > 1
        return max_epochs - max(int(at_least_one), round(self.final_share * max_epochs))

    def before_train(self, runner: Runner) -> None:
        """Refuse a run in which no switch would show."""
        is_batched = isinstance(unwrap_model(runner).data_preprocessor, BatchAugmenter) and any(
            isinstance(dataset, CachedLabelDataset)
            for dataset in inner_datasets(runner.train_dataloader.dataset)
        )
        if is_batched and self.final_pipeline is not None:
            raise InputError(BEYOND_BATCHES.format("final_pipeline"))
        if self.final_share and not is_batched and self.final_pipeline is None:
            raise InputError("StageSwitchHook has nothing to switch; give it a final_pipeline.")

    def before_train_epoch(self, runner: Runner) -> None:
        if not isinstance(runner.train_loop, IterBasedTrainLoop):
            self._set_stage(runner, runner.epoch >= self.switch_epoch(runner.max_epochs))

    def after_train_iter(self, runner: Runner, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        """In a loop that counts steps, switch before the next batch is drawn."""
        loop = runner.train_loop
        is_waiting = isinstance(loop, IterBasedTrainLoop) and not self._has_switched
        if is_waiting and self.switch_epoch(runner.max_iters) <= runner.iter + 1 < runner.max_iters:
            self._set_stage(runner, is_final=True)
            loop.dataloader_iterator._iterator = iter(runner.train_dataloader)

    def _set_stage(self, runner: Runner, is_final: bool) -> None:
        preprocessor = unwrap_model(runner).data_preprocessor
        if isinstance(preprocessor, BatchAugmenter):
            preprocessor.start_epoch(is_final)
        if is_final and not self._has_switched:
            self._has_switched = True
            runner.logger.info("Second stage: large-scale jitter, without Mosaic or MixUp")
            if self.final_pipeline is not None:
                for dataset in inner_datasets(runner.train_dataloader.dataset):
                    dataset.pipeline = self.final_pipeline
                runner.train_dataloader._iterator = None  # persistent workers hold the old one


def refuse_unused_augmentation(outer: Any, preprocessor: Any) -> None:
    """Refuse what batched augmentation would pass over. Our commands have made way for it."""
    for dataset in inner_datasets(outer):
        if isinstance(dataset, CachedLabelDataset):
            if any(
                type(step).__name__ not in LOADING_STEPS for step in dataset.pipeline.transforms
            ):
                raise InputError(BEYOND_BATCHES.format("pipeline"))
            if getattr(preprocessor, "batch_augments", None):
                raise InputError(BEYOND_BATCHES.format("batch_augments"))


def inner_datasets(dataset: Any) -> Iterator[Any]:
    """The data sets inside wrappers such as RepeatDataset and ConcatDataset."""
    if "pipeline" in vars(dataset) or not vars(dataset).keys() & {"dataset", "datasets"}:
        yield dataset
    else:
        for inner in getattr(dataset, "datasets", None) or [dataset.dataset]:
            yield from inner_datasets(inner)
