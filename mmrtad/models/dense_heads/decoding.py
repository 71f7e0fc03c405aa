"""From any supported head's raw maps to one form: a box and class scores for every prior."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmdet.models import (
    RetinaHead,
    RTMDetHead,
    RTMDetSepBNHead,
    TOODHead,
    VFNetHead,
    YOLOV3Head,
    YOLOXHead,
)
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from torch import Tensor

from mmrtad.errors import InputError
from mmrtad.models.dense_heads.shared_head import Levels, SharedHead, flatten_levels

_MAX_LOG_SIZE = 10.0  # far beyond any image, and finite in fp16 after exp
_MAX_LOG_RATIO = math.log(1000 / 16)  # of a box's side to its anchor's, as in mmdet


def decode(head: Any, outputs: Sequence) -> tuple[Tensor, Tensor]:
    """(N, P, 4) boxes in input pixels and (N, P, C) scores, in fp32, as the head predicts them."""
    for kind, decoder in DECODERS.items():
        if isinstance(head, kind):
            boxes, scores = decoder(head, *outputs)
            _keep_constants_on(boxes.device, head)
            return boxes, scores
    raise InputError(f"mmrtad cannot decode the outputs of {type(head).__name__}.")


def _keep_constants_on(device: torch.device, head: Any) -> None:
    """mmdet's heads copy these from the host at every call, which a CUDA graph may not."""
    generator: Any = getattr(head, "prior_generator", None)
    if hasattr(generator, "base_anchors"):
        generator.base_anchors = [anchors.to(device) for anchors in generator.base_anchors]
    if isinstance(head, VFNetHead):
        head.dcn_base_offset = head.dcn_base_offset.to(device)


def _shared(head: SharedHead, logits: Levels, distances: Levels) -> tuple[Tensor, Tensor]:
    flat_logits, boxes, _ = head.decode(logits, distances)
    return boxes, flat_logits.sigmoid()


def _tood(head: TOODHead, scores: Levels, boxes_in_strides: Levels) -> tuple[Tensor, Tensor]:
    pairs = zip(boxes_in_strides, head.prior_generator.strides, strict=True)
    return flatten_levels([level * stride for level, (stride, _) in pairs]), flatten_levels(scores)


def _from_points(head: Any, logits: Levels, *refinements: Levels) -> tuple[Tensor, Tensor]:
    points, distances = _priors(head, logits), flatten_levels(refinements[-1])
    boxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=-1)
    return boxes, flatten_levels(logits).sigmoid()


def _priors(head: Any, levels: Levels, **options: bool) -> Tensor:
    shapes = [level.shape[2:] for level in levels]
    return torch.cat(head.prior_generator.grid_priors(shapes, device=levels[0].device, **options))


def _yolox(
    head: YOLOXHead, logits: Levels, moves: Levels, presence: Levels
) -> tuple[Tensor, Tensor]:
    priors = _priors(head, logits, with_stride=True)
    shifts, log_sizes = flatten_levels(moves).split(2, dim=-1)
    boxes = _corners(priors[:, :2], priors[:, 2:], shifts * priors[:, 2:], log_sizes)
    scores = flatten_levels(logits).sigmoid()
    is_best = scores == scores.amax(dim=-1, keepdim=True)  # YOLOX keeps one class for a prior
    return boxes, scores * is_best * flatten_levels(presence).sigmoid()


def _yolov3(head: YOLOV3Head, levels: Levels) -> tuple[Tensor, Tensor]:
    rows = [flatten_levels([x]).reshape(x.shape[0], -1, head.num_attrib) for x in levels]
    shifts = [
        (row[..., :2].sigmoid() - 0.5) * stride
        for row, stride in zip(rows, head.featmap_strides, strict=True)
    ]
    flat, (low, high) = torch.cat(rows, dim=1), _priors(head, levels).split(2, dim=-1)
    boxes = _corners((low + high) / 2, high - low, torch.cat(shifts, dim=1), flat[..., 2:4])
    return boxes, flat[..., 5:].sigmoid() * flat[..., 4:5].sigmoid()


def _retina(head: RetinaHead, logits: Levels, deltas: Levels) -> tuple[Tensor, Tensor]:
    if not (head.use_sigmoid_cls and type(head.bbox_coder) is DeltaXYWHBBoxCoder):
        raise InputError("mmrtad decodes RetinaHead only with sigmoids and DeltaXYWHBBoxCoder.")
    count, coder = logits[0].shape[0], head.bbox_coder
    moves = flatten_levels(deltas).reshape(count, -1, 4).unbind(-1)
    scaled = [x * std + mean for x, std, mean in zip(moves, coder.stds, coder.means, strict=True)]
    shifts, log_sizes = torch.stack(scaled, dim=-1).split(2, dim=-1)
    low, high = _priors(head, logits).split(2, dim=-1)
    log_sizes = log_sizes.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    boxes = _corners((low + high) / 2, high - low, shifts * (high - low), log_sizes)
    return boxes, flatten_levels(logits).reshape(count, -1, head.num_classes).sigmoid()


def _corners(centres: Tensor, sizes: Tensor, shifts: Tensor, log_sizes: Tensor) -> Tensor:
    half = log_sizes.clamp(max=_MAX_LOG_SIZE).exp() * (sizes / 2)
    return torch.cat([centres + shifts - half, centres + shifts + half], dim=-1)


DECODERS: dict[type, Callable[..., tuple[Tensor, Tensor]]] = {
    SharedHead: _shared,
    RetinaHead: _retina,
    YOLOXHead: _yolox,
    YOLOV3Head: _yolov3,
    TOODHead: _tood,
    RTMDetHead: _from_points,
    RTMDetSepBNHead: _from_points,
    VFNetHead: _from_points,
}
