"""The hook that prunes a detector while it trains."""

import math
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import broadcast_object_list, get_world_size, is_main_process
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import BaseLoop, Runner
from torch import Tensor

from mmrtad.compat.runner import unwrap_model
from mmrtad.errors import InputError
from mmrtad.pruning.detectors import out_of_reach, rehearse, trace_detector
from mmrtad.pruning.groups import Cost, Graph, Group
from mmrtad.pruning.importance import FisherScores
from mmrtad.pruning.latency import LayerTimes, latency_cost, time_layers
from mmrtad.pruning.loading import mark_as_pruned
from mmrtad.pruning.selection import (
    full_masks,
    live_widths,
    remove_channels,
    smallest_fraction,
)
from mmrtad.pruning.surgery import Masking, cut

COSTS = {"memory": "activation memory", "macs": "MACs", "latency": "convs' time"}
NO_AVERAGING = "{} is off while pruning: an average over changing masks is not the scored network."


def check_reachable(graph: Graph, keep: float, budget: Cost, name: str = "MACs") -> None:
    """Refuse a `keep` that not even the narrowest network meets."""
    if not graph.groups:
        raise InputError("The model has no group of channels that can be pruned.")
    if keep < (floor := smallest_fraction(graph, budget)):
        raise InputError(
            f"The model cannot be pruned to {keep:g} of its {name}, only to {floor:.3f}."
        )


def steps_needed(keep: float, interval: int, max_cut: float) -> int:
    """The fewest training steps in which the hook can prune to `keep`."""
    return interval * math.ceil(round((1 - keep) / max_cut, 6))


@HOOKS.register_module()
class GroupFisherPruningHook(Hook):
    """Masks channels at even steps through the run, and cuts them after its last step.

    Args:
        keep: The fraction of the budget to keep.
        normalise: Divide scores by the `memory`, `macs` or `latency` that a channel takes.
            Latency is measured when the run starts, in OpenVINO on this machine's CPU.
        budget: Which of those three `keep` is a fraction of.
        interval: The steps of scoring before each removal.
        max_cut: The run must be long enough for a removal to aim at no more than this
            fraction of the budget.
        size: The image size at which costs are counted.
    """

    priority = "ABOVE_NORMAL"

    def __init__(
        self,
        keep: float,
        normalise: str = "memory",
        interval: int = 10,
        max_cut: float = 0.02,
        size: int = 640,
        budget: str = "macs",
    ) -> None:
        if not 0 < keep < 1:
            raise InputError(f"The share to keep must be between 0 and 1, not {keep}.")
        for option, cost in (("normalise", normalise), ("budget", budget)):
            if cost not in COSTS:
                raise InputError(f"{option} must be one of {', '.join(COSTS)}, not {cost!r}.")
        self.keep, self.normalise, self.budget, self.size = keep, normalise, budget, size
        self.interval, self.max_cut = interval, max_cut
        self.is_cut = False
        self._saved: dict | None = None
        self._times: LayerTimes = []
        self._epoch_scores: dict[Group, Tensor] = {}

    def before_run(self, runner: Runner) -> None:
        """Switch off MMEngine's `EMAHook`, and say so. Ours stands down by itself."""
        if not isinstance(runner._train_loop, BaseLoop):  # not built, so only evaluating
            return
        for hook in runner.hooks:
            if isinstance(hook, EMAHook) and hasattr(hook, "ema_cfg"):
                runner._hooks = [other for other in runner.hooks if other is not hook]
                runner.logger.info(NO_AVERAGING.format(type(hook).__name__))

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
        model = unwrap_model(runner)
        self.device = next(model.parameters()).device
        rehearse(model, self.size)
        self.graph = trace_detector(model, self.size)
        self.costs = {"memory": self.graph.memory, "macs": self.graph.macs}
        if "latency" in (self.normalise, self.budget):
            self._times = (self._saved or {}).get("times", [])
            if len(self._times) != len(self.graph.convs):
                self._times = self._time_layers()
            self.costs["latency"] = latency_cost(self.graph, self._times)
        check_reachable(self.graph, self.keep, self.costs[self.budget], COSTS[self.budget])
        runner.logger.info(
            f"Pruning: {len(self.graph.groups)} groups of channels in"
            f" {self.graph.macs() / 1e9:.4g} GMACs at {self.size} px."
            f" Out of reach: {out_of_reach(self.graph)}."
        )
        self.masks, self.scores = full_masks(self.graph), FisherScores(self.graph, self.device)
        for group in self.masks:
            if self._saved is not None and group.name in self._saved["masks"]:
                self.masks[group] = self._saved["masks"][group.name].cpu()
                score = self._saved["scores"][group.name]
                self.scores.totals[group].copy_(score / get_world_size())
        self.masking = Masking(self.graph, self.masks, self.device)

    def _time_layers(self) -> LayerTimes:
        """On one rank, since all must make the same cuts."""
        shared = [time_layers(self.graph) if is_main_process() else []]
        broadcast_object_list(shared)
        return shared[0]

    def ranking(self) -> tuple[dict[Group, Tensor], Cost]:
        """Each channel's score, and the cost by which scores are divided."""
        return self.scores.over_ranks(), self.costs[self.normalise]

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
            mark_as_pruned(unwrap_model(runner))
            cut(unwrap_model(runner), self.graph, self.masks)
            runner.optim_wrapper.optimizer.state.clear()
            self.is_cut = True

    def _remove(self, runner: Runner, fraction: float) -> None:
        before, budget = live_widths(self.masks), self.costs[self.budget]
        remove_channels(self.masks, *self.ranking(), budget, fraction, self.keep)
        self.masking = Masking(self.graph, self.masks, self.device)
        if (widths := live_widths(self.masks)) != before:
            self.scores.reset()
            left = budget(widths) / budget()
            runner.logger.info(f"Pruning: {left:.1%} of the {COSTS[self.budget]} left")

    def after_train_epoch(self, runner: Runner) -> None:
        # Here, where every rank takes part; only rank 0 saves.
        self._epoch_scores = {} if self.is_cut else self.scores.over_ranks()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["pruning"] = {"is_cut": self.is_cut, "times": self._times}
        if not self.is_cut:
            scores = self._epoch_scores or self.scores.totals
            checkpoint["pruning"]["masks"] = {g.name: mask for g, mask in self.masks.items()}
            checkpoint["pruning"]["scores"] = {g.name: score for g, score in scores.items()}
