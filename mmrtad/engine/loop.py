"""The training loop: MMEngine's, without waiting for the device or for the next batch."""

import math
import random
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from mmdet.registry import LOOPS
from mmengine.dist import all_reduce
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import Tensor

from mmrtad.compat.runner import unwrap_model
from mmrtad.datasets.cached_dataset import CachedLabelDataset
from mmrtad.engine.classes import fit_head_to_data
from mmrtad.engine.distillation import TeachingHook
from mmrtad.engine.graphed_step import GraphedStep, obstacle_to_graphs
from mmrtad.engine.schedule import FlatCosineLR, refuse_unused_augmentation
from mmrtad.errors import TrainingDivergedError
from mmrtad.pruning.hook import GroupFisherPruningHook

_BATCHES_AHEAD = 2
_MODES_WITH_GRAPHS = ("reduce-overhead", "max-autotune")
_WATCHERS = (GroupFisherPruningHook, TeachingHook)  # they hook into the forward pass


@LOOPS.register_module()
class RTADTrainLoop(EpochBasedTrainLoop):
    """Takes the class count from the data, and stops on a loss that is not finite.

    Args:
        read_every: On a GPU, the steps between copies of the losses to the host. Hooks see
            the mean of the latest such run of steps.
        cuda_graphs: On a GPU, replay each step as a CUDA graph, where that changes nothing.
        compile: Options for `torch.compile`, to train the backbone through it. Pruning and
            distilling stay eager.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: Any,
        read_every: int = 10,
        cuda_graphs: bool = True,
        compile: dict | None = None,
        **options: Any,
    ) -> None:
        super().__init__(runner, dataloader, **options)
        model = unwrap_model(runner)
        fit_head_to_data(model, self.dataloader.dataset.metainfo["classes"])
        refuse_unused_augmentation(self.dataloader.dataset, model.data_preprocessor)
        device = next(model.parameters()).device
        self.read_every = 1 if device.type == "cpu" else read_every
        self.cuda_graphs = cuda_graphs and device.type == "cuda"
        self._graphed: GraphedStep | None = None
        self.compile_options = compile
        self._unread: list[Tensor] = []
        self._losses: dict[str, float] = {}

    def run(self) -> torch.nn.Module:
        """Put the schedule at the first step to come, and train."""
        self._iter = self._epoch * len(self.dataloader)  # the batch size may be new on resuming
        for scheduler in self.runner.param_schedulers or ():
            if isinstance(scheduler, FlatCosineLR):
                if getattr(wrapper := self.runner.optim_wrapper, "is_regrouped", False):
                    scheduler.base_values = [group["initial_lr"] for group in wrapper.param_groups]
                scheduler.seek(self._iter)
        if self.compile_options is not None:
            self._compile(self.compile_options)
        if self.cuda_graphs:
            if obstacle := obstacle_to_graphs(self.runner):
                self.runner.logger.info(f"No CUDA graphs: {obstacle}.")
            else:
                self._graphed = GraphedStep(self.runner.model, self.runner.optim_wrapper)
        return super().run()

    def _compile(self, options: dict) -> None:
        if any(isinstance(hook, _WATCHERS) for hook in self.runner.hooks):
            self.runner.logger.info("This run prunes or has a teacher, so it is not compiled.")
            return
        if options.get("mode") in _MODES_WITH_GRAPHS:
            self.cuda_graphs = False  # one graph cannot hold another
        backbone = unwrap_model(self.runner).backbone
        eager, compiled = (
            backbone.forward,
            torch.compile(backbone.forward, dynamic=False, **options),
        )

        def forward(images: Tensor) -> Any:
            # Each shape would be compiled anew: an epoch's last batch, and validation's many.
            is_usual = backbone.training and len(images) == self.dataloader.batch_size
            return (compiled if is_usual else eager)(images)

        backbone.forward = forward

    def run_epoch(self) -> None:
        """Train for one epoch, seeded by its number: a resumed run repeats an unbroken one."""
        entropy = np.random.SeedSequence([self.runner.seed, self._epoch, self.runner.rank])
        seed = int(entropy.generate_state(1)[0])
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(seed)
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        # Stock pipelines draw random numbers, so a thread would make runs irreproducible.
        is_cached = isinstance(self.dataloader.dataset, CachedLabelDataset)
        batches = _read_ahead(self.dataloader) if is_cached else self.dataloader
        for index, batch in enumerate(batches):
            self.run_iter(index, batch)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _decide_current_val_interval(self) -> None:
        """Validate after the last epoch, which MMEngine 0.10.3 does not."""
        super()._decide_current_val_interval()
        if self._epoch == self._max_epochs:
            self.val_interval = 1

    def run_iter(self, idx: int, data_batch: Any) -> None:
        """Take one step, and read the losses if that is due."""
        self.runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data_batch)
        if self._graphed:
            losses = self._graphed(data_batch)
        else:
            losses = self.runner.model.train_step(data_batch, self.runner.optim_wrapper)
        self._unread.append(torch.stack([loss.detach().float() for loss in losses.values()]))
        if idx % self.read_every == 0 or idx + 1 == len(self.dataloader):
            self._losses = dict(zip(losses, self._read_losses(), strict=True))
        self.runner.call_hook(
            "after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=dict(self._losses)
        )
        self._iter += 1

    def _read_losses(self) -> list[float]:
        means = torch.stack(self._unread).mean(dim=0)
        self._unread.clear()
        all_reduce(means, "mean")
        values = means.tolist()
        if not all(map(math.isfinite, values)):
            raise TrainingDivergedError(self._epoch + 1, self.runner.work_dir)
        return values


def _read_ahead(loader: Iterable) -> Iterator:
    batches = iter(loader)
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, batches, None) for _ in range(_BATCHES_AHEAD))
        while (batch := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, batches, None))
            yield batch
