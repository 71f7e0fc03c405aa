"""The hook that prunes a detector while it trains."""

import math
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.dist import get_world_size
from mmengine.hooks import EMAHook, Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import BaseLoop, Runner
from torch import Tensor, nn

from mmrtad.errors import InputError
from mmrtad.pruning.groups import Graph, Group
from mmrtad.pruning.importance import FisherScores
from mmrtad.pruning.selection import (
    NORMALISATIONS,
    full_masks,
    live_widths,
    remove_channels,
    smallest_share,
)
from mmrtad.pruning.surgery import Masking, cut
from mmrtad.pruning.tracing import trace


def unwrapped_model(runner: Runner) -> Any:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def trace_detector(detector: nn.Module, size: int) -> Graph:
    return trace(detector, torch.zeros(1, 3, size, size, device=next(detector.parameters()).device))


def check_reachable(graph: Graph, keep: float) -> None:
    if not graph.groups:
        raise InputError("The model has no group of channels that can be pruned.")
    if keep < (floor := smallest_share(graph)):
        raise InputError(
            f"The model cannot be pruned to {keep:g} of its MACs, only to {floor:.3f}."
        )


def steps_needed(keep: float, interval: int, max_cut: float) -> int:
    return interval * math.ceil(round((1 - keep) / max_cut, 6))


@HOOKS.register_module()
class GroupFisherPruningHook(Hook):
    """Masks channels at even steps through the run, and cuts them after its last step.

    Weight averaging is switched off for the run: an average over changing masks would not
    be the network that was scored.

    Args:
        keep: The share of the MACs to keep.
        normalise: Divide scores by the `memory` or the `macs` that a channel takes.
        interval: The steps of scoring before each removal.
        max_cut: The run must be long enough for a removal to aim at no more than this
            share of the MACs.
        size: The picture size at which MACs are counted.
    """

    priority = "ABOVE_NORMAL"

    def __init__(
        self,
        keep: float,
        normalise: str = "memory",
        interval: int = 10,
        max_cut: float = 0.02,
        size: int = 640,
    ) -> None:
        if not 0 < keep < 1:
            raise InputError(f"The share of MACs to keep must be between 0 and 1, not {keep}.")
        if normalise not in NORMALISATIONS:
            raise InputError(f"normalise must be one of {NORMALISATIONS}, not {normalise!r}.")
        self.keep, self.normalise, self.size = keep, normalise, size
        self.interval, self.max_cut = interval, max_cut
        self.is_cut = False
        self._saved: dict | None = None
        self._epoch_scores: dict[Group, Tensor] = {}

    def before_run(self, runner: Runner) -> None:
        if isinstance(runner._train_loop, BaseLoop):  # built, so this is a training run
            runner._hooks = [hook for hook in runner.hooks if not isinstance(hook, EMAHook)]

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner._resume:
            self._saved = checkpoint.get("pruning")

    def before_train(self, runner: Runner) -> None:
        if self._saved is not None and self._saved["is_cut"]:
            self.is_cut = True
            return
        needed = steps_needed(self.keep, self.interval, self.max_cut)
        if runner.max_iters < needed or runner.iter >= runner.max_iters:
            raise InputError(
                f"Pruning to {self.keep:g} takes at least {needed} steps,"
                f" but this run has {runner.max_iters - runner.iter}; give it more epochs."
            )
        model = unwrapped_model(runner)
        self.device = next(model.parameters()).device
        self.graph = trace_detector(model, self.size)
        check_reachable(self.graph, self.keep)
        self.masks, self.scores = full_masks(self.graph), FisherScores(self.graph, self.device)
        if self._saved is not None:
            for group in self.masks:
                self.masks[group] = self._saved["masks"][group.name].cpu()
                self.scores.totals[group].copy_(
                    self._saved["scores"][group.name] / get_world_size()
                )
        self.masking = Masking(self.graph, self.masks, self.device)

    def after_train_iter(self, runner: Runner, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        if self.is_cut:
            raise InputError("This run has already been pruned; fine-tune its model instead.")
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        self.scores.finish_step(scaler.get_scale() if scaler else 1.0)
        steps_left = runner.max_iters - runner.iter - 1
        if steps_left % self.interval or runner.iter + 1 < self.interval:
            self.masking.renew()
            return
        self._remove(runner, self.keep + (1 - self.keep) * steps_left / runner.max_iters)
        if steps_left == 0:
            self.scores.detach()
            cut(unwrapped_model(runner), self.graph, self.masks)
            runner.optim_wrapper.optimizer.state.clear()
            self.is_cut = True

    def _remove(self, runner: Runner, share: float) -> None:
        before = live_widths(self.masks)
        scores = self.scores.over_ranks()
        remove_channels(self.graph, self.masks, scores, share, self.keep, self.normalise)
        self.masking = Masking(self.graph, self.masks, self.device)
        if (widths := live_widths(self.masks)) != before:
            self.scores.reset()
            left = self.graph.macs(widths) / self.graph.macs()
            runner.logger.info(f"Pruning: {left:.1%} of the MACs left")

    def after_train_epoch(self, runner: Runner) -> None:
        # Here, where every rank takes part; only rank 0 saves.
        self._epoch_scores = {} if self.is_cut else self.scores.over_ranks()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["pruning"] = {"is_cut": self.is_cut}
        if not self.is_cut:
            scores = self._epoch_scores or self.scores.totals
            checkpoint["pruning"]["masks"] = {g.name: mask for g, mask in self.masks.items()}
            checkpoint["pruning"]["scores"] = {g.name: score for g, score in scores.items()}
