"""Saving a run so that it survives a kill at any moment."""

import time
from pathlib import Path
from tempfile import mkdtemp

from mmdet.registry import HOOKS
from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmrtad.compat.runner import unwrap_model
from mmrtad.engine.classes import label_metrics
from mmrtad.engine.progress import HISTORY_FILE
from mmrtad.errors import TrainingDivergedError
from mmrtad.evaluation.operating_point import FALLBACK_THRESHOLD
from mmrtad.models.model_file import save_tensors, write_model_file
from mmrtad.utils.files import write_atomically

DETECTIONS_FILE = "detections.npz"
_RUN_FILES = (HISTORY_FILE, DETECTIONS_FILE, "model.pth", "best.pth", "last.pth")


def input_size(cfg: Config) -> int | None:
    """The longer side at which a config's model looks at images, if it uses our letterbox."""
    pipeline = (cfg.get("val_dataloader") or {}).get("dataset", {}).get("pipeline", ())
    return next((step["size"] for step in pipeline if step["type"] == "LetterboxResize"), None)


@HOOKS.register_module()
class AtomicCheckpointHook(Hook):
    """Keeps `last.pth` to resume from, and writes the model files `best.pth` and `model.pth`.

    A checkpoint is taken between epochs, after validation, so that resuming skips neither.

    Args:
        max_time_share: Epochs go unsaved if saving would take more than this fraction of the run.
    """

    priority = "VERY_LOW"

    def __init__(self, max_time_share: float = 0.05) -> None:
        self.max_time_share = max_time_share
        self.scores = {"best_ap": -1.0, "threshold": FALLBACK_THRESHOLD}
        self._due = 0.0

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner._resume:
            self.scores |= checkpoint.get("scores", {})

    def before_train(self, runner: Runner) -> None:
        self._folder, self._first_epoch = Path(runner.work_dir), runner.epoch
        if not runner._resume and is_main_process() and (self._folder / "last.pth").exists():
            self._set_earlier_run_aside(runner)
        for metric in label_metrics(runner.val_loop):
            metric.save_to = self._folder / DETECTIONS_FILE

    def _set_earlier_run_aside(self, runner: Runner) -> None:
        """A forgotten `--resume` must not cost the run that was meant to go on."""
        aside = Path(mkdtemp(prefix=f"before_{runner.timestamp}_", dir=self._folder))
        for name in _RUN_FILES:
            if (self._folder / name).exists():
                (self._folder / name).replace(aside / name)
        (self._folder / "last_checkpoint").unlink(missing_ok=True)
        runner.logger.warning(f"Starting afresh; the earlier run's files are now in {aside}")

    def before_train_epoch(self, runner: Runner) -> None:
        start = time.monotonic()
        if is_main_process() and runner.epoch > self._first_epoch and start >= self._due:
            self._save_last(runner, self._checkpoint(runner))
            self._due = start + (time.monotonic() - start) / self.max_time_share

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        if not (metrics and "ap" in metrics and hasattr(self, "_folder")):
            return
        self.scores["threshold"] = metrics["threshold"]
        if metrics["ap"] > self.scores["best_ap"] and is_main_process():
            self.scores["best_ap"] = metrics["ap"]
            checkpoint = self._checkpoint(runner)
            # A masked network is not yet a model that stands alone.
            if checkpoint.get("pruning", {}).get("is_cut", True):
                self._save_model(runner, checkpoint, "best.pth")

    def after_train(self, runner: Runner) -> None:
        if is_main_process():
            checkpoint = self._checkpoint(runner)
            self._save_last(runner, checkpoint)
            self._save_model(runner, checkpoint, "model.pth")

    def _checkpoint(self, runner: Runner) -> dict:
        """What `Runner.resume` reads. The Runner's own has config text, which tools execute."""
        state = unwrap_model(runner).state_dict()
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise TrainingDivergedError(runner.epoch, runner.work_dir)
        checkpoint = {
            "meta": {
                "epoch": runner.epoch,
                "iter": runner.iter,
                "seed": runner.seed,
                "dataset_meta": runner.train_dataloader.dataset.metainfo,
            },
            "state_dict": {key: tensor.cpu() for key, tensor in state.items()},
            "message_hub": {"log_scalars": {}, "runtime_info": {}, "resumed_keys": {}},
            "optimizer": runner.optim_wrapper.state_dict(),
            "scores": self.scores,
        }
        if runner.param_schedulers:
            checkpoint["param_schedulers"] = [s.state_dict() for s in runner.param_schedulers]
        runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        return checkpoint

    def _save_last(self, runner: Runner, checkpoint: dict) -> None:
        path = self._folder / "last.pth"
        save_tensors(path, checkpoint)
        write_atomically(self._folder / "last_checkpoint", bytes(path))  # for `--resume`

    def _save_model(self, runner: Runner, checkpoint: dict, name: str) -> None:
        write_model_file(
            self._folder / name,
            runner.cfg.model,
            checkpoint["state_dict"],
            checkpoint["meta"]["dataset_meta"]["classes"],
            input_size(runner.cfg),
            self.scores["threshold"],
        )
