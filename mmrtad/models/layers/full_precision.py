"""Keeps out of bf16 the convs whose gradients oneDNN computes slowly or wrongly in it."""

import torch
from mmdet.models import FPN
from torch import Tensor, nn


class FullPrecisionConv(nn.Conv2d):
    """A conv that stays out of autocast on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if x.device.type != "cpu" or x.dtype == self.weight.dtype:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.to(self.weight.dtype)).to(x.dtype)


def avoid_bad_bf16(network: nn.Module) -> None:
    """Turn each conv that bf16 serves badly into a `FullPrecisionConv`."""
    for part in network.modules():
        # Strided or wide depthwise convs take 3 to 100 times as long as in fp32.
        is_depthwise = type(part) is nn.Conv2d and part.groups > 1
        if is_depthwise and (part.stride != (1, 1) or part.kernel_size != (3, 3)):
            part.__class__ = FullPrecisionConv
        # A strided conv on a map one cell wide gets stray memory in its weight's gradient.
        # FPN's extra levels can be that small.
        for conv in part.modules() if isinstance(part, FPN) else ():
            if type(conv) is nn.Conv2d and conv.stride != (1, 1):
                conv.__class__ = FullPrecisionConv
