"""Saving a run so that it survives a kill at any moment."""

import locale
import math
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from mmdet.registry import HOOKS
from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner

from mmrtad.compat.runner import unwrap_model
from mmrtad.datasets.label_dataset import LabelDataset
from mmrtad.engine.classes import label_metrics
from mmrtad.engine.progress import HISTORY_FILE, validation_ap
from mmrtad.engine.schedule import inner_datasets
from mmrtad.errors import InputError, TrainingDivergedError
from mmrtad.evaluation.operating_point import FALLBACK_THRESHOLD
from mmrtad.labels.record import LabelledImage
from mmrtad.models.model_file import save_tensors, write_model_file
from mmrtad.structures.metadata import ModelMetadata, encode_splits, known_splits_of
from mmrtad.utils.files import write_atomically

DETECTIONS_FILE = "detections.npz"
_ALWAYS = ("by_epoch", "save_last", "save_optimizer", "save_param_scheduler")  # of CheckpointHook
_RUN_FILES = (HISTORY_FILE, DETECTIONS_FILE, "model.pth", "best.pth", "last.pth")
COUNTS_EPOCHS = "our recipe saves and reports by epoch, so give max_epochs, not IterBasedTrainLoop."


def input_size(cfg: Config) -> int | None:
    """The longer side at which a config's model looks at images, if it uses our letterbox."""
    pipeline = (cfg.get("val_dataloader") or {}).get("dataset", {}).get("pipeline", ())
    return next((step["size"] for step in pipeline if step["type"] == "LetterboxResize"), None)


def _labelled_images(dataset: Any) -> Iterator[LabelledImage]:
    for inner in inner_datasets(dataset):
        if isinstance(inner, LabelDataset):
            yield from map(inner.record, range(len(inner)))


@HOOKS.register_module()
class AtomicCheckpointHook(Hook):
    """Keeps `last.pth` to resume from, and writes the model files `best.pth` and `model.pth`.

    A checkpoint is taken between epochs, after validation, so that resuming skips neither.

    Args:
        max_time_share: Epochs go unsaved if saving would take more than this fraction of the run.
        interval: Also keep `epoch_N.pth`, to resume from, after every so many epochs.
        max_keep_ckpts: The most of those that stay.
        save_best: The metric that chooses `best.pth`. `auto` is the AP, and None writes none.
        rule: Whether `greater` or `less` of it is better.
    """

    priority = "VERY_LOW"

    def __init__(
        self,
        max_time_share: float = 0.05,
        interval: int = -1,
        max_keep_ckpts: int = -1,
        save_best: str | None = "auto",
        rule: str = "greater",
        **stock_options: Any,
    ) -> None:
        refused = [k for k, v in stock_options.items() if k not in _ALWAYS or v is not True]
        if rule not in ("greater", "less") or not isinstance(save_best, str | None):
            refused.append(f"save_best={save_best!r} with rule={rule!r}")
        if max_keep_ckpts > 0 and interval < 1:
            refused.append("max_keep_ckpts without an interval")
        if refused:
            raise InputError(f"AtomicCheckpointHook cannot take {refused[0]}.")
        self.max_time_share = max_time_share
        self.interval, self.max_keep_ckpts = interval, max_keep_ckpts
        self.save_best, self.rule = save_best, rule
        self.scores: dict = {"best_ap": -math.inf, "threshold": FALLBACK_THRESHOLD}
        self._due = 0.0
        self._known_splits: dict[bytes, str] = {}  # of a starting model, and then of this run too
        self._trained_on_empty = False

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner._resume:
            self.scores |= checkpoint.get("scores", {})
        self._known_splits = known_splits_of(checkpoint)
        self._trained_on_empty = bool(checkpoint.get("trained_on_empty"))
        if "architecture" in checkpoint:
            for metric in label_metrics(runner._test_loop):
                metric.metadata = ModelMetadata.from_model_file(checkpoint, Path(runner._load_from))

    def before_train(self, runner: Runner) -> None:
        if runner.cfg.get("input_size") is not None:  # our commands have applied and cleared it
            raise InputError("input_size takes effect only through `mim train mmrtad` or `mmrtad`.")
        if isinstance(runner.train_loop, IterBasedTrainLoop):
            raise InputError(f"AtomicCheckpointHook: {COUNTS_EPOCHS}")
        self._folder, self._first_epoch = Path(runner.work_dir), runner.epoch
        if not runner._resume and is_main_process() and (self._folder / "last.pth").exists():
            self._set_earlier_run_aside(runner)
        for metric in label_metrics(runner.val_loop):
            metric.save_to = self._folder / DETECTIONS_FILE
        self._note_images(runner)

    def _note_images(self, runner: Runner) -> None:
        trained = list(_labelled_images(runner.train_dataloader.dataset))
        validated = _labelled_images(runner.val_dataloader.dataset) if runner.val_loop else ()
        known = dict.fromkeys((image.fingerprint for image in validated), "val")
        known |= self._known_splits
        known |= dict.fromkeys((image.fingerprint for image in trained), "train")
        known.pop(b"", None)  # unlabelled images have none
        empty = (not len(image.labels) and image.fingerprint for image in trained)
        self._experience: dict = {
            "known_splits": encode_splits(known),
            "trained_on_empty": self._trained_on_empty or any(empty),
        }

    def _set_earlier_run_aside(self, runner: Runner) -> None:
        """A forgotten `--resume` must not cost the run that was meant to go on."""
        aside = Path(mkdtemp(prefix=f"before_{runner.timestamp}_", dir=self._folder))
        for name in (*_RUN_FILES, *(path.name for path in self._numbered())):
            if (self._folder / name).exists():
                (self._folder / name).replace(aside / name)
        (self._folder / "last_checkpoint").unlink(missing_ok=True)
        runner.logger.warning(f"Starting afresh; the earlier run's files are now in {aside}")

    def before_train_epoch(self, runner: Runner) -> None:
        start = time.monotonic()
        is_due = start >= self._due or self._is_numbered(runner)
        if is_main_process() and runner.epoch > self._first_epoch and is_due:
            self._save_last(runner, self._checkpoint(runner))
            self._due = start + (time.monotonic() - start) / self.max_time_share

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        if not (metrics and hasattr(self, "_folder")):
            return
        for metric in label_metrics(runner.val_loop):
            if metric.latest is not None:
                self.scores["threshold"] = metric.latest.threshold
                self.scores["empty_threshold"] = metric.latest.empty_threshold
                self.scores["validation_animals"] = len(metric.latest.animal_scores)
        if self.save_best is None:
            return
        merit = self._merit(metrics)
        if merit > self.scores["best_ap"] and is_main_process():
            self.scores["best_ap"] = merit
            checkpoint = self._checkpoint(runner)
            # A masked network is not yet a model that stands alone.
            if checkpoint.get("pruning", {}).get("is_cut", True):
                self._save_model(runner, checkpoint, "best.pth")

    def _merit(self, metrics: dict) -> float:
        value = metrics.get(self.save_best)
        if self.save_best == "auto":
            value = validation_ap(metrics)
            value = next(iter(metrics.values())) if value is None else value  # as MMEngine does
        if value is None:
            raise InputError(f"save_best={self.save_best!r} is none of {', '.join(metrics)}.")
        return float(value if self.rule == "greater" else -value)

    def _is_numbered(self, runner: Runner) -> bool:
        is_last = runner.epoch == runner.max_epochs
        return self.interval > 0 and (runner.epoch % self.interval == 0 or is_last)

    def _numbered(self) -> list[Path]:
        """The `epoch_N.pth` files, oldest first."""
        numbers = {p: p.stem.removeprefix("epoch_") for p in self._folder.glob("epoch_*.pth")}
        return sorted((p for p in numbers if numbers[p].isdecimal()), key=lambda p: int(numbers[p]))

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
            **self._experience,
        }
        if runner.param_schedulers:
            checkpoint["param_schedulers"] = [s.state_dict() for s in runner.param_schedulers]
        runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        return checkpoint

    def _save_last(self, runner: Runner, checkpoint: dict) -> None:
        path = self._folder / "last.pth"
        save_tensors(path, checkpoint)
        pointer = str(path).encode(locale.getpreferredencoding(False), "replace")
        write_atomically(self._folder / "last_checkpoint", pointer)  # as MMEngine will read it
        if self._is_numbered(runner):
            save_tensors(newest := self._folder / f"epoch_{runner.epoch}.pth", checkpoint)
            so_far = self._numbered()[: self._numbered().index(newest) + 1]
            if self.max_keep_ckpts > 0:
                for old in so_far[: -self.max_keep_ckpts]:
                    old.unlink()

    def _save_model(self, runner: Runner, checkpoint: dict, name: str) -> None:
        write_model_file(
            self._folder / name,
            runner.cfg.model,
            checkpoint["state_dict"],
            checkpoint["meta"]["dataset_meta"]["classes"],
            input_size(runner.cfg),
            **{key: value for key, value in self.scores.items() if key != "best_ap"},
            **self._experience,
        )
