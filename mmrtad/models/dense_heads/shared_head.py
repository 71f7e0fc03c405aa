"""RTMDet's head, with each shared conv held once, and a loss over the whole batch."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import build_norm_layer
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList, reduce_mean
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmrtad.errors import InputError
from mmrtad.models.box_batch import BoxBatch
from mmrtad.models.dense_heads.postprocess import select_detections
from mmrtad.models.dense_heads.rtmdet_weights import check_rtmdet_options, strides_of
from mmrtad.models.losses.dense import DenseGIoULoss, DenseQualityFocalLoss, FocalIoULoss
from mmrtad.models.task_modules.assigner import Assignment, assign_each_image

Levels = Sequence[Tensor]

_INITIAL_SCORE = 0.01


def _shared_conv(in_width: int, width: int, separable: bool) -> nn.Module:
    if not separable:
        return nn.Conv2d(in_width, width, 3, padding=1, bias=False)
    return nn.Sequential(
        nn.Conv2d(in_width, in_width, 3, padding=1, groups=in_width, bias=False),
        nn.Conv2d(in_width, width, 1, bias=False),
    )


class SharedBranch(nn.Module):
    """Convs that all levels share, with a BatchNorm and a predictor for each level."""

    def __init__(
        self,
        in_width: int,
        width: int,
        depth: int,
        separable: bool,
        norm: dict,
        outputs: int,
        levels: int,
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            _shared_conv(width if i else in_width, width, separable) for i in range(depth)
        )
        self.norms = nn.ModuleList(
            nn.ModuleList(build_norm_layer(norm, width)[1] for _ in range(levels))
            for _ in range(depth)
        )
        self.predictors = nn.ModuleList(nn.Conv2d(width, outputs, 1) for _ in range(levels))

    def reset(self, bias: float) -> None:
        """Draw new weights, and set every bias to `bias`."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                is_depthwise = layer.groups > 1  # a faint one would fade into the norm's epsilon
                nn.init.normal_(layer.weight, std=0.3 if is_depthwise else 0.01)
                if layer.bias is not None:
                    nn.init.constant_(layer.bias, bias)

    def forward(self, levels: Levels) -> Levels:
        for conv, norms in zip(self.convs, self.norms, strict=True):
            levels = [
                F.silu(norm(conv(x))) for norm, x in zip(norms.children(), levels, strict=True)
            ]
        return [predictor(x) for predictor, x in zip(self.predictors, levels, strict=True)]


@MODELS.register_module()
class SharedHead(BaseModule):
    """Predicts class logits and the distances from each prior to its box's four sides.

    Args:
        separable: Each 3 x 3 conv is a depthwise one and a 1 x 1.
        initial_reach: The distances at the start, in strides. From zero, no prediction
            overlaps a box, and the soft class targets stay zero until some do.
        exp_on_reg: Predict the distances' logarithms, as RTMDet-m and larger do.
        loss_cls: Ours, or one of mmdet's that takes logits and soft targets.
        loss_bbox: Ours, or one of mmdet's IoU losses. Only ours never wait for a GPU.
        train_cfg: `assigner`: ours, or mmdet's `DynamicSoftLabelAssigner`.
        test_cfg: `score_thr`, `nms_pre` (for an image, not a level), `nms.iou_threshold`,
            `max_per_img` and `box_voting`.
        rtmdet_options: The stock head's other keys, so that a config need change only `type`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int = 128,
        feat_channels: int = 64,
        stacked_convs: int = 2,
        strides: Sequence[int] = (8, 16, 32),
        initial_reach: float = 2.5,
        separable: bool = False,
        loss_cls: dict | None = None,
        loss_bbox: dict | None = None,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        exp_on_reg: bool = False,
        norm_cfg: dict | None = None,
        anchor_generator: dict | None = None,
        **rtmdet_options: Any,
    ) -> None:
        super().__init__()
        check_rtmdet_options(rtmdet_options)
        norm_cfg = norm_cfg or {"type": "BN"}
        if norm_cfg["type"] not in ("BN", "SyncBN"):
            raise InputError(f"SharedHead's norm_cfg is BN or SyncBN, not {norm_cfg['type']}.")
        strides = strides_of(anchor_generator) if anchor_generator else strides
        self.exp_on_reg = exp_on_reg
        self.num_classes = num_classes
        self.strides = tuple(strides)
        self.initial_reach = initial_reach
        shape = (in_channels, feat_channels, stacked_convs, separable, norm_cfg)
        self.classify = SharedBranch(*shape, num_classes, len(strides))
        self.locate = SharedBranch(*shape, 4, len(strides))
        self.loss_cls = MODELS.build(loss_cls or {"type": "DenseQualityFocalLoss"})
        self.loss_bbox = MODELS.build(loss_bbox or {"type": "DenseGIoULoss"})
        train_cfg = train_cfg or {"assigner": {"type": "BatchedSoftLabelAssigner"}}
        self.assigner = TASK_UTILS.build(train_cfg["assigner"])
        self.test_cfg = test_cfg or {}

    def init_weights(self) -> None:
        self.classify.reset(bias=math.log(_INITIAL_SCORE / (1 - _INITIAL_SCORE)))
        reach = self.initial_reach
        self.locate.reset(bias=math.log(reach) if self.exp_on_reg else reach)

    def forward(self, features: Levels) -> tuple[Levels, Levels]:
        """For each level, (N, C, H, W) logits and (N, 4, H, W) distances in strides, or logs."""
        return self.classify(features), self.locate(features)

    def decode(self, logits: Levels, distances: Levels) -> tuple[Tensor, Tensor, Tensor]:
        """(N, P, C) logits, (N, P, 4) boxes and (P, 3) priors as x, y, stride; all fp32."""
        priors = torch.cat([_priors(x, s) for x, s in zip(logits, self.strides, strict=True)])
        sides = flatten_levels(distances)
        if self.exp_on_reg:
            sides = sides.exp()
        points, offsets = priors[:, :2], sides * priors[:, 2:]
        boxes = torch.cat([points - offsets[..., :2], points + offsets[..., 2:]], dim=-1)
        return flatten_levels(logits), boxes, priors

    def loss(self, features: Levels, ground_truth: BoxBatch | SampleList) -> dict[str, Tensor]:
        """The class and box losses, from the neck's maps."""
        if not isinstance(ground_truth, BoxBatch):
            ground_truth = BoxBatch.from_samples(ground_truth)
        logits, distances = self(features)
        return self.loss_by_feat(logits, distances, ground_truth)

    def loss_by_feat(
        self, logits: Levels, distances: Levels, ground_truth: BoxBatch
    ) -> dict[str, Tensor]:
        """The class and box losses, from the outputs of `forward`."""
        flat_logits, boxes, priors = self.decode(logits, distances)
        if hasattr(self.assigner, "assign_batch"):
            assigned = self.assigner.assign_batch(flat_logits, boxes, priors, ground_truth)
        else:
            assigned = assign_each_image(self.assigner, flat_logits, boxes, priors, ground_truth)
        classes = torch.arange(self.num_classes, device=boxes.device)
        soft_labels = (assigned.labels[..., None] == classes) * assigned.quality[..., None]
        positives = reduce_mean(assigned.quality.sum()).clamp(min=1)
        return {
            "loss_cls": self._class_loss(flat_logits, soft_labels, assigned.counted) / positives,
            "loss_bbox": self._box_loss(boxes, assigned) / positives,
        }

    def _class_loss(self, logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
        if isinstance(self.loss_cls, DenseQualityFocalLoss):
            return self.loss_cls(logits, targets, counted)
        return self.loss_cls(logits[counted], targets[counted], reduction_override="sum")

    def _box_loss(self, boxes: Tensor, assigned: Assignment) -> Tensor:
        if isinstance(self.loss_bbox, DenseGIoULoss):
            return self.loss_bbox(boxes, assigned.boxes, assigned.quality)
        # mmdet's take rows of boxes, and CIoU is not finite for every prior without one.
        rows = (
            ... if isinstance(self.loss_bbox, FocalIoULoss) else assigned.labels < self.num_classes
        )
        operands = boxes[rows], assigned.boxes[rows], assigned.quality[rows]
        return self.loss_bbox(*operands, reduction_override="sum")

    def predict(self, features: Levels, samples: SampleList, rescale: bool = False) -> InstanceList:
        """Each image's detections, after NMS."""
        logits, boxes, _ = self.decode(*self(features))
        return select_detections(boxes, logits.sigmoid(), samples, self.test_cfg, rescale)


def flatten_levels(levels: Levels) -> Tensor:
    """Each level's (N, C, H, W) to one (N, P, C), in fp32."""
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in levels], dim=1).float()


def _priors(level: Tensor, stride: int) -> Tensor:
    ys, xs = (torch.arange(side, device=level.device).float() * stride for side in level.shape[2:])
    y, x = torch.meshgrid(ys, xs, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, stride)], dim=-1).flatten(0, 1)
