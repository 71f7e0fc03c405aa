"""The forward pass and loss through `torch.compile`, whose CUDA graphs need fixed shapes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmrtad.models.box_batch import IGNORED, BoxBatch


class CompiledLoss:
    """Pads a batch's boxes to one of a few counts. Any other batch runs eagerly, and whole.

    Args:
        loss: A detector's `own_loss`.
        buckets: The counts, as mean boxes for each image.
        options: For `torch.compile`; `mode="reduce-overhead"` replays CUDA graphs.
    """

    def __init__(
        self, loss: Callable, batch_size: int, buckets: Sequence[int] = (8, 24, 72), **options: Any
    ) -> None:
        self.eager = loss
        self.batch_size = batch_size
        self.capacities = sorted(batch_size * bucket for bucket in buckets)
        self.compiled = torch.compile(loss, dynamic=False, **options)

    def __call__(self, images: Tensor, ground_truth: Any) -> dict[str, Tensor]:
        fits = isinstance(ground_truth, BoxBatch) and len(ground_truth) <= self.capacities[-1]
        if not fits or len(images) != self.batch_size:
            return self.eager(images, ground_truth)
        capacity = next(count for count in self.capacities if count >= len(ground_truth))
        missing = capacity - len(ground_truth)
        padded = BoxBatch(  # with ignored regions of no size, which change nothing
            F.pad(ground_truth.boxes, (0, 0, 0, missing)),
            F.pad(ground_truth.labels, (0, missing), value=IGNORED),
            F.pad(ground_truth.images, (0, missing)),
        )
        return self.compiled(images, padded)
