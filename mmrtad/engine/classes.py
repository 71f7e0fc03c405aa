"""Keeps the classes of the data, the config and the loaded weights in agreement."""

from collections.abc import Sequence
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner
from torch import Tensor

from mmrtad.compat.runner import unwrap_model
from mmrtad.datasets.metric import LabelMetric
from mmrtad.errors import InputError, list_first
from mmrtad.evaluation.evaluation import class_positions
from mmrtad.models.detector import PrunableDetector


def fit_head_to_data(model: Any, classes: Sequence[str]) -> None:
    """Settle the class count: the data's, which a count in the config must equal."""
    if isinstance(model, PrunableDetector) and model.stated_classes is None:
        model.set_class_count(len(classes))
    elif hasattr(model, "bbox_head") and model.bbox_head.num_classes != len(classes):
        raise InputError(
            f"The config says num_classes={model.bbox_head.num_classes}, but the data has"
            f" {len(classes)} classes, {list(classes)}; with model.bbox_head.num_classes=None"
            " the count comes from the data."
        )


def label_metrics(loop: Any) -> list[LabelMetric]:
    """The `LabelMetric`s of a validation or test loop."""
    metrics = loop.evaluator.metrics if isinstance(loop, BaseLoop) else ()  # else not yet built
    return [metric for metric in metrics if isinstance(metric, LabelMetric)]


@HOOKS.register_module()
class ClassNamesHook(Hook):
    """Matches a loaded checkpoint's classes to the data's, by name."""

    priority = "HIGH"

    def before_train(self, runner: Runner) -> None:
        """Refuse a head that no loop has fitted to the data."""
        model, classes = unwrap_model(runner), runner.train_dataloader.dataset.metainfo["classes"]
        is_unstated = isinstance(model, PrunableDetector) and model.stated_classes is None
        if is_unstated and model.bbox_head.num_classes != len(classes):
            raise InputError(
                "Only RTADTrainLoop takes the class count from the data; with another loop, set"
                f" model.bbox_head.num_classes={len(classes)}."
            )

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        saved = checkpoint.get("meta", {}).get("dataset_meta", {}).get("classes")
        if not isinstance(runner._train_loop, BaseLoop):  # only evaluating
            if saved:
                for metric in label_metrics(runner._val_loop) + label_metrics(runner._test_loop):
                    metric.score_by_name(saved)
            return
        classes = runner.train_dataloader.dataset.metainfo["classes"]
        if saved is not None and tuple(saved) == tuple(classes):
            return
        if runner._resume:
            raise InputError(
                f"The run to resume has the classes {saved}, but the data has {classes}."
            )
        state = checkpoint.get("state_dict", checkpoint)
        state.update(_new_predictors(unwrap_model(runner), state, saved or (), classes))
        runner.logger.warning(
            f"The weights are for the classes ({list_first(saved or (), 20)}), and the data has"
            f" ({list_first(classes, 20)}):"
            " all but the class predictors were loaded."
        )


def _new_predictors(
    model: PrunableDetector, state: dict, saved: Sequence[str], classes: Sequence[str]
) -> dict[str, Tensor]:
    """Freshly initialised class predictors. A class of the same name keeps its row."""
    own, predictors = model.state_dict(), {}
    for key, rows in model.class_predictors().items():
        if key in state:
            fresh = own[key][:, : state[key].shape[1]] if own[key].ndim > 1 else own[key]
            predictors[key] = fresh = fresh.cpu().clone()
            if rows == (1, 1) and fresh.shape[1:] == state[key].shape[1:]:
                for row, position in enumerate(class_positions(classes, saved)):
                    if position < len(saved):
                        fresh[row] = state[key][position]
    return predictors
