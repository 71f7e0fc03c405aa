"""Depthwise convs that the stock kernels run badly, and better ways to compute them."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmrtad.errors import InputError

logger = logging.getLogger(__name__)

METHODS = ("auto", "plain", "forward_convs", "triton")


class LargeDepthwiseConv(nn.Conv2d):
    """A size-preserving depthwise conv, with the parameters and results of `nn.Conv2d`.

    On a CPU, oneDNN runs the dilated one some twenty times too slowly, and in channels-last
    bf16 returns a wrong weight gradient.

    Args:
        method: `forward_convs` does all three passes as fp32 forward convs. `auto` is that on a
            CPU, `triton` on a GPU where Triton works, and else `plain`.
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
            method = _best_method(x.device)
        if method == "plain" or torch.jit.is_tracing():
            return super().forward(x)
        if method == "triton":
            # Only some builds of torch have Triton.
            from mmrtad.models.layers import depthwise_triton as kernels

            return _Depthwise.apply(x, *operands, kernels.convolve, kernels.weight_gradient)
        full = x.to(self.weight.dtype)
        return _Depthwise.apply(full, *operands, _convolve, _weight_gradient).to(x.dtype)


@torch.compiler.assume_constant_result
def _best_method(device: torch.device) -> str:
    if device.type == "cpu":
        return "forward_convs"
    return "triton" if device.type == "cuda" and _runs_triton(device) else "plain"


@cache
def _runs_triton(device: torch.device) -> bool:
    """Try it: beside the package, it needs a C compiler, Python's headers and a recent card."""
    try:
        from mmrtad.models.layers.depthwise_triton import convolve, weight_gradient

        one = torch.ones(1, 1, 1, 1, device=device)
        weight_gradient(one, convolve(one, one, None, 1), 1, 1)
    except Exception as error:
        logger.info(f"Triton does not run here ({type(error).__name__}), so LSKNet is slower.")
        return False
    return True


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
