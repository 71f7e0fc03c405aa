"""Losses over every prior of a batch. Weights select the priors, so no shape depends on data."""

import torch
import torch.nn.functional as F
from mmdet.models.losses import weight_reduce_loss
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrtad.compat.losses import keep_probability_losses_in_fp32
from mmrtad.models.box_batch import box_iou, overlap_and_union

keep_probability_losses_in_fp32()


def quality_focal(logits: Tensor, quality: Tensor, beta: float = 2.0) -> Tensor:
    """Cross-entropy against a soft target, damped where the score is already near it."""
    cross_entropy = F.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    return cross_entropy * (quality - logits.sigmoid()).abs().pow(beta)


@MODELS.register_module()
class DenseQualityFocalLoss(nn.Module):
    """The quality focal loss (Li et al., 2020), with a soft target for every class."""

    def __init__(self, beta: float = 2.0, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.beta = beta
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, quality: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum, for (N, P, C) logits and targets and (N, P) weights."""
        return (
            self.loss_weight * (quality_focal(logits, quality, self.beta).sum(-1) * weights).sum()
        )


@MODELS.register_module()
class DenseGIoULoss(nn.Module):
    """1 - GIoU (Rezatofighi et al., 2019)."""

    def __init__(self, loss_weight: float = 2.0, eps: float = 1e-6) -> None:
        super().__init__()
        self.loss_weight = loss_weight
        self.eps = eps

    def forward(self, boxes: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum, for (N, P, 4) boxes and targets and (N, P) weights."""
        overlap, union = overlap_and_union(boxes, targets, self.eps)
        low = torch.minimum(boxes[..., :2], targets[..., :2])
        high = torch.maximum(boxes[..., 2:], targets[..., 2:])
        width, height = (high - low).clamp(min=0).unbind(-1)
        hull = (width * height).clamp(min=self.eps)
        giou = overlap / union - (hull - union) / hull
        return self.loss_weight * ((1 - giou) * weights).sum()


@MODELS.register_module()
class FocalIoULoss(nn.Module):
    """IoU ** gamma x (1 - IoU), for `SharedHead` and for mmdet's heads.

    The factor is a weight without gradient: its own would be infinite at IoU 0, and below
    IoU 1/3 would push boxes apart.
    """

    def __init__(
        self, gamma: float = 0.5, reduction: str = "sum", loss_weight: float = 1.0
    ) -> None:
        super().__init__()
        self.gamma, self.reduction, self.loss_weight = gamma, reduction, loss_weight

    def forward(
        self,
        boxes: Tensor,
        targets: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        iou = box_iou(boxes.float(), targets.float())
        if weight is not None and weight.ndim > iou.ndim:  # some heads give one for each side
            weight = weight.mean(dim=-1)
        losses = iou.detach().pow(self.gamma) * (1 - iou)
        reduction = reduction_override or self.reduction
        return self.loss_weight * weight_reduce_loss(losses, weight, reduction, avg_factor)
