"""Making the data sets give context when the model takes it."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmrtad.compat.runner import unwrap_model
from mmrtad.datasets.batch_augment import BatchAugmenter
from mmrtad.datasets.cached_dataset import CachedLabelDataset
from mmrtad.datasets.context_source import ContextSource
from mmrtad.datasets.label_dataset import LabelDataset
from mmrtad.datasets.neighbour_sampling import NeighbourSampler
from mmrtad.datasets.transforms import LetterboxResize
from mmrtad.engine.schedule import inner_datasets
from mmrtad.errors import InputError


def _takes_context(runner: Runner) -> bool:
    return getattr(unwrap_model(runner), "context", None) is not None


def _source(dataset: LabelDataset, size: int) -> ContextSource:
    return ContextSource([dataset.record(index) for index in range(len(dataset))], size)


@HOOKS.register_module()
class ContextHook(Hook):
    """Has the data sets add neighbouring frames whenever the model has a `context`.

    Args:
        sampling: The options of `NeighbourSampler`.
    """

    def __init__(self, **sampling: Any) -> None:
        self.sampler = NeighbourSampler(**sampling)
        self._loaded_context: bool | None = None  # training may add or drop it, but no test may

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if "architecture" in checkpoint:
            self._loaded_context = bool(checkpoint["architecture"].get("context"))

    def before_train(self, runner: Runner) -> None:
        if not _takes_context(runner):
            return
        is_batched = isinstance(unwrap_model(runner).data_preprocessor, BatchAugmenter)
        for dataset in inner_datasets(runner.train_dataloader.dataset):
            if not (is_batched and isinstance(dataset, CachedLabelDataset)):
                raise InputError(
                    "model.context needs batched augmentation; build on a config such as"
                    " rtad_batched.py."
                )
            dataset.context = _source(dataset, dataset.size), self.sampler
        if runner.val_loop is not None:  # now, so that a refusal does not wait for an epoch
            self.before_val(runner)

    def before_train_epoch(self, runner: Runner) -> None:
        self.sampler.seed = runner.seed, runner.epoch

    def before_val(self, runner: Runner) -> None:
        if _takes_context(runner):
            _add_context_to(runner.val_dataloader.dataset)

    def before_test(self, runner: Runner) -> None:
        if self._loaded_context not in (None, _takes_context(runner)):
            having, lacking = ("model", "config") if self._loaded_context else ("config", "model")
            raise InputError(f"The {having} has a context and the {lacking} has none.")
        if _takes_context(runner):
            _add_context_to(runner.test_dataloader.dataset)


def _add_context_to(outer: Any) -> None:
    for dataset in inner_datasets(outer):
        steps = [step for step in dataset.pipeline.transforms if isinstance(step, LetterboxResize)]
        if not (steps and isinstance(dataset, LabelDataset)):
            raise InputError("model.context is scored only with LabelDataset and LetterboxResize.")
        steps[0].context = steps[0].context or _source(dataset, steps[0].size)
