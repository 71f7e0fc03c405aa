"""A neck that spends little on the finest level, where three quarters of the positions are."""

from collections.abc import Sequence

import torch.nn.functional as F
from mmcv.cnn import ConvModule, DepthwiseSeparableConvModule
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

NORM = {"type": "BN"}


def separable_conv(width: int, kernel_size: int, stride: int = 1) -> nn.Module:
    """A depthwise conv and a 1 x 1, each with its norm."""
    return DepthwiseSeparableConvModule(
        width, width, kernel_size, stride, kernel_size // 2, norm_cfg=NORM, dw_act_cfg=None
    )


@MODELS.register_module()
class LeanPAN(BaseModule):
    """Sums down the pyramid and up again, with a separable 5 x 5 conv on all but the finest level.

    Args:
        in_channels: From the finest level; each has half the resolution of the one before.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: int = 64) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            ConvModule(width, out_channels, 1, norm_cfg=NORM, act_cfg=None) for width in in_channels
        )
        self.mixers = nn.ModuleList(separable_conv(out_channels, 5) for _ in in_channels[1:])
        self.descents = nn.ModuleList(separable_conv(out_channels, 3, 2) for _ in in_channels[1:])

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [lateral(x) for lateral, x in zip(self.laterals, features, strict=True)]
        for fine in reversed(range(len(levels) - 1)):
            levels[fine + 1] = levels[fine + 1] + self.mixers[fine](levels[fine + 1])
            levels[fine] = levels[fine] + F.interpolate(levels[fine + 1], scale_factor=2.0)
        for fine, descent in enumerate(self.descents):
            levels[fine + 1] = levels[fine + 1] + descent(levels[fine])
        return tuple(levels)
