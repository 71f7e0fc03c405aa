"""The checks that a folded or exported network computes what the trained one does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from mmrtad.errors import InputError

MAX_PIXELS, MAX_SCORE = 0.5, 0.002
_ODD_SHAPE = (224, 96)  # unlike the traced one, in case a size was taken for a constant


def probe_image(height: int, width: int, channels: int = 3) -> np.ndarray:
    """Smooth patches of colour, which drive a network more as photographs do than noise does."""
    patches = np.random.default_rng(0).integers(
        256, size=(height // 16, width // 16, channels), dtype="u1"
    )
    planes = (Image.fromarray(plane) for plane in np.moveaxis(patches, 2, 0))
    smooth = (plane.resize((width, height), Image.Resampling.BICUBIC) for plane in planes)
    return np.dstack([*map(np.asarray, smooth)])


@torch.inference_mode()
def _differences(trained: Any, run: Callable, height: int, width: int) -> tuple[float, float]:
    """How far `run` is from the trained network: its boxes' sides in pixels, and its scores."""
    pixels = probe_image(height, width, trained.channels)
    boxes, scores = _outputs(trained, pixels)
    own_boxes, own_scores = run(pixels)
    # Only the part in the image is ever used, and exp makes the rest unstable.
    shift = np.abs(own_boxes.clip(0, max(height, width)) - boxes.clip(0, max(height, width)))
    # Of two equal classes, a head that keeps one for each prior may keep either.
    change = np.abs(np.sort(own_scores) - np.sort(scores)).max()
    chosen = np.take_along_axis(scores, own_scores.argmax(axis=1)[:, None], axis=1)[:, 0]
    return float(shift.max()), max(change, np.quantile(scores.max(axis=1) - chosen, 0.95))


def _outputs(network: Callable, pixels: np.ndarray) -> list[np.ndarray]:
    return [output[0].numpy() for output in network(torch.from_numpy(pixels)[None])]


def networks_agree(trained: Any, other: Callable) -> bool:
    """Whether two `PixelNetwork`s give the same boxes and scores on one small image."""
    shift, change = _differences(trained, partial(_outputs, other), 64, 64)
    return shift <= MAX_PIXELS and change <= MAX_SCORE


def check_parity(trained: Any, backend: Callable, *more_shapes: tuple[int, int]) -> float:
    """Refuse a back end that differs from PyTorch, or return its boxes' largest shift in pixels."""
    worst = 0.0
    for shape in (_ODD_SHAPE, *more_shapes):
        shift, change = _differences(trained, lambda pixels: backend(pixels, True), *shape)
        if not (shift <= MAX_PIXELS and change <= MAX_SCORE):
            raise InputError(
                f"The export's boxes differ from PyTorch's by {shift:.2g} px"
                f" and its scores by {change:.2g}, so this model runs only with --backend torch."
            )
        worst = max(worst, shift)
    return worst
