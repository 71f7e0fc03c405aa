"""Losses against a teacher. They have no parameters, so any two widths can be paired."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmrtad.models.losses.dense import DenseGIoULoss, quality_focal

_RIDGE = 1e-3
_EPS = 1e-6


def unexplained_variance(student: Tensor, teacher: Tensor) -> Tensor:
    """The fraction of the teacher's variance that the best 1 x 1 conv of the student misses.

    That conv is solved for, not learnt. As it is a minimum, holding it fixed gives the gradient.

    Args:
        student: (N, C, H, W).
        teacher: (N, D, H, W).
    """
    with torch.autocast(student.device.type, enabled=False):
        x, y = (maps.permute(0, 2, 3, 1).flatten(0, 2).float() for maps in (student, teacher))
        x, y = x - x.mean(dim=0), y - y.mean(dim=0)
        with torch.no_grad():
            gram = x.T @ x
            gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + _EPS)
            adapter = torch.linalg.solve_ex(gram, x.T @ y).result  # `solve` waits for the device
        return (x @ adapter - y).square().sum() / y.square().sum().clamp(min=_EPS)


def feature_loss(student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
    """The mean over pairs of maps, each at the coarser resolution of the two."""
    fractions = []
    for pair in zip(student, teacher, strict=True):
        size = min((maps.shape[2], maps.shape[3]) for maps in pair)
        pooled = (m if m.shape[2:] == size else F.adaptive_avg_pool2d(m, size) for m in pair)
        fractions.append(unexplained_variance(*pooled))
    return torch.stack(fractions).mean()


def prediction_loss(boxes: Tensor, scores: Tensor, taught_boxes: Tensor, taught: Tensor) -> Tensor:
    """The detection losses, with the teacher's (N, P, 4) boxes and (N, P, C) scores as labels."""
    weights = taught.amax(dim=-1).square()  # its boxes mean little where it sees no animal
    total = quality_focal(scores.logit(_EPS), taught).sum()
    return (total + DenseGIoULoss()(boxes, taught_boxes, weights)) / weights.sum().clamp(min=1)
