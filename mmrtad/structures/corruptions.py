"""Simulated night, infrared, rain and blur, for scoring under them and for training with them.

Each takes and gives (H, W, 3) uint8 RGB at the network's scale. None moves anything.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

_USUAL_SIDE = 640  # lengths below are pixels at this size


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).round().astype(np.uint8)


def _night(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """Dark and bluish, with the sensor's noise."""
    light = (pixels / np.float32(255)) ** random.uniform(1.3, 1.8) * random.uniform(0.25, 0.45)
    noise = random.standard_normal(pixels.shape, np.float32) * random.uniform(3, 7)
    return _to_bytes(light * np.array([215, 230, 255], np.float32) + noise)


def _infrared(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """Grey with bright foliage, and a flash that fades towards the edges."""
    grey = pixels @ np.array([0.45, 0.5, 0.05], np.float32)
    ys, xs = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in grey.shape)
    flash = random.uniform(0.9, 1.2) / (1 + random.uniform(0.5, 1.5) * (ys[:, None] + xs))
    noise = random.standard_normal(grey.shape, np.float32) * random.uniform(3, 7)
    return _to_bytes(grey * flash + noise)[..., None].repeat(3, axis=2)


def _rain(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """Slanting streaks, and haze."""
    height, width = pixels.shape[:2]
    length = random.uniform(15, 35) * max(height, width) / _USUAL_SIDE
    slant, streaks = random.uniform(-0.4, 0.4), Image.new("L", (width, height))
    pen = ImageDraw.Draw(streaks)
    count = round(random.uniform(0.06, 0.12) * height * width / length)
    for x, y, shade in random.uniform((0, -length, 60), (width, height, 170), (count, 3)).tolist():
        pen.line((x, y, x + slant * length, y + length), round(shade))
    cover = np.asarray(streaks.filter(ImageFilter.GaussianBlur(0.5)), np.float32)[..., None] / 255
    hazy = pixels * np.float32(0.75) + 25
    return _to_bytes(hazy + (230 - hazy) * cover)


def _blur(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """A wet or unfocused lens."""
    radius = random.uniform(2, 5) * max(pixels.shape[:2]) / _USUAL_SIDE
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(radius)))


CORRUPTIONS: dict[str, Callable[[np.ndarray, Generator], np.ndarray]] = {
    "night": _night,
    "infrared": _infrared,
    "rain": _rain,
    "blur": _blur,
}


def corrupt_in_place(canvas: np.ndarray, extent: tuple[int, int], kind: str, seed: int) -> None:
    """Corrupt the image at the top left of a padded canvas; `extent` is its width and height."""
    image = canvas[: extent[1], : extent[0]]
    image[:] = CORRUPTIONS[kind](image, np.random.default_rng(seed))
