"""A dilated depthwise conv on channels-last maps, as Triton kernels that accumulate in fp32."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_PIXELS, _CHANNELS = 64, 32  # of one program's tile
_TILES_PER_SUM = 16
_SIZES = ["pixels", "height", "width"]  # or Triton would compile again for many a new shape


@triton.jit
def _shifted(
    x: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    tap: tl.tensor,
    pixels: int,
    height: int,
    width: int,
    channels: int,
    size: tl.constexpr,
    dilation: tl.constexpr,
) -> tl.tensor:
    """The (pixel, channel) tile of `x` that one tap of the kernel sees; zero off the map."""
    dy, dx = (tap // size - size // 2) * dilation, (tap % size - size // 2) * dilation
    row, column = pixel // width % height + dy, pixel % width + dx
    inside = (pixel < pixels) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
    offsets = (pixel + dy * width + dx).to(tl.int64)[:, None] * channels + channel[None, :]
    return tl.load(x + offsets, inside[:, None] & (channel < channels)[None, :], 0.0).to(tl.float32)


@triton.jit(do_not_specialize=_SIZES)
def _convolve_kernel(
    x: tl.tensor,
    taps: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    pixels: int,
    height: int,
    width: int,
    channels: int,
    size: tl.constexpr,
    dilation: tl.constexpr,
    tile_pixels: tl.constexpr,
    tile_channels: tl.constexpr,
) -> None:
    pixel = tl.program_id(0) * tile_pixels + tl.arange(0, tile_pixels)
    channel = tl.program_id(1) * tile_channels + tl.arange(0, tile_channels)
    total = tl.zeros((tile_pixels, tile_channels), tl.float32)
    total += tl.load(bias + channel, channel < channels, 0.0)[None, :]
    for tap in range(size * size):
        weight = tl.load(taps + tap * channels + channel, channel < channels, 0.0)
        seen = _shifted(x, pixel, channel, tap, pixels, height, width, channels, size, dilation)
        total += seen * weight[None, :]
    offsets = pixel.to(tl.int64)[:, None] * channels + channel[None, :]
    tl.store(out + offsets, total, (pixel < pixels)[:, None] & (channel < channels)[None, :])


@triton.jit(do_not_specialize=_SIZES)
def _weight_gradient_kernel(
    x: tl.tensor,
    gradient: tl.tensor,
    sums: tl.tensor,
    pixels: int,
    height: int,
    width: int,
    channels: int,
    size: tl.constexpr,
    dilation: tl.constexpr,
    tile_pixels: tl.constexpr,
    tile_channels: tl.constexpr,
    tiles: tl.constexpr,
) -> None:
    # Taps vary fastest, so the programs that read the same pixels run together.
    tap, part = tl.program_id(0) % (size * size), tl.program_id(0) // (size * size)
    channel = tl.program_id(1) * tile_channels + tl.arange(0, tile_channels)
    total = tl.zeros((tile_pixels, tile_channels), tl.float32)
    for tile in range(tiles):
        pixel = (part * tiles + tile) * tile_pixels + tl.arange(0, tile_pixels)
        seen = _shifted(x, pixel, channel, tap, pixels, height, width, channels, size, dilation)
        total += seen * _shifted(gradient, pixel, channel, 0, pixels, height, width, channels, 1, 1)
    tl.store(sums + tl.program_id(0) * channels + channel, tl.sum(total, 0), channel < channels)


def _dense(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    """The size-preserving depthwise conv of an (N, C, H, W) map."""
    n, c, h, w = x.shape
    source, taps = _dense(x), weight.flatten(1).t().contiguous()
    out, bias = torch.empty_like(source), weight.new_zeros(c) if bias is None else bias
    grid = (triton.cdiv(n * h * w, _PIXELS), triton.cdiv(c, _CHANNELS))
    shape = (n * h * w, h, w, c, weight.shape[-1], dilation, _PIXELS, _CHANNELS)
    with torch.cuda.device_of(x):  # Triton launches on the current one
        _convolve_kernel[grid](source, taps, bias, out, *shape)
    return out.permute(0, 3, 1, 2)


def weight_gradient(x: Tensor, gradient: Tensor, size: int, dilation: int) -> Tensor:
    """The (C, 1, size, size) gradient of that conv's weight.

    Partial sums are added by torch and not atomically, so the result is reproducible.
    """
    n, c, h, w = x.shape
    parts = triton.cdiv(n * h * w, _PIXELS * _TILES_PER_SUM)
    sums = torch.empty(parts, size * size, c, device=x.device)
    grid = (parts * size * size, triton.cdiv(c, _CHANNELS))
    shape = (n * h * w, h, w, c, size, dilation, _PIXELS, _CHANNELS, _TILES_PER_SUM)
    _weight_gradient_kernel[grid](_dense(x), _dense(gradient), sums, *shape)
    return sums.sum(dim=0).t().reshape(c, 1, size, size)
