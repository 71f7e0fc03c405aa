"""Starting MMEngine's Runner on the chosen device and ranks."""

from functools import cache
from typing import Any
from uuid import uuid4

import torch
from mmdet.registry import RUNNERS
from mmengine import Config
from mmengine.dist import is_distributed
from mmengine.runner import Runner

from mmrtad.compat.devices import select_device, start_ranks
from mmrtad.compat.runner import (
    LOADERS,
    LoadsPlainData,
    LogsInUtf8,
    LogToFileOnly,
    detach_loader_configs,
    spawns_workers,
)
from mmrtad.datasets.label_dataset import LabelSource
from mmrtad.labels.record import LabelSet
from mmrtad.training.configs import label_datasets
from mmrtad.utils.ranks import current_rank


def start(device_name: str, launcher: str = "none") -> torch.device:
    """Select the device for the Runners to come, join any other ranks, and return the device."""
    rank = current_rank()
    device = select_device(device_name, rank.local_number if rank.world_size > 1 else None)
    if launcher == "none" and rank.world_size > 1:
        launcher = "pytorch"
    start_ranks(launcher, device)
    return torch.device("cuda", torch.cuda.current_device()) if device.type == "cuda" else device


def build_runner(cfg: Config, labels: LabelSet | None = None, quiet: bool = False) -> Runner:
    """A Runner whose data sets read their labels once between them.

    Args:
        labels: Those that the config names, if they have been read already.
        quiet: The log goes to its file alone, and is shared with no other Runner.
    """
    runner_type: Any = cfg.get("runner_type", Runner)
    if isinstance(runner_type, str):
        runner_type = RUNNERS.get(runner_type)
    mixins = [LoadsPlainData, LogsInUtf8, *([LogToFileOnly] if quiet else [])]
    runner_type = type(runner_type.__name__, (*mixins, runner_type), {})
    if quiet:
        cfg.experiment_name = f"{cfg.get('experiment_name') or 'run'}_{uuid4().hex[:8]}"
    if cfg.get("visualizer"):  # one of the same name would go on writing to its earlier folder
        cfg.visualizer.name = uuid4().hex
    for loader in filter(None, map(cfg.get, LOADERS)):
        if loader.get("num_workers") and spawns_workers(cfg):
            loader.setdefault("persistent_workers", True)
    cfg.launcher = "pytorch" if is_distributed() else "none"  # the ranks have already met
    if is_distributed():
        cfg.setdefault("model_wrapper_cfg", {"type": "DeferredDataParallel"})
        cfg.model_wrapper_cfg.setdefault(
            "find_unused_parameters", cfg.get("find_unused_parameters", False)
        )
    runner = runner_type.from_cfg(cfg)
    read = cache(LabelSource.read) if labels is None else lambda source: labels
    for dataset in label_datasets(*detach_loader_configs(runner)):
        dataset["read"] = read
    return runner
