"""Starting MMEngine's Runner on the chosen device and ranks."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from uuid import uuid4

import torch
from mmdet.registry import RUNNERS
from mmengine import Config
from mmengine.dist import is_distributed
from mmengine.runner import Runner

from mmrtad.compat.devices import select_device, start_ranks
from mmrtad.utils.ranks import current_rank


def start(device_name: str, launcher: str = "none") -> torch.device:
    device = select_device(device_name)
    if launcher == "none" and current_rank().world_size > 1:
        launcher = "pytorch"
    start_ranks(launcher, device)
    return torch.device("cuda", torch.cuda.current_device()) if device.type == "cuda" else device


def build_runner(cfg: Config, name: str | None = None) -> Runner:
    """Name a Runner that is one of several in a process, or it may share another's log."""
    if name is not None:
        cfg.experiment_name = f"{name}_{uuid4().hex[:8]}"
    cfg.launcher = "pytorch" if is_distributed() else "none"  # the ranks have already met
    if is_distributed():
        cfg.setdefault("model_wrapper_cfg", {"type": "DeferredDataParallel"})
        cfg.model_wrapper_cfg.setdefault(
            "find_unused_parameters", cfg.get("find_unused_parameters", False)
        )
    return RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)


class _Discard(io.TextIOBase):
    """Unlike an open null device, it needs no closing: MMEngine's loggers keep it for good."""

    def write(self, text: str) -> int:
        return len(text)


@contextmanager
def quietly() -> Iterator[None]:
    """Keep the stack's talk off the screen. The Runner's log file still has it."""
    with redirect_stdout(_Discard()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(mm(engine|cv|det)|torch)\b")
        yield
