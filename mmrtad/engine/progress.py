"""A run's record of loss, speed and AP, and its progress bar."""

import time
from pathlib import Path
from statistics import fmean
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmrtad.datasets.metric import STOCK_NAMES
from mmrtad.engine.classes import label_metrics
from mmrtad.utils.files import write_json
from mmrtad.utils.progress import progress_bar

HISTORY_FILE = "history.json"


def validation_ap(metrics: dict) -> float | None:
    """The AP from 0 to 100, from our metric or mmdet's, under any prefix."""
    by_name = {key.rpartition("/")[2]: value for key, value in metrics.items()}
    if "ap" in by_name:
        return by_name["ap"]
    return 100 * by_name["bbox_mAP"] if "bbox_mAP" in by_name else None


@HOOKS.register_module()
class HistoryHook(Hook):
    """Writes one entry for each epoch to `history.json`. It is a finished run's last file."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self.epochs: list[dict] = []

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner._resume:
            self.epochs = checkpoint.get("history", [])

    def before_train_epoch(self, runner: Runner) -> None:
        self._losses: list[float] = []
        self._start = time.perf_counter()

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._losses.append(float(outputs["loss"]))

    def after_train_epoch(self, runner: Runner) -> None:
        entry = {
            "epoch": runner.epoch + 1,
            "loss": fmean(self._losses),
            "images": len(runner.train_dataloader.dataset),
            "seconds": time.perf_counter() - self._start,
        }
        self.epochs.append(entry)

    def before_val_epoch(self, runner: Runner) -> None:
        self._start = time.perf_counter()

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        if self.epochs:
            self.epochs[-1]["val_seconds"] = time.perf_counter() - self._start
            prefix = next((f"{own.prefix}/" for own in label_metrics(runner.val_loop)), "")
            self.epochs[-1]["val"] = {
                key.removeprefix(prefix): value
                for key, value in (metrics or {}).items()
                if isinstance(value, float) and not key.endswith(tuple(STOCK_NAMES))
            }

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["history"] = self.epochs

    def after_train(self, runner: Runner) -> None:
        if is_main_process():
            write_json(Path(runner.work_dir, HISTORY_FILE), self.epochs)


@HOOKS.register_module()
class ProgressBarHook(Hook):
    """A bar with the time remaining, on standard error."""

    def __init__(self, title: str = "train") -> None:
        self.title = title
        self._figures: dict[str, str] = {}

    def before_train(self, runner: Runner) -> None:
        layout = "{l_bar}{bar}| {elapsed} spent, {remaining} left{postfix}"
        self._bar = progress_bar(self.title, runner.max_iters, runner.iter, bar_format=layout)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        epoch = f"{runner.epoch + 1}/{runner.max_epochs}"
        self._figures |= {"epoch": epoch, "loss": f"{outputs['loss']:.2f}"}
        self._bar.set_postfix(self._figures, refresh=False)
        self._bar.update()

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        if self._figures and (ap := validation_ap(metrics or {})) is not None:
            self._figures["AP"] = f"{ap:.1f}"
            self._bar.set_postfix(self._figures, refresh=False)

    def after_train(self, runner: Runner) -> None:
        self._bar.close()
