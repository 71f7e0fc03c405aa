"""Dynamic Head (Dai et al., 2021): attention across levels, positions and channels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.layers import DyReLU
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmrtad.compat.deformable import sample_taps

_TAPS = 9
_CHANNELS_PER_GROUP = 8


class ModulatedDeformableConv(nn.Module):
    """A 3 x 3 conv whose taps are moved and weighted, followed by a GroupNorm."""

    def __init__(self, width: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.mix = nn.Conv2d(width * _TAPS, width, 1, bias=False)
        self.norm = nn.GroupNorm(max(1, width // _CHANNELS_PER_GROUP), width)

    def forward(self, x: Tensor, offsets: Tensor, mask: Tensor) -> Tensor:
        taps = sample_taps(x, offsets, 3, self.stride, padding=1) * mask[:, None]
        return self.norm(self.mix(taps.flatten(1, 2)))


class DynamicBlock(nn.Module):
    """Each level is a weighted mean of itself and its neighbours, sampled where it points."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pointer = nn.Conv2d(width, 3 * _TAPS, 3, padding=1)
        self.own, self.from_coarser = ModulatedDeformableConv(width), ModulatedDeformableConv(width)
        self.from_finer = ModulatedDeformableConv(width, stride=2)
        self.weigh = nn.Conv2d(width, 1, 1)
        self.activation = DyReLU(width)
        for parameter in self.pointer.parameters():  # it starts as a plain conv
            nn.init.zeros_(parameter)

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self._level(levels, index) for index in range(len(levels)))

    def _level(self, levels: Sequence[Tensor], index: int) -> Tensor:
        offsets, mask = self.pointer(levels[index]).split(2 * _TAPS, dim=1)
        mask = mask.sigmoid()
        views = [self.own(levels[index], offsets, mask)]
        if index > 0:
            views.append(self.from_finer(levels[index - 1], offsets, mask))
        if index + 1 < len(levels):
            # mmdet passes the maps at this level's size, of which the op reads the wrong part.
            pooled = F.avg_pool2d(offsets, 2), F.avg_pool2d(mask, 2)
            coarse = self.from_coarser(levels[index + 1], *pooled)
            views.append(F.interpolate(coarse, scale_factor=2.0, mode="bilinear"))
        weighted = [
            view * F.hardsigmoid(self.weigh(view.mean(dim=(2, 3), keepdim=True)).relu())
            for view in views
        ]
        return self.activation(sum(weighted, torch.zeros(())) / len(views))


@MODELS.register_module()
class DynamicHead(BaseModule):
    """The last part of a neck, for levels of equal width that each halve the one before."""

    def __init__(self, channels: int, num_blocks: int = 2) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(DynamicBlock(channels) for _ in range(num_blocks)))

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self.blocks(levels)
