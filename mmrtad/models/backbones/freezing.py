"""mmdet's `norm_eval`, for our backbones."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


def hold_norm_statistics(backbone: nn.Module) -> None:
    """Put every BatchNorm into eval mode. Its scale and shift still train."""
    for layer in backbone.modules():
        if isinstance(layer, _BatchNorm):
            layer.eval()
