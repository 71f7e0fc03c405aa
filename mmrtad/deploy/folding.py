"""Folding norms and layer scales into the convs beside them."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmrtad.models.backbones.lsknet import Block, gelu
from mmrtad.models.dense_heads.shared_head import Levels, SharedBranch

# Where a norm directly follows a conv: in mmcv's ConvModule, LSKNet and timm's MobileNets.
_CONV_NORM_NAMES = (("conv", "bn"), ("proj", "norm"), ("conv", "bn1"), ("conv_stem", "bn1"))


@torch.no_grad()
def fold(module: nn.Module) -> nn.Module:
    """Return a module that computes what `module` does in eval mode. That one is used up."""
    if isinstance(module, Block):
        return _FoldedBlock(module)
    if isinstance(module, SharedBranch):
        return _FoldedBranch(module)
    for conv_name, norm_name in _CONV_NORM_NAMES:
        conv, norm = getattr(module, conv_name, None), getattr(module, norm_name, None)
        if isinstance(conv, nn.Conv2d) and isinstance(norm, _BatchNorm):
            setattr(module, conv_name, then_affine(conv, *_affine(norm)))
            setattr(module, norm_name, getattr(norm, "act", nn.Identity()))  # timm's holds both
    for name, child in module.named_children():
        setattr(module, name, fold(child))
    return module


def _affine(norm: Any) -> tuple[Tensor, Tensor]:
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


def _with(conv: nn.Conv2d, weight: Tensor, bias: Tensor) -> nn.Conv2d:
    """A copy, as other levels may share the conv."""
    conv = deepcopy(conv)
    conv.weight, conv.bias = nn.Parameter(weight), nn.Parameter(bias)
    return conv


def then_affine(conv: nn.Conv2d, scale: Tensor, shift: Tensor) -> nn.Conv2d:
    """A conv that computes this one, times `scale`, plus `shift`."""
    bias = shift if conv.bias is None else conv.bias * scale + shift
    return _with(conv, conv.weight * scale[:, None, None, None], bias)


def _after_affine(conv: Any, scale: Tensor, shift: Tensor) -> nn.Conv2d:
    """For a 1 x 1 conv: a larger one would pad with zeros that the shift has not moved."""
    bias = conv.bias + conv.weight.flatten(1) @ shift
    return _with(conv, conv.weight * scale[:, None, None], bias)


class _FoldedBlock(nn.Module):
    """The attention adds its normed input back in, so one per-channel product remains."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        scale, shift = _affine(block.norm1)
        first, second, mlp = block.layer_scale_1, block.layer_scale_2, block.mlp
        self.kept = nn.Parameter((1 + first * scale)[:, None, None])
        self.enter = _after_affine(block.attn.proj_1, scale, shift)
        self.select = block.attn.spatial_gating_unit
        self.leave = then_affine(block.attn.proj_2, first, first * shift)
        mlp.fc1 = _after_affine(mlp.fc1, *_affine(block.norm2))
        mlp.fc2 = then_affine(mlp.fc2, second, torch.zeros_like(second))
        self.mlp = mlp

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.kept + self.leave(self.select(gelu(self.enter(x))))
        return x + self.mlp(x)


class _FoldedBranch(nn.Module):
    """Each level gets its own copy of the shared convs, with its norm in them."""

    def __init__(self, branch: Any) -> None:
        super().__init__()
        self.levels = nn.ModuleList()
        for level, predictor in enumerate(branch.predictors):
            layers = []
            for shared, norms in zip(branch.convs, branch.norms, strict=True):
                convs: Any = shared if isinstance(shared, nn.Sequential) else [shared]
                *leading, last = convs
                layers += [*leading, then_affine(last, *_affine(norms[level])), nn.SiLU()]
            self.levels.append(nn.Sequential(*layers, predictor))

    def forward(self, levels: Levels) -> Levels:
        return [layers(x) for layers, x in zip(self.levels, levels, strict=True)]
