"""Wildlife YOLOX's MobileViT block, whose one transformer layer mixes tokens by pooling."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmrtad.errors import InputError
from mmrtad.models.layers.channel_layers import ChannelLayerNorm

_PATCH = 2
_LAYERS: dict = {"norm_cfg": {"type": "BN"}, "act_cfg": {"type": "SiLU"}}


def pool_tokens(x: Tensor, pooling: str) -> Tensor:
    """For each pixel, the mean of those at its place in the 3 x 3 patches around, or in all."""
    height, width = x.shape[2:]

    def pooled(maps: Tensor) -> Tensor:
        whole_patches = F.pad(maps, (0, width % _PATCH, 0, height % _PATCH))
        unfolded = F.pixel_unshuffle(whole_patches, _PATCH)
        if pooling == "global":
            means = unfolded.mean(dim=(2, 3), keepdim=True).expand_as(unfolded)
        else:
            means = F.avg_pool2d(unfolded, 3, stride=1, padding=1)
        return F.pixel_shuffle(means, _PATCH)[:, :, :height, :width]

    return pooled(x) / pooled(torch.ones_like(x[:1, :1]))  # padding does not count


class MobileViTPoolingBlock(nn.Module):
    """Local convs, one token-pooling layer, and a conv that fuses the result with the input.

    All but the pooling works pixel by pixel, so only that unfolds and folds.
    """

    def __init__(self, width: int, pooling: str, kernel_size: int) -> None:
        if pooling not in ("spatial", "global"):
            raise InputError(f"pooling must be spatial or global, not {pooling!r}.")
        super().__init__()
        self.pooling, padding = pooling, kernel_size // 2
        self.local = nn.Sequential(
            ConvModule(width, width, kernel_size, padding=padding, **_LAYERS),
            nn.Conv2d(width, width, 1, bias=False),
        )
        self.mixer_norm = ChannelLayerNorm(width)
        self.mlp = nn.Sequential(
            ChannelLayerNorm(width),
            nn.Conv2d(width, 2 * width, 1),
            nn.SiLU(),
            nn.Conv2d(2 * width, width, 1),
        )
        self.project = ConvModule(width, width, 1, **_LAYERS)
        self.fuse = ConvModule(2 * width, width, kernel_size, padding=padding, **_LAYERS)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.local(x)
        normed = self.mixer_norm(tokens)
        tokens = tokens + pool_tokens(normed, self.pooling) - normed
        tokens = tokens + self.mlp(tokens)
        return self.fuse(torch.cat([x, self.project(tokens)], dim=1))


@MODELS.register_module()
class MobileViTPooling(BaseModule):
    """The first part of a neck: a block on each of the backbone's outputs (Algorithm 2).

    Args:
        pooling: `spatial`, over the neighbouring patches, or `global`.
    """

    def __init__(
        self, in_channels: Sequence[int], pooling: str = "global", kernel_size: int = 3
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            MobileViTPoolingBlock(width, pooling, kernel_size) for width in in_channels
        )

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(block(x) for block, x in zip(self.blocks, levels, strict=True))


@MODELS.register_module()
class InterleavedMobileViT(BaseModule):
    """A backbone with blocks between its stages, so that later stages see them (Algorithm 1).

    Args:
        after: The names of the backbone's parts that a block follows, and their widths.
    """

    def __init__(
        self,
        backbone: dict,
        after: Mapping[str, int],
        pooling: str = "global",
        kernel_size: int = 3,
    ) -> None:
        super().__init__()
        self.backbone: Any = MODELS.build(backbone)
        for name, width in after.items():
            block = MobileViTPoolingBlock(width, pooling, kernel_size)
            self.backbone.add_module(name, nn.Sequential(self.backbone.get_submodule(name), block))

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.backbone(x)
