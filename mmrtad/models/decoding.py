"""From any supported head's raw maps to one form: a box and class scores for every prior."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import RTMDetHead, TOODHead, VFNetHead, YOLOV3Head, YOLOXHead
from torch import Tensor

from mmrtad.errors import InputError
from mmrtad.models.head import SharedHead, flatten_levels

_MAX_LOG_SIZE = 10.0  # far beyond any picture, and finite in fp16 after exp


def decode(head: Any, outputs: Sequence) -> tuple[Tensor, Tensor]:
    """(N, P, 4) boxes in input pixels and (N, P, C) scores, in fp32, as the head predicts them."""
    if isinstance(head, SharedHead):
        logits, boxes, _ = head.decode(*outputs)
        return boxes, logits.sigmoid()
    if isinstance(head, YOLOXHead):
        return _yolox(head, *outputs)
    if isinstance(head, YOLOV3Head):
        return _yolov3(head, *outputs)
    if isinstance(head, TOODHead):  # its boxes are in strides, and its scores are ready
        scores, boxes = outputs
        strides = head.prior_generator.strides
        scaled = [level * stride for level, (stride, _) in zip(boxes, strides, strict=True)]
        return flatten_levels(scaled), flatten_levels(scores)
    if isinstance(head, RTMDetHead | VFNetHead):
        logits, reach = outputs[0], flatten_levels(outputs[-1])
        points = _priors(head, logits)
        boxes = torch.cat([points - reach[..., :2], points + reach[..., 2:]], dim=-1)
        return boxes, flatten_levels(logits).sigmoid()
    raise InputError(f"mmrtad cannot decode the outputs of {type(head).__name__}.")


def _priors(head: Any, levels: Sequence[Tensor], **options: bool) -> Tensor:
    shapes = [level.shape[2:] for level in levels]
    return torch.cat(head.prior_generator.grid_priors(shapes, device=levels[0].device, **options))


def _yolox(
    head: YOLOXHead, logits: Sequence[Tensor], moves: Sequence[Tensor], presence: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    priors = _priors(head, logits, with_stride=True)
    shifts, log_sizes = flatten_levels(moves).split(2, dim=-1)
    boxes = _corners(priors[:, :2], priors[:, 2:], shifts * priors[:, 2:], log_sizes)
    scores = flatten_levels(logits).sigmoid()
    is_best = scores == scores.amax(dim=-1, keepdim=True)  # YOLOX keeps one class for a prior
    return boxes, scores * is_best * flatten_levels(presence).sigmoid()


def _yolov3(head: YOLOV3Head, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    rows = [flatten_levels([x]).reshape(x.shape[0], -1, head.num_attrib) for x in levels]
    shifts = [
        (row[..., :2].sigmoid() - 0.5) * stride
        for row, stride in zip(rows, head.featmap_strides, strict=True)
    ]
    flat, (low, high) = torch.cat(rows, dim=1), _priors(head, levels).split(2, dim=-1)
    boxes = _corners((low + high) / 2, high - low, torch.cat(shifts, dim=1), flat[..., 2:4])
    return boxes, flat[..., 5:].sigmoid() * flat[..., 4:5].sigmoid()


def _corners(centres: Tensor, sizes: Tensor, shifts: Tensor, log_sizes: Tensor) -> Tensor:
    half = log_sizes.clamp(max=_MAX_LOG_SIZE).exp() * (sizes / 2)
    return torch.cat([centres + shifts - half, centres + shifts + half], dim=-1)
