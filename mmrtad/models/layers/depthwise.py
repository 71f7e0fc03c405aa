"""Depthwise convs that the stock kernels run badly, and better ways to compute them."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmrtad.errors import InputError

METHODS = ("auto", "plain", "forward_convs", "subgrids", "triton")


class LargeDepthwiseConv(nn.Conv2d):
    """A size-preserving depthwise conv, with the parameters and results of `nn.Conv2d`.

    On a CPU, oneDNN runs the dilated one some twenty times too slowly, and in channels-last
    bf16 returns a wrong weight gradient.

    Args:
        method: `forward_convs` does all three passes as fp32 forward convs. `subgrids` runs a
            dense conv on each interleaved sub-grid. `auto` is the former on a CPU and `plain`
            elsewhere.
    """

    def __init__(
        self, width: int, kernel_size: int, dilation: int = 1, method: str = "auto"
    ) -> None:
        if method not in METHODS:
            raise InputError(f"The large kernels' method must be one of {METHODS}, not {method!r}.")
        padding = dilation * (kernel_size // 2)
        super().__init__(width, width, kernel_size, 1, padding, dilation, groups=width)
        self.method = method

    def forward(self, x: Tensor) -> Tensor:
        method, operands = self.method, (self.weight, self.bias, self.dilation[0])
        if method == "auto":
            method = "forward_convs" if x.device.type == "cpu" else "plain"
        if method == "plain" or torch.jit.is_tracing():
            return super().forward(x)
        if method == "subgrids":
            return _on_subgrids(x, *operands)
        if method == "triton":
            # Only some builds of torch have Triton.
            from mmrtad.models.layers import depthwise_triton as kernels

            return _Depthwise.apply(x, *operands, kernels.convolve, kernels.weight_gradient)
        full = x.to(self.weight.dtype)
        return _Depthwise.apply(full, *operands, _convolve, _weight_gradient).to(x.dtype)


def _on_subgrids(x: Tensor, weight: Tensor, bias: Tensor | None, step: int) -> Tensor:
    n, c, h, w = x.shape
    rows, columns = math.ceil(h / step), math.ceil(w / step)
    x = F.pad(x, (0, -w % step, 0, -h % step)).permute(0, 2, 3, 1)
    grids = x.reshape(n, rows, step, columns, step, c).permute(0, 2, 4, 1, 3, 5)
    grids = grids.reshape(-1, rows, columns, c).permute(0, 3, 1, 2)
    grids = F.conv2d(grids, weight, bias, padding=weight.shape[-1] // 2, groups=c)
    x = grids.permute(0, 2, 3, 1).reshape(n, step, step, rows, columns, c).permute(0, 3, 1, 4, 2, 5)
    return x.reshape(n, rows * step, columns * step, c)[:, :h, :w].permute(0, 3, 1, 2)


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


class _Depthwise(torch.autograd.Function):
    """The input's gradient is the same conv with the kernel turned round."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        dilation: int,
        convolve: Callable,
        weight_gradient: Callable,
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation, ctx.convolve, ctx.weight_gradient = dilation, convolve, weight_gradient
        with torch.autocast(x.device.type, enabled=False):
            return convolve(x, weight, bias, dilation)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        with torch.autocast(x.device.type, enabled=False):
            return (
                ctx.convolve(gradient, weight.flip(2, 3), None, ctx.dilation),
                ctx.weight_gradient(x, gradient, weight.shape[-1], ctx.dilation),
                gradient.sum(dim=(0, 2, 3), dtype=weight.dtype),
                None,
                None,
                None,
            )
