"""RTMDet's head, with each shared conv held once, and a loss over the whole batch."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures import SampleList
from mmdet.utils import InstanceList, reduce_mean
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmrtad.models.box_batch import BoxBatch
from mmrtad.models.dense_heads.postprocess import select_detections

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
        self, in_width: int, width: int, depth: int, separable: bool, outputs: int, levels: int
    ) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            _shared_conv(width if i else in_width, width, separable) for i in range(depth)
        )
        self.norms = nn.ModuleList(
            nn.ModuleList(nn.BatchNorm2d(width) for _ in range(levels)) for _ in range(depth)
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
        train_cfg: `assigner`.
        test_cfg: `score_thr`, `nms_pre` (for an image, not a level), `nms.iou_threshold`
            and `max_per_img`.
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
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.strides = tuple(strides)
        self.initial_reach = initial_reach
        shape = (in_channels, feat_channels, stacked_convs, separable)
        self.classify = SharedBranch(*shape, num_classes, len(strides))
        self.locate = SharedBranch(*shape, 4, len(strides))
        self.loss_cls = MODELS.build(loss_cls or {"type": "DenseQualityFocalLoss"})
        self.loss_bbox = MODELS.build(loss_bbox or {"type": "DenseGIoULoss"})
        train_cfg = train_cfg or {"assigner": {"type": "BatchedSoftLabelAssigner"}}
        self.assigner = TASK_UTILS.build(train_cfg["assigner"])
        self.test_cfg = test_cfg or {}

    def init_weights(self) -> None:
        self.classify.reset(bias=math.log(_INITIAL_SCORE / (1 - _INITIAL_SCORE)))
        self.locate.reset(bias=self.initial_reach)

    def forward(self, features: Levels) -> tuple[Levels, Levels]:
        """For each level, (N, C, H, W) logits and (N, 4, H, W) distances in strides."""
        return self.classify(features), self.locate(features)

    def decode(self, logits: Levels, distances: Levels) -> tuple[Tensor, Tensor, Tensor]:
        """(N, P, C) logits, (N, P, 4) boxes and (P, 3) priors as x, y, stride; all fp32."""
        priors = torch.cat([_priors(x, s) for x, s in zip(logits, self.strides, strict=True)])
        points, offsets = priors[:, :2], flatten_levels(distances) * priors[:, 2:]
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
        assigned = self.assigner.assign(flat_logits, boxes, priors, ground_truth)
        classes = torch.arange(self.num_classes, device=boxes.device)
        soft_labels = (assigned.labels[..., None] == classes) * assigned.quality[..., None]
        positives = reduce_mean(assigned.quality.sum()).clamp(min=1)
        return {
            "loss_cls": self.loss_cls(flat_logits, soft_labels, assigned.counted) / positives,
            "loss_bbox": self.loss_bbox(boxes, assigned.boxes, assigned.quality) / positives,
        }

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
