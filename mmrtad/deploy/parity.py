"""The check that an exported network computes what the trained one does."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image

from mmrtad.deploy.network import PixelNetwork
from mmrtad.errors import InputError

MAX_PIXELS, MAX_SCORE = 0.5, 0.002
_ODD_SHAPE = (224, 96)  # unlike the traced one, in case a size was taken for a constant


def _test_image(height: int, width: int) -> np.ndarray:
    """Smooth patches of colour, which drive a network more as photographs do than noise does."""
    patches = np.random.default_rng(0).integers(
        256, size=(height // 16, width // 16, 3), dtype="u1"
    )
    return np.array(Image.fromarray(patches).resize((width, height), Image.Resampling.BICUBIC))


@torch.inference_mode()
def check_parity(trained: PixelNetwork, backend: Callable, *more_shapes: tuple[int, int]) -> float:
    """The largest distance between a box's side and PyTorch's, in pixels."""
    worst = 0.0
    for height, width in (_ODD_SHAPE, *more_shapes):
        pixels = _test_image(height, width)
        boxes, scores = (output[0].numpy() for output in trained(torch.from_numpy(pixels)[None]))
        own_boxes, own_scores = backend(pixels, True)
        # Only the part in the image is ever used, and exp makes the rest unstable.
        shift = np.abs(own_boxes.clip(0, max(height, width)) - boxes.clip(0, max(height, width)))
        # Of two equal classes, a head that keeps one for each prior may keep either.
        change = np.abs(np.sort(own_scores) - np.sort(scores)).max()
        chosen = np.take_along_axis(scores, own_scores.argmax(axis=1)[:, None], axis=1)[:, 0]
        change = max(change, np.quantile(scores.max(axis=1) - chosen, 0.95))
        if not (shift.max() <= MAX_PIXELS and change <= MAX_SCORE):
            raise InputError(
                f"The export's boxes differ from PyTorch's by {shift.max():.2g} px"
                f" and its scores by {change:.2g}, so this model runs only with --backend torch."
            )
        worst = max(worst, float(shift.max()))
    return worst
