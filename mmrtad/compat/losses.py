"""Lets mmdet's losses on probabilities, which TOOD uses, run under CUDA autocast."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from mmdet.models.losses import focal_loss, gfocal_loss
from torch import Tensor


def keep_probability_losses_in_fp32() -> None:
    """They call `binary_cross_entropy`, which CUDA autocast refuses to run."""
    for module, name in (
        (focal_loss, "py_focal_loss_with_prob"),
        (gfocal_loss, "quality_focal_loss_with_prob"),
    ):
        setattr(module, name, _in_fp32(getattr(module, name)))


def _in_fp32(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @wraps(loss)
    def without_autocast(probabilities: Tensor, *args: Any, **options: Any) -> Tensor:
        dtype = torch.promote_types(probabilities.dtype, torch.float32)
        with torch.autocast(probabilities.device.type, enabled=False):
            return loss(probabilities.to(dtype), *args, **options)

    return without_autocast
