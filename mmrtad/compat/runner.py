"""What we need to know of MMEngine's Runner, much of which it keeps private."""

import logging
import multiprocessing
import os
import random
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy, deepcopy
from pathlib import Path
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import cv2
import mmengine.device.utils
import mmengine.runner.checkpoint
import mmengine.runner.runner
import numpy as np
import torch
from mmengine import Config, DefaultScope, MessageHub, MMLogger, print_log
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from mmengine.visualization import Visualizer

from mmrtad.compat.checkpoints import load_plain

LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def unwrap_model(runner: Runner) -> Any:
    """The Runner's model, without its distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def detach_loader_configs(runner: Runner) -> list[Any]:
    """The configs that a new Runner will build its loaders from, no longer part of its `cfg`."""
    loaders = [deepcopy(getattr(runner, f"_{name}")) for name in LOADERS]
    for name, loader in zip(LOADERS, loaders, strict=True):
        setattr(runner, f"_{name}", loader)
    return loaders


def spawns_workers(cfg: Config) -> bool:
    """Whether each of a loader's workers would be a new interpreter, as on Windows."""
    method = cfg.get("env_cfg", {}).get("mp_cfg", {}).get("mp_start_method", "fork")
    return sys.platform == "win32" or method != "fork"


def rename_config(cfg: Config, name: str) -> None:
    """Set the file name under which a Runner saves this config."""
    object.__setattr__(cfg, "_filename", name)


def resume_from(runner: Runner, checkpoint: str) -> None:
    """Make a new Runner resume, while the config that it saved describes the whole run."""
    runner._load_from, runner._resume = checkpoint, True


class LoadsPlainData:
    """A mixin for a Runner that runs no code from a checkpoint, whatever torch's version."""

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict:
        """Load a checkpoint as the Runner does. Only one to resume from is left to torch."""
        with ExitStack() as stack:
            if os.path.isfile(filename) and not self._resume:  # type: ignore[attr-defined]
                plain = load_plain(Path(filename))
                module = mmengine.runner.runner
                stack.enter_context(patch.object(module, "_load_checkpoint", return_value=plain))
            return super().load_checkpoint(filename, *args, **kwargs)  # type: ignore[misc]


class LogsInUtf8:
    """A mixin for a Runner whose log may hold names that the locale's encoding lacks."""

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """The Runner's logger, with its file in UTF-8."""
        logger = super().build_logger(*args, **kwargs)  # type: ignore[misc]
        for handler in logger.handlers:
            if isinstance(handler, logging.FileHandler) and handler.stream is not None:
                handler.stream.reconfigure(encoding="utf-8")
        return logger


class LogToFileOnly:
    """A mixin for a Runner whose log stays off the screen."""

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        """The Runner's logger, with only its file's handler."""
        logger = super().build_logger(*args, **kwargs)  # type: ignore[misc]
        logger.handlers = [h for h in logger.handlers if type(h) is not logging.StreamHandler]
        return logger


@contextmanager
def isolated() -> Iterator[None]:
    """Keep the stack's talk off the screen, and then undo what its Runners set for the process."""
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"(mm(engine|cv|det)|torch)\b")
        for manager in (DefaultScope, MessageHub, MMLogger, Visualizer):
            undo.callback(setattr, manager, "_instance_dict", copy(manager._instance_dict))
        undo.callback(_close_loggers, set(MMLogger._instance_dict))
        MMLogger.get_instance(uuid4().hex).handlers.clear()  # the newest is the one in use
        undo.enter_context(patch.object(mmengine.runner.checkpoint, "print_log", _log))
        undo.callback(setattr, mmengine.device.utils, "DEVICE", mmengine.device.utils.DEVICE)
        undo.callback(cv2.setNumThreads, cv2.getNumThreads())
        start_method = multiprocessing.get_start_method(allow_none=True)
        undo.callback(multiprocessing.set_start_method, start_method, force=True)
        for name in {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} - os.environ.keys():
            undo.callback(os.environ.pop, name, None)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        undo.enter_context(torch.random.fork_rng(gpus))
        yield


def _log(message: str, logger: Any = None, level: int = logging.INFO) -> None:
    """MMEngine's checkpoint loader is given no logger by the Runner, and would print."""
    print_log(message, logger or "current", level)


def _close_loggers(keep: set[str]) -> None:
    for name, logger in MMLogger._instance_dict.items():
        if name not in keep:
            for handler in logger.handlers:
                handler.close()
