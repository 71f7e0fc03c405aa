"""Showing a public detector its images as it saw them in training: without padding."""

import numpy as np
from PIL import Image

from mmrtad.inference.backends.base import Backend
from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.structures.sizes import STRIDE


class UnpaddedBackend(Backend):
    """Runs another back end on images less their letterbox's padding, which costs DETR 14 AP.

    Args:
        square: Also stretch each image to a square.
    """

    def __init__(self, backend: Backend, square: bool) -> None:
        self.name, self.streams = backend.name, backend.streams
        self._backend, self._square = backend, square

    def __call__(self, pixels: np.ndarray, alone: bool) -> tuple[np.ndarray, np.ndarray]:
        height, width = _unpadded(pixels), _unpadded(pixels.swapaxes(0, 1))
        image = np.ascontiguousarray(pixels[:height, :width])
        if not self._square:
            return self._backend(image, alone)
        side = max(pixels.shape[:2])
        stretched = Image.fromarray(image).resize((side, side), Image.Resampling.BILINEAR)
        boxes, scores = self._backend(np.array(stretched), alone)
        return boxes * np.tile([width / side, height / side], 2), scores

    def release(self) -> None:
        """Free what the other back end has prepared."""
        self._backend.release()


def _unpadded(pixels: np.ndarray) -> int:
    """How many rows there are above the padding. A stride of them always stays."""
    is_padding = (pixels[:-STRIDE:-1] == PAD_VALUE).all(axis=(1, 2))
    return max(STRIDE, len(pixels) - int(is_padding.cumprod().sum()))
