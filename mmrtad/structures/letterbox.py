"""Fitting an image into the network's input, and mapping boxes back out of it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from mmrtad.structures.sizes import STRIDE

PAD_VALUE = 114


@dataclass(frozen=True)
class Letterbox:
    """Scales the longer side to `size`, and pads right and below to the stride. Sizes: (w, h)."""

    original: tuple[int, int]
    size: int

    @property
    def scaled(self) -> tuple[int, int]:
        """The image's size after scaling."""
        ratio = self.size / max(self.original)
        width, height = (max(1, round(side * ratio)) for side in self.original)
        return width, height

    @property
    def padded(self) -> tuple[int, int]:
        """The input's size: the scaled one, rounded up to the stride."""
        width, height = self.scaled
        return width + -width % STRIDE, height + -height % STRIDE

    @property
    def factors(self) -> np.ndarray:
        """(4,) what each of x1, y1, x2, y2 is multiplied by."""
        return np.tile(np.divide(self.scaled, self.original), 2)

    def resize(self, image: Image.Image) -> np.ndarray:
        """Scale an image, which may already have been decoded at a reduced size."""
        return np.asarray(image.resize(self.scaled, Image.Resampling.BILINEAR, reducing_gap=2))

    def apply(self, image: Image.Image) -> np.ndarray:
        """Scale and pad an image to (H, W, 3) uint8, with H and W multiples of the stride."""
        return self.pad(self.resize(image))

    def pad(self, pixels: np.ndarray) -> np.ndarray:
        """A padded copy of pixels that are already scaled."""
        width, height = self.scaled
        canvas = np.full((*self.padded[::-1], 3), PAD_VALUE, np.uint8)
        canvas[:height, :width] = pixels
        return canvas

    def to_input(self, boxes: np.ndarray) -> np.ndarray:
        """Map boxes from the original image's pixels to the input's."""
        return boxes * self.factors
