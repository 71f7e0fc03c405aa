"""LSKNet, the large selective kernel backbone (Li et al., 2023).

Attribute names follow the published ImageNet checkpoints, so that these load unchanged.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmcv.cnn.bricks import DropPath
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from mmrtad.models.backbones.freezing import hold_norm_statistics
from mmrtad.models.layers.channel_layers import ChannelLayerNorm, ChannelMeanMax
from mmrtad.models.layers.depthwise import LargeDepthwiseConv


def gelu(x: Tensor) -> Tensor:
    """GELU of an (N, C, H, W) map, computed channels-last.

    PyTorch's faster CPU kernel takes only tensors whose last axis is the contiguous one.
    """
    if torch.jit.is_tracing():  # other runtimes would really transpose
        return F.gelu(x)
    return F.gelu(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class LargeSelectiveKernel(nn.Module):
    """Gates its input with a per-pixel blend of a 5 x 5 and a 23 x 23 receptive field."""

    def __init__(self, width: int, method: str) -> None:
        super().__init__()
        self.conv0 = LargeDepthwiseConv(width, 5, method=method)
        self.conv_spatial = LargeDepthwiseConv(width, 7, dilation=3, method=method)
        self.conv1 = nn.Conv2d(width, width // 2, 1)
        self.conv2 = nn.Conv2d(width, width // 2, 1)
        self.pool = ChannelMeanMax()
        self.conv_squeeze = nn.Conv2d(2, 2, 7, padding=3)
        self.conv = nn.Conv2d(width // 2, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        near = self.conv0(x)
        near, far = self.conv1(near), self.conv2(self.conv_spatial(near))
        choice = self.conv_squeeze(self.pool(torch.cat([near, far], dim=1))).sigmoid()
        return x * self.conv(near * choice[:, :1] + far * choice[:, 1:])


class Attention(nn.Module):
    """The selective kernel between two 1 x 1 convs, with a shortcut."""

    def __init__(self, width: int, method: str) -> None:
        super().__init__()
        self.proj_1 = nn.Conv2d(width, width, 1)
        self.spatial_gating_unit = LargeSelectiveKernel(width, method)
        self.proj_2 = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.proj_2(self.spatial_gating_unit(gelu(self.proj_1(x))))


class Mlp(nn.Module):
    """Two 1 x 1 convs around a depthwise 3 x 3."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(width, hidden, 1)
        self.dwconv = nn.Sequential()
        self.dwconv.add_module("dwconv", nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden))
        self.fc2 = nn.Conv2d(hidden, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(gelu(self.dwconv(self.fc1(x))))


class Block(nn.Module):
    """Attention and then an MLP, each normed, scaled and added to its input."""

    def __init__(
        self, width: int, mlp_ratio: int, drop_path: float, layer_scale: float, method: str
    ) -> None:
        super().__init__()
        self.norm1 = nn.BatchNorm2d(width)
        self.attn = Attention(width, method)
        self.norm2 = nn.BatchNorm2d(width)
        self.mlp = Mlp(width, width * mlp_ratio)
        self.drop_path = DropPath(drop_path)
        self.layer_scale_1 = nn.Parameter(torch.full((width,), layer_scale))
        self.layer_scale_2 = nn.Parameter(torch.full((width,), layer_scale))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.layer_scale_1[:, None, None] * self.attn(self.norm1(x)))
        return x + self.drop_path(self.layer_scale_2[:, None, None] * self.mlp(self.norm2(x)))


def patch_embedding(in_width: int, width: int, kernel_size: int, stride: int) -> nn.Sequential:
    """The strided conv and BatchNorm that open a stage."""
    layers = nn.Sequential()
    layers.add_module("proj", nn.Conv2d(in_width, width, kernel_size, stride, kernel_size // 2))
    layers.add_module("norm", nn.BatchNorm2d(width))
    return layers


@MODELS.register_module()
class LSKNet(BaseModule):
    """Four stages at strides 4, 8, 16 and 32. The defaults are LSKNet-T, RTAD's backbone.

    Args:
        out_indices: The stages to return, from 0.
        frozen_stages: How many leading stages do not train.
        norm_eval: Keep every BatchNorm's statistics as they are during training.
        large_kernels: The `method` of `LargeDepthwiseConv`; it changes only the speed.
        init_cfg: `dict(type="Pretrained", checkpoint=..., prefix=...)` loads strictly.
    """

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 160, 256),
        depths: Sequence[int] = (3, 3, 5, 2),
        mlp_ratios: Sequence[int] = (8, 8, 4, 4),
        drop_path_rate: float = 0.1,
        layer_scale: float = 0.01,
        out_indices: Sequence[int] = (1, 2, 3),
        frozen_stages: int = 0,
        large_kernels: str = "auto",
        init_cfg: dict | None = None,
        norm_eval: bool = False,
    ) -> None:
        super().__init__(init_cfg)
        self.num_stages = len(widths)
        self.out_indices = tuple(out_indices)
        self.frozen_stages, self.norm_eval = frozen_stages, norm_eval
        drop_rates = iter(torch.linspace(0, drop_path_rate, sum(depths), device="cpu").tolist())
        in_width = 3
        for i, (width, depth, ratio) in enumerate(zip(widths, depths, mlp_ratios, strict=True), 1):
            kernel_size, stride = (7, 4) if i == 1 else (3, 2)
            blocks = [
                Block(width, ratio, next(drop_rates), layer_scale, large_kernels)
                for _ in range(depth)
            ]
            self.add_module(
                f"patch_embed{i}", patch_embedding(in_width, width, kernel_size, stride)
            )
            self.add_module(f"block{i}", nn.Sequential(*blocks))
            self.add_module(f"norm{i}", ChannelLayerNorm(width, eps=1e-6))
            in_width = width
        self.train()

    def _stage(self, index: int) -> list[nn.Module]:
        return [getattr(self, f"{part}{index + 1}") for part in ("patch_embed", "block", "norm")]

    def init_weights(self) -> None:
        init_cfg = self.init_cfg
        if not (isinstance(init_cfg, dict) and init_cfg["type"] == "Pretrained"):
            super().init_weights()
            return
        # MMEngine's initialiser would only warn about keys that do not match.
        saved = CheckpointLoader.load_checkpoint(init_cfg["checkpoint"], map_location="cpu")
        prefix = init_cfg["prefix"].rstrip(".") + "." if init_cfg.get("prefix") else ""
        self.load_state_dict(
            {
                key.removeprefix(prefix): tensor
                for key, tensor in saved.get("state_dict", saved).items()
                if key.startswith(prefix) and not key.startswith("head.")  # the ImageNet classifier
            }
        )

    def train(self, mode: bool = True) -> "LSKNet":
        super().train(mode)
        for index in range(self.frozen_stages):
            for part in self._stage(index):
                part.eval().requires_grad_(False)
        if self.norm_eval:
            hold_norm_statistics(self)
        return self

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        outputs = []
        for index in range(self.num_stages):
            for part in self._stage(index):
                x = part(x)
            outputs.append(x)
        return tuple(outputs[index] for index in self.out_indices)
