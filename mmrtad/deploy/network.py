"""A detector as every back end runs it: pixels in, boxes and scores out."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from mmrtad.deploy.folding import fold
from mmrtad.deploy.traceable import make_traceable
from mmrtad.models.dense_heads.decoding import decode


class PixelNetwork(nn.Module):
    """(N, H, W, 3) uint8 RGB to (N, P, 4) boxes and (N, P, C) scores, with the layers as trained.

    Args:
        preprocessing: That of the model file.
    """

    def __init__(self, detector: Any, preprocessing: dict) -> None:
        super().__init__()
        self.detector = detector
        self.takes_bgr = preprocessing["channel_order"] == "BGR"
        self.mean, self.std = (
            nn.Parameter(torch.tensor(preprocessing[key]).float().expand(3).clone())
            for key in ("mean", "std")
        )
        self.eval().requires_grad_(False)

    def normalise(self, x: Tensor) -> Tensor:
        return ((x.flip(3) if self.takes_bgr else x) - self.mean) / self.std

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        # In this order OpenVINO, which works channels-last, moves no data to transpose.
        x = self.normalise(pixels.to(self.mean.dtype)).permute(0, 3, 1, 2)
        return decode(self.detector.bbox_head, self.detector(x))


class FoldedNetwork(PixelNetwork):
    """The same function, with norms, layer scales and the input's scale and order in the convs.

    The mean is still subtracted: the first conv pads with zeros, which stand for the mean.
    """

    def __init__(self, detector: Any, preprocessing: dict) -> None:
        super().__init__(fold(deepcopy(detector)), preprocessing)
        make_traceable(self.detector)
        modules = self.detector.backbone.modules()
        weight = next(module for module in modules if isinstance(module, nn.Conv2d)).weight
        # A Focus stem has stacked four pixels' colours.
        by_colour = weight.data.unflatten(1, (-1, 3)) / self.std[:, None, None]
        if self.takes_bgr:
            by_colour, self.mean.data = by_colour.flip(2), self.mean.flip(0)
        weight.data = by_colour.flatten(1, 2)
        self.to(memory_format=self.detector.layout)

    def normalise(self, x: Tensor) -> Tensor:
        return x - self.mean
