"""The deformable convolution from `grid_sample`: no compiled op, and standard in ONNX."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sample_taps(
    x: Tensor, offsets: Tensor, kernel_size: int, stride: int, padding: int, dilation: int = 1
) -> Tensor:
    """What each of a kernel's K taps sees. A 1 x 1 conv over C and K completes the convolution.

    Args:
        x: (N, C, H, W).
        offsets: (N, G * K * 2, H', W'), as y then x for each tap in each of G groups of channels.

    Returns:
        (N, C, K, H', W').
    """
    count, channels, height, width = x.shape
    rows, columns, taps = offsets.shape[2], offsets.shape[3], kernel_size**2
    groups = int(offsets.shape[1]) // (2 * taps)
    moves = offsets.float().reshape(count * groups, taps, 2, rows, columns)  # bf16 is too coarse
    steps = torch.arange(kernel_size, device=x.device) * dilation - padding
    ys = torch.arange(rows, device=x.device)[:, None] * stride + moves[:, :, 0]
    xs = torch.arange(columns, device=x.device) * stride + moves[:, :, 1]
    ys = ys + steps[:, None].expand(-1, kernel_size).reshape(taps, 1, 1)
    xs = xs + steps.repeat(kernel_size).reshape(taps, 1, 1)
    grid = torch.stack([(2 * xs + 1) / width - 1, (2 * ys + 1) / height - 1], dim=-1)
    maps = x.float().reshape(count * groups, int(channels) // groups, height, width)
    sampled = F.grid_sample(maps, grid.flatten(1, 2), align_corners=False)
    return sampled.reshape(count, int(channels), taps, rows, columns).to(x.dtype)


def deform_conv2d(
    x: Tensor,
    offsets: Tensor,
    weight: Tensor,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] = 0,
    dilation: int | tuple[int, int] = 1,
    groups: int = 1,
    *unused: object,
) -> Tensor:
    """mmcv's function, for kernels and steps that are the same along both axes."""
    kernel = tuple(map(int, weight.shape[2:]))
    pairs = [{*v} if isinstance(v, tuple) else {v} for v in (kernel, stride, padding, dilation)]
    if any(len(pair) > 1 for pair in pairs):
        raise NotImplementedError("A deformable conv that is not square needs compiled mmcv ops.")
    taps = sample_taps(x, offsets, *(pair.pop() for pair in pairs))
    return F.conv2d(taps.flatten(1, 2), weight.flatten(1)[..., None, None], groups=int(groups))
