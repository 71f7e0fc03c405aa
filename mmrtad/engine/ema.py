"""Weight averaging that suits a run of any length."""

from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.dist import all_reduce_params
from mmengine.hooks import EMAHook
from mmengine.runner import Runner
from torch import Tensor

from mmrtad.compat.hooks import let_ema_follow_loaded_widths, let_none_remove_any_default_hook
from mmrtad.compat.runner import unwrap_model
from mmrtad.pruning.hook import NO_AVERAGING, GroupFisherPruningHook

let_ema_follow_loaded_widths()
let_none_remove_any_default_hook()


@HOOKS.register_module()
class RunLengthEMAHook(EMAHook):
    """Averages over the last `window_share` of the steps so far, up to `max_window` steps.

    Validation sees the average, and a checkpoint has it under `state_dict`. The copy is made
    after loading, when the widths are final, and holds a shared conv once. Beside a pruning
    hook it stands down.
    """

    def __init__(self, window_share: float = 0.05, max_window: int = 5000) -> None:
        self.window_share, self.max_window = window_share, max_window
        self._current: list[Tensor] = []
        self._average: list[Tensor] = []
        self._by_key: dict[str, Tensor] = {}
        self._resumed: list[Tensor] | None = None

    def momentum(self, steps_done: int) -> float:
        """The weight of the latest step in the average."""
        return 1 / min(self.max_window, 1 + self.window_share * steps_done)

    def before_run(self, runner: Runner) -> None:
        """Do nothing: the parent's copy would be taken too early."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._resumed = checkpoint.get("unaveraged") if runner._resume else None

    def before_train(self, runner: Runner) -> None:
        if any(isinstance(hook, GroupFisherPruningHook) for hook in runner.hooks):
            runner.logger.info(NO_AVERAGING.format(type(self).__name__))
            return
        state = unwrap_model(runner).state_dict(keep_vars=True)
        floats = {id(t): t.detach() for t in state.values() if t.is_floating_point()}
        self._current = list(floats.values())
        self._average = [tensor.clone() for tensor in self._current]
        averages = dict(zip(floats, self._average, strict=True))
        self._by_key = {key: averages[id(t)] for key, t in state.items() if id(t) in averages}
        for tensor, saved in zip(self._current, self._resumed or (), strict=False):
            tensor.copy_(saved)
        self._resumed = None

    def after_train_iter(self, runner: Runner, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        if self._average:
            torch._foreach_lerp_(self._average, self._current, self.momentum(runner.iter))

    def after_train_epoch(self, runner: Runner) -> None:
        # Each rank has its own BatchNorm statistics, yet all must validate the same model.
        buffers = dict(unwrap_model(runner).named_buffers())
        all_reduce_params([t for key, t in self._by_key.items() if key in buffers], op="mean")

    def _swap_ema_parameters(self) -> None:
        for current, average in zip(self._current, self._average, strict=True):
            held = current.clone()
            current.copy_(average)
            average.copy_(held)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self._average:
            checkpoint["state_dict"].update({key: t.cpu() for key, t in self._by_key.items()})
            checkpoint["unaveraged"] = [tensor.cpu() for tensor in self._current]
