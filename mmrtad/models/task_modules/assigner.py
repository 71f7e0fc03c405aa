"""Dynamic soft-label assignment (RTAD, equation 2) for a whole batch at once."""

from typing import Any, NamedTuple

import torch
from mmdet.models.task_modules import AssignResult
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData
from torch import Tensor

from mmrtad.models.box_batch import IGNORED, BoxBatch, box_iou
from mmrtad.models.losses.dense import quality_focal

_NEAREST_PRIORS = 4
_LARGEST_EXPONENT = 38  # 10 ** 39 overflows fp32
_NO_BID = torch.iinfo(torch.int64).max


class Assignment(NamedTuple):
    """The target of each prior in a batch."""

    labels: Tensor  # (N, P) the class, or C for a prior that has no box
    boxes: Tensor  # (N, P, 4) meaningful where the prior has a box
    quality: Tensor  # (N, P) IoU of the prediction with its box, or 0
    counted: Tensor  # (N, P) false for box-free priors inside an ignored region
    owners: Tensor  # (N, P) the row of the prior's box in the ground truth, where it has one


@TASK_UTILS.register_module()
class BatchedSoftLabelAssigner:
    """The rule of mmdet's `DynamicSoftLabelAssigner`, with no host synchronisation.

    Beyond that rule, ignored regions are honoured, and a box that holds no grid point
    chooses among its nearest priors.

    Args:
        max_pairs: The most (box, prior) pairs held at once, at about 70 bytes each.
            A batch with more is taken in slices, with the same result.
    """

    def __init__(
        self,
        topk: int = 13,
        iou_weight: float = 3.0,
        soft_center_radius: float = 3.0,
        max_pairs: int = 2**23,
    ) -> None:
        self.topk = topk
        self.iou_weight = iou_weight
        self.soft_center_radius = soft_center_radius
        self.max_pairs = max_pairs

    @torch.no_grad()
    def assign_batch(
        self, logits: Tensor, boxes: Tensor, priors: Tensor, ground_truth: BoxBatch
    ) -> Assignment:
        """Give each prior at most one box.

        Args:
            logits: (N, P, C), fp32.
            boxes: (N, P, 4) predicted boxes, fp32.
            priors: (P, 3) x, y and stride.
        """
        n, p, num_classes = logits.shape
        if not len(ground_truth):
            labels = logits.new_full((n, p), num_classes, dtype=torch.long)
            quality, owners = logits.new_zeros(n, p), torch.zeros_like(labels)
            return Assignment(labels, boxes.clone(), quality, labels >= 0, owners)
        step = max(1, self.max_pairs // p)
        slices = [
            (start, ground_truth[start : start + step])
            for start in range(0, len(ground_truth), step)
        ]

        # Row 2i counts the objects that cover each prior of image i; row 2i + 1, the regions.
        cover = logits.new_zeros(2 * n, p)
        for _, part in slices:
            rows = 2 * part.images + (part.labels == IGNORED)
            cover.index_add_(0, rows, _holds(part.boxes, priors).float())
        in_object, in_region = (cover.view(n, 2, p) > 0).unbind(1)

        as_background = quality_focal(logits, torch.zeros_like(logits))  # (N, P, C)
        all_background = as_background.sum(-1)
        claims = torch.zeros_like(in_object, dtype=torch.long)
        claimant = torch.zeros_like(claims)
        cheapest = torch.full_like(claims, _NO_BID)
        for start, part in slices:
            images, classes = part.images, part.labels.clamp(min=0)
            distance, eligible = _distances_and_candidates(part, priors, in_object[images])
            iou = box_iou(boxes[images], part.boxes[:, None])
            # Only the box's own class differs from the all-background cost.
            cost = all_background[images] - as_background[images, :, classes]
            cost += quality_focal(logits[images, :, classes], iou)
            cost -= self.iou_weight * (iou + 1e-7).log()
            exponent = distance / priors[:, 2] - self.soft_center_radius
            cost += 10 ** exponent.clamp(max=_LARGEST_EXPONENT)
            cost.masked_fill_(~eligible, torch.inf)

            index = torch.arange(start, start + len(part), device=logits.device)[:, None]
            chosen, taken = self._cheapest_priors(cost, iou * eligible)  # (B, K)
            cells = (images[:, None] * p + chosen).flatten()
            claims.view(-1).index_add_(0, cells, taken.long().flatten())
            claimant.view(-1).index_add_(0, cells, (index * taken).flatten())
            # Positive floats order as their bits do, so one minimum also yields its box.
            bids = cost.clamp(min=0).view(torch.int32).long() << 32 | index
            cheapest.scatter_reduce_(0, images[:, None].expand_as(bids), bids, "amin")

        positive = claims > 0
        owner = torch.where(claims > 1, cheapest & 0xFFFFFFFF, claimant)
        targets = ground_truth.boxes[owner]
        return Assignment(
            labels=torch.where(positive, ground_truth.labels[owner], num_classes),
            boxes=targets,
            quality=box_iou(boxes, targets) * positive,
            counted=positive | ~in_region,
            owners=owner,
        )

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
    ) -> AssignResult:
        """Assign one image, as mmdet's `RTMDetSepBNHead` asks: logits, boxes and point priors."""
        ground_truth = BoxBatch.from_instances([gt_instances], [gt_instances_ignore])
        logits, boxes = pred_instances.scores.float()[None], pred_instances.bboxes.float()[None]
        batch = self.assign_batch(logits, boxes, pred_instances.priors[:, :3], ground_truth)
        positive = batch.labels[0] < logits.shape[2]
        without_box = torch.where(batch.counted[0], 0, -1)
        return AssignResult(
            num_gts=len(gt_instances),
            gt_inds=torch.where(positive, batch.owners[0] + 1, without_box),
            max_overlaps=batch.quality[0],
            labels=torch.where(positive, batch.labels[0], -1),
        )

    def _cheapest_priors(self, cost: Tensor, iou: Tensor) -> tuple[Tensor, Tensor]:
        """Each box's K cheapest priors, and which it takes: as many as its best IoUs sum to."""
        k = min(self.topk, cost.shape[1])
        wanted = iou.topk(k, dim=1).values.sum(dim=1, keepdim=True).floor().clamp(min=1)
        costs, chosen = cost.topk(k, dim=1, largest=False)
        return chosen, (torch.arange(k, device=cost.device) < wanted) & costs.isfinite()


@torch.no_grad()
def assign_each_image(
    assigner: Any, logits: Tensor, boxes: Tensor, priors: Tensor, ground_truth: BoxBatch
) -> Assignment:
    """What `assign_batch` gives, from one of mmdet's assigners that RTMDet's head can use."""
    n, p, num_classes = logits.shape
    labels = logits.new_full((n, p), num_classes, dtype=torch.long)
    targets, quality, owners = boxes.clone(), logits.new_zeros(n, p), torch.zeros_like(labels)
    counted = labels >= 0
    points = torch.cat([priors, priors[:, 2:]], dim=1)  # a stride for each axis
    for image in range(n):
        is_own, is_region = ground_truth.images == image, ground_truth.labels == IGNORED
        rows = (is_own & ~is_region).nonzero()[:, 0]
        result = assigner.assign(
            InstanceData(scores=logits[image], bboxes=boxes[image], priors=points),
            InstanceData(bboxes=ground_truth.boxes[rows], labels=ground_truth.labels[rows]),
        )
        positive = result.gt_inds > 0
        owners[image, positive] = taken = rows[result.gt_inds[positive] - 1]
        labels[image, positive] = ground_truth.labels[taken]
        targets[image, positive] = ground_truth.boxes[taken]
        quality[image, positive] = result.max_overlaps[positive]
        in_region = _holds(ground_truth.boxes[is_own & is_region], priors).any(dim=0)
        counted[image] = positive | ~in_region
    return Assignment(labels, targets, quality, counted, owners)


def _holds(boxes: Tensor, priors: Tensor) -> Tensor:
    """(B, P): whether each prior's point lies strictly inside each box."""
    x1, y1, x2, y2 = boxes[:, None].unbind(-1)
    x, y = priors[:, 0], priors[:, 1]
    return (x > x1) & (x < x2) & (y > y1) & (y < y2)


def _distances_and_candidates(
    ground_truth: BoxBatch, priors: Tensor, in_object: Tensor
) -> tuple[Tensor, Tensor]:
    """(B, P): each prior's distance from each box's centre, and whether the box may take it."""
    centres = (ground_truth.boxes[:, :2] + ground_truth.boxes[:, 2:]) / 2
    distance = torch.hypot(priors[:, 0] - centres[:, :1], priors[:, 1] - centres[:, 1:])
    k = min(_NEAREST_PRIORS, len(priors))
    nearest = distance <= distance.topk(k, dim=1, largest=False).values[:, -1:]
    holds_a_point = _holds(ground_truth.boxes, priors).any(dim=1, keepdim=True)
    eligible = torch.where(holds_a_point, in_object, nearest)
    return distance, eligible & (ground_truth.labels != IGNORED)[:, None]
