"""LSK's large depthwise convs, computed in the way that suits the device."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LargeDepthwiseConv(nn.Conv2d):
    """A size-preserving depthwise conv, with the parameters and results of `nn.Conv2d`.

    On a CPU, oneDNN runs the dilated one some twenty times too slowly, and in channels-last
    bf16 returns a wrong weight gradient. There, all three passes are fp32 forward convs.
    """

    def __init__(self, width: int, kernel_size: int, dilation: int = 1) -> None:
        padding = dilation * (kernel_size // 2)
        super().__init__(width, width, kernel_size, 1, padding, dilation, groups=width)

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu" or torch.jit.is_tracing():
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            full = x.to(self.weight.dtype)
            return _ByForwardConvs.apply(full, self.weight, self.bias, self.dilation[0]).to(x.dtype)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    # The vectorised kernel declines wide padding, so pad beforehand.
    padded = F.pad(x, [dilation * (weight.shape[-1] // 2)] * 4)
    return F.conv2d(padded, weight, bias, dilation=dilation, groups=len(weight))


def _weight_gradient(x: Tensor, gradient: Tensor, kernel_size: int, dilation: int) -> Tensor:
    """Slide each (sample, channel) map of the gradient over the same map of the input."""
    n, c, h, w = x.shape
    maps = x.permute(2, 3, 0, 1).reshape(1, h, w, n * c).permute(0, 3, 1, 2)
    kernels = gradient.reshape(n * c, 1, h, w)
    padding = dilation * (kernel_size // 2)
    per_sample = F.conv2d(maps, kernels, stride=dilation, padding=padding, groups=n * c)
    return per_sample.reshape(n, c, 1, kernel_size, kernel_size).sum(dim=0)


class _ByForwardConvs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        return _convolve(x, weight, bias, dilation)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        with torch.autocast("cpu", enabled=False):
            return (
                _convolve(gradient, weight.flip(2, 3), None, ctx.dilation),
                _weight_gradient(x, gradient, weight.shape[-1], ctx.dilation),
                gradient.sum(dim=(0, 2, 3)),
                None,
            )
