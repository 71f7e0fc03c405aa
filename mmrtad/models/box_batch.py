"""A batch's boxes as flat tensors, and their overlaps.

Boxes are (x1, y1, x2, y2) in input pixels. Dimensions in this package: N images,
P priors in an image, C classes, B boxes in the whole batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor

IGNORED = -1
"""The label of a crowd or difficult region: neither an object nor background."""


@dataclass
class BoxBatch:
    """The boxes of all images in a batch.

    Flat, so that memory follows the real boxes and not the most crowded image.
    """

    boxes: Tensor  # (B, 4)
    labels: Tensor  # (B,)
    images: Tensor  # (B,) the index of each box's image

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: slice | Tensor) -> "BoxBatch":
        return BoxBatch(self.boxes[rows], self.labels[rows], self.images[rows])

    @classmethod
    def from_samples(cls, samples: SampleList) -> "BoxBatch":
        """Gather the boxes and ignored regions of mmdet's samples."""
        regions = [sample.get("ignored_instances") for sample in samples]
        return cls.from_instances([sample.gt_instances for sample in samples], regions)

    @classmethod
    def from_instances(
        cls, objects: Sequence[InstanceData], regions: Sequence[InstanceData | None]
    ) -> "BoxBatch":
        """Gather each image's objects, followed by its ignored regions."""
        boxes, labels, images = [], [], []
        for index, (own, ignored) in enumerate(zip(objects, regions, strict=True)):
            parts = [(own.bboxes, own.labels)]
            if ignored is not None and "bboxes" in ignored:
                parts.append((ignored.bboxes, own.labels.new_full((len(ignored),), IGNORED)))
            for part_boxes, part_labels in parts:
                boxes.append(part_boxes)
                labels.append(part_labels)
                images.append(torch.full_like(part_labels, index))
        return cls(torch.cat(boxes).float(), torch.cat(labels), torch.cat(images))

    def to_samples(self, inputs: Tensor) -> SampleList:
        """The same boxes as mmdet's own heads take them."""
        shape = tuple(inputs.shape[-2:])
        metainfo = dict.fromkeys(("img_shape", "pad_shape", "batch_input_shape"), shape)
        samples = []
        for index in range(len(inputs)):
            own = self[self.images == index]
            objects, regions = own[own.labels != IGNORED], own[own.labels == IGNORED]
            sample = DetDataSample(metainfo=metainfo)
            sample.gt_instances = InstanceData(bboxes=objects.boxes, labels=objects.labels)
            sample.ignored_instances = InstanceData(bboxes=regions.boxes)
            samples.append(sample)
        return samples


def overlap_and_union(a: Tensor, b: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Areas for boxes that broadcast against each other, coordinates on the last axis.

    mmdet's `bbox_overlaps` copies a constant from the host, which a CUDA graph forbids.
    """
    ax1, ay1, ax2, ay2 = a.unbind(-1)
    bx1, by1, bx2, by2 = b.unbind(-1)
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)
    overlap = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - overlap
    return overlap, union.clamp(min=eps)


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of boxes that broadcast against each other."""
    overlap, union = overlap_and_union(a, b)
    return overlap / union
