"""A whole training step as one CUDA graph, so that the GPU never waits for Python."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmengine.logging import print_log
from mmengine.runner import Runner
from torch import Tensor

from mmrtad.engine.muon import MuonAdamW
from mmrtad.engine.precision import AutocastOptimWrapper
from mmrtad.models.box_batch import IGNORED, BoxBatch
from mmrtad.models.dense_heads.shared_head import SharedHead
from mmrtad.models.detector import PrunableDetector

_FEWEST_BOXES = 64
# A graph replays kernels and no Python. Code from elsewhere may decide something at each step.
_KNOWN_PACKAGES = {"torch", "timm", "mmcv", "mmengine", "mmdet", "mmrtad"}


def obstacle_to_graphs(runner: Runner) -> str | None:
    """Why a replayed step might differ from a run's own, if anything could make it."""
    model, wrapper = runner.model, runner.optim_wrapper
    if type(model) is not PrunableDetector or type(model.bbox_head) is not SharedHead:
        return "it is not a PrunableDetector with SharedHead on one GPU"
    if runner.cfg.get("custom_hooks"):
        return f"{runner.cfg.custom_hooks[0]['type']} may change the model between steps"
    for part in (*model.modules(), model.bbox_head.assigner, *runner.hooks):
        if type(part).__module__.partition(".")[0] not in _KNOWN_PACKAGES:
            return f"{type(part).__name__} may do more than launch kernels"
    if type(wrapper) is not AutocastOptimWrapper or wrapper._accumulative_counts > 1:
        return "its optim_wrapper scales or accumulates gradients"
    is_adamw = type(wrapper.optimizer) in (torch.optim.AdamW, MuonAdamW)
    if not (is_adamw and all(group["fused"] for group in wrapper.optimizer.param_groups)):
        return "its optimiser is not a fused AdamW or MuonAdamW"
    if any(scheduler.param_name != "lr" for scheduler in runner.param_schedulers or ()):
        return "it schedules more than the learning rate"
    return None


def pad_boxes(ground_truth: BoxBatch) -> BoxBatch:
    """Fill up to a power of two, with ignored regions of no size, which change nothing."""
    missing = max(_FEWEST_BOXES, 1 << (len(ground_truth) - 1).bit_length()) - len(ground_truth)
    return BoxBatch(
        F.pad(ground_truth.boxes, (0, 0, 0, missing)),
        F.pad(ground_truth.labels, (0, missing), value=IGNORED),
        F.pad(ground_truth.images, (0, missing)),
    )


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    ground_truth: BoxBatch
    losses: dict[str, Tensor]


class GraphedStep:
    """Does what a model's `train_step` does, with a graph for each shape of batch.

    The first batch of each image shape runs eagerly, so that kernels are chosen and the optimiser
    makes its state. So does the next one; if that waits for the GPU, which no graph can, all do.
    """

    def __init__(self, model: Any, optim_wrapper: AutocastOptimWrapper) -> None:
        self.model, self.optim_wrapper = model, optim_wrapper
        self.is_capturable = True
        self._groups = optim_wrapper.optimizer.param_groups
        self._rates = torch.zeros(len(self._groups), device=optim_wrapper.device)
        self._is_rehearsed = False
        self._images: dict[torch.Size, Tensor] = {}
        self._graphs: dict[tuple[torch.Size, int], _Graph] = {}

    def __call__(self, data: dict) -> dict[str, Tensor]:
        """Take a step, and return its losses, which are valid until the next."""
        with self.optim_wrapper.optim_context(self.model):
            batch = self.model.data_preprocessor(data, True)
        images, ground_truth = batch["inputs"], batch["data_samples"]
        if not (self.is_capturable and isinstance(ground_truth, BoxBatch)):
            return self._step(images, ground_truth)
        ground_truth = pad_boxes(ground_truth)
        if images.shape not in self._images:
            self._graphs.clear()  # or their memory would be needed twice
            self._images[images.shape] = images.contiguous(memory_format=self.model.layout)
            return self._step(self._images[images.shape], ground_truth)
        if not self._is_rehearsed:
            return self._rehearse(images, ground_truth)
        key = images.shape, len(ground_truth)
        if key not in self._graphs:
            self._graphs[key] = self._capture(self._images[images.shape], ground_truth)
        graph, held, losses = self._graphs[key]
        self._images[images.shape].copy_(images)
        for name, values in vars(ground_truth).items():
            getattr(held, name).copy_(values)
        rates = torch.tensor([group["lr"] for group in self._groups], pin_memory=True)
        self._rates.copy_(rates, non_blocking=True)
        graph.replay()
        return losses

    def _step(self, images: Tensor, ground_truth: Any) -> dict[str, Tensor]:
        with self.optim_wrapper.optim_context(self.model):
            losses = self.model(images, ground_truth, mode="loss")
        total, parts = self.model.parse_losses(losses)
        self.optim_wrapper.update_params(total)
        return {name: loss.detach() for name, loss in parts.items()}

    def _rehearse(self, images: Tensor, ground_truth: BoxBatch) -> dict[str, Tensor]:
        """Step eagerly, and see whether a graph could have done it."""
        self._is_rehearsed = True
        with _waits_for_gpu() as waits:
            losses = self._step(self._images[images.shape].copy_(images), ground_truth)
        if waits:
            self.is_capturable = False
            print_log(f"No CUDA graphs: {waits[0]} waits for the GPU.", "current")
        return losses

    def _capture(self, images: Tensor, ground_truth: BoxBatch) -> _Graph:
        pool = next((held.graph.pool() for held in self._graphs.values()), None)
        graph, settings = torch.cuda.CUDAGraph(), [dict(group) for group in self._groups]
        for group, rate in zip(self._groups, self._rates, strict=True):
            group.update(lr=rate, capturable=True)  # a number would be fixed in the graph
        try:
            # The reader's thread goes on pinning memory meanwhile.
            with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
                return _Graph(graph, ground_truth, self._step(images, ground_truth))
        finally:
            for group, own in zip(self._groups, settings, strict=True):
                group.update(own)


@contextmanager
def _waits_for_gpu() -> Iterator[list[str]]:
    """A list that afterwards holds each line of the block that synchronised."""
    places: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode("default")
    places += [
        f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)
    ]
