"""A detector as every back end runs it: pixels in, boxes and scores out."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from mmrtad.deploy.folding import fold
from mmrtad.deploy.parity import probe_image
from mmrtad.deploy.traceable import make_traceable
from mmrtad.models.dense_heads.decoding import decode

_MAX_STEM_ERROR = 1e-3  # relative; rounding gives about 1e-6


class PixelNetwork(nn.Module):
    """(N, H, W, 3) uint8 RGB to (N, P, 4) boxes and (N, P, C) scores, with the layers as trained.

    With context, the input has those channels after red, green and blue.

    Args:
        preprocessing: That of the model file.
    """

    def __init__(self, detector: Any, preprocessing: dict) -> None:
        super().__init__()
        self.detector, self.channels = detector, detector.input_channels
        self.takes_bgr = preprocessing["channel_order"] == "BGR"
        self.mean, self.std = (
            nn.Parameter(torch.tensor(preprocessing[key]).float().expand(3).clone())
            for key in ("mean", "std")
        )
        self.eval().requires_grad_(False)

    def normalise(self, x: Tensor) -> Tensor:
        """(N, H, W, 3) RGB pixels as the backbone takes them."""
        return ((x.flip(3) if self.takes_bgr else x) - self.mean) / self.std

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        # In this order OpenVINO, which works channels-last, moves no data to transpose.
        x = pixels.to(self.mean.dtype)
        if self.channels == 3:
            x = self.normalise(x)
        elif self.takes_bgr:
            x = torch.cat([self.normalise(x[..., :3]), x[..., 3:]], dim=3)
        else:  # to split and join the last axis would cost OpenVINO a tenth of its time
            mean = torch.cat([self.mean, self.mean.new_zeros(self.channels - 3)])
            x = (x - mean) / torch.cat([self.std, self.std.new_ones(self.channels - 3)])
        return decode(self.detector.bbox_head, self.detector(x.permute(0, 3, 1, 2)))


class FoldedNetwork(PixelNetwork):
    """The same function, with norms, layer scales and the input's scale and order in the convs.

    The mean is still subtracted: the first conv pads with zeros, which stand for the mean.
    """

    def __init__(self, detector: Any, preprocessing: dict) -> None:
        super().__init__(fold(deepcopy(detector)), preprocessing)
        make_traceable(self.detector)
        self.stem_scales = self._fold_input_scale()
        self.to(memory_format=self.detector.layout)

    def _fold_input_scale(self) -> bool:
        """Move the scale and order into the first conv, if the backbone then gives the same maps.

        It does not where the stem has parallel branches, or standardises its weights.
        """
        backbone = self.detector.backbone
        weight = next(part for part in backbone.modules() if isinstance(part, nn.Conv2d)).weight
        if weight.shape[1] % 3 or self.channels != 3:
            return False
        pixels = torch.from_numpy(probe_image(64, 64))[None].to(weight.dtype)
        expected = backbone(super().normalise(pixels).permute(0, 3, 1, 2))
        trained, mean = weight.data, self.mean.data
        # A Focus stem has stacked four pixels' colours.
        by_colour = trained.unflatten(1, (-1, 3)) / self.std[:, None, None]
        if self.takes_bgr:
            by_colour, mean = by_colour.flip(2), mean.flip(0)
        weight.data = by_colour.flatten(1, 2)
        maps = zip(backbone((pixels - mean).permute(0, 3, 1, 2)), expected, strict=True)
        if all((own - right).norm() <= _MAX_STEM_ERROR * right.norm() for own, right in maps):
            self.mean.data = mean
            return True
        weight.data = trained
        return False

    def normalise(self, x: Tensor) -> Tensor:
        """What is left of normalising once the first conv holds the scale."""
        return x - self.mean if self.stem_scales else super().normalise(x)
