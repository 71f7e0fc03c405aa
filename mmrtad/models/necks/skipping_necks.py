"""Necks whose middle level still passes features on, but has no output of its own."""

from collections.abc import Sequence
from typing import Any

from mmdet.models import FPN, YOLOV3Neck
from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class SkippingFPN(FPN):
    """A three-level FPN that returns its finest and coarsest levels."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.fpn_convs[1] = nn.Identity()

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return super().forward(inputs)[::2]


@MODELS.register_module()
class SkippingYOLOV3Neck(YOLOV3Neck):
    """YOLOv3's neck, returning its coarsest and finest levels."""

    def forward(self, feats: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return super().forward(feats)[::2]
