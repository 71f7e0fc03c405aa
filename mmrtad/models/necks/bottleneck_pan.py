"""A neck whose depth is on the coarse levels, where it is cheap and sees whole animals."""

from collections.abc import Sequence

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmrtad.errors import InputError
from mmrtad.models.necks.lean_pan import NORM, separable_conv

_INITIAL_GAIN = 0.3  # so that a new neck passes on the backbone's features


class InvertedBottleneck(nn.Module):
    """Adds a depthwise 5 x 5 conv, widened and narrowed again, to its input."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        self.spatial = ConvModule(width, width, 5, 1, 2, groups=width, norm_cfg=NORM, act_cfg=None)
        self.widen = ConvModule(width, width * expansion, 1, norm_cfg=NORM)
        self.narrow = ConvModule(width * expansion, width, 1, norm_cfg=NORM, act_cfg=None)
        nn.init.constant_(self.narrow.bn.weight, _INITIAL_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.narrow(self.widen(self.spatial(x)))


@MODELS.register_module()
class BottleneckPAN(BaseModule):
    """Sums down the pyramid and up again, with inverted bottlenecks on all but the finest level.

    Args:
        in_channels: From the finest level; each has half the resolution of the one before.
        top_down: For each level after the finest, its blocks on the way down.
        bottom_up: The same, on the way up.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 64,
        top_down: Sequence[int] = (1, 2),
        bottom_up: Sequence[int] = (1, 1),
        expansion: int = 3,
    ) -> None:
        super().__init__()
        if not len(top_down) == len(bottom_up) == len(in_channels) - 1:
            raise InputError("top_down and bottom_up need a count for each level but the finest.")

        def blocks(count: int) -> nn.Module:
            return nn.Sequential(
                *(InvertedBottleneck(out_channels, expansion) for _ in range(count))
            )

        self.laterals = nn.ModuleList(
            ConvModule(width, out_channels, 1, norm_cfg=NORM, act_cfg=None) for width in in_channels
        )
        self.top_down = nn.ModuleList(map(blocks, top_down))
        self.descents = nn.ModuleList(separable_conv(out_channels, 3, 2) for _ in bottom_up)
        self.bottom_up = nn.ModuleList(map(blocks, bottom_up))

    def init_weights(self) -> None:
        """Keep the layers as they were built: ConvModule would reset the blocks' gains."""

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [lateral(x) for lateral, x in zip(self.laterals, features, strict=True)]
        for fine in reversed(range(len(levels) - 1)):
            levels[fine + 1] = self.top_down[fine](levels[fine + 1])
            levels[fine] = levels[fine] + F.interpolate(levels[fine + 1], scale_factor=2.0)
        for fine, (descent, blocks) in enumerate(zip(self.descents, self.bottom_up, strict=True)):
            levels[fine + 1] = blocks(levels[fine + 1] + descent(levels[fine]))
        return tuple(levels)
