"""Drawing a training image's neighbours, and simulating what else moves before a camera."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from mmrtad.datasets.context_source import ContextSource
from mmrtad.survey.context import LEVELS_PER_LOG, MAX_NEIGHBOURS, Frame, add_context


class NeighbourSampler:
    """Gives each training image a random few of its neighbours, so that one model serves any burst.

    Args:
        lone_prob: The chance of none, so that looks alone still find an animal.
        burst_prob: The chance of only one or two near ones.
        disturb_prob: The chance of simulated wind, shadows, rain, an exposure ramp or a date stamp.
        clutter_prob: The chance of striking things that lie still, as rocks and drops on a lens do.

    Attributes:
        seed: With an image's index it decides the draw, whichever thread makes it.
    """

    def __init__(
        self,
        lone_prob: float = 0.2,
        burst_prob: float = 0.3,
        disturb_prob: float = 0.15,
        clutter_prob: float = 0.5,
    ) -> None:
        self.lone_prob, self.burst_prob, self.disturb_prob = lone_prob, burst_prob, disturb_prob
        self.clutter_prob = clutter_prob
        self.seed: Sequence[int] = ()

    def __call__(
        self, pixels: np.ndarray, index: int, path: str, source: ContextSource
    ) -> np.ndarray:
        """An image's (H, W, 3) pixels with their context."""
        random = np.random.default_rng([*self.seed, index])
        frame = source.frame(path) or Frame.of(pixels)
        neighbours = source.frames(self._draw(source.neighbours(path, frame), random))
        if neighbours and random.random() < self.disturb_prob:
            disturb = _DISTURBANCES[random.integers(len(_DISTURBANCES))]
            if disturb in (_stamped, _exposed):
                frame = Frame.of(pixels := disturb(pixels, random))
            else:
                greys = disturb(frame.grey, [other.grey for other in neighbours], random)
                neighbours = [replace(frame, grey=grey.astype(np.int16)) for grey in greys]
        if neighbours and random.random() < self.clutter_prob:
            pixels = _cluttered(pixels, random)
        return add_context(pixels, frame, neighbours)

    def _draw(self, paths: list[str], random: Generator) -> list[str]:
        chance = random.random()
        if chance < self.lone_prob:
            return []
        if chance < self.lone_prob + self.burst_prob:
            paths, count = paths[:4], random.choice([1, 2, 2, 2])
        else:
            count = random.integers(MAX_NEIGHBOURS // 2, MAX_NEIGHBOURS + 1)
        return [paths[index] for index in random.permutation(len(paths))[:count]]


def _field(shape: tuple[int, ...], most_cells: int, random: Generator) -> np.ndarray:
    """Smooth noise of unit spread, with from 3 to `most_cells` bumps across."""
    cells = int(random.integers(3, most_cells))
    coarse = Image.fromarray(random.standard_normal((cells, cells), np.float32))
    return np.asarray(coarse.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def _wind(own: np.ndarray, greys: list[np.ndarray], random: Generator) -> list[np.ndarray]:
    """Part of the scene sways by a pixel or two."""
    sways = _field(own.shape, 9, random) > random.uniform(-0.5, 0.7)
    reach = 1 + max(own.shape) // 160
    shifts = random.integers(-reach, reach + 1, (len(greys), 2)).tolist()
    moved = (np.roll(grey, shift, (0, 1)) for grey, shift in zip(greys, shifts, strict=True))
    return [np.where(sways, swayed, grey) for swayed, grey in zip(moved, greys, strict=True)]


def _shadows(own: np.ndarray, greys: list[np.ndarray], random: Generator) -> list[np.ndarray]:
    """Patches of light grow or fade, and leave the texture under them as it was."""
    light = np.tanh(2 * _field(own.shape, 24, random))
    light *= random.uniform(0.03, 0.25) * LEVELS_PER_LOG
    return [grey + light * random.normal(0.7, 0.7) for grey in greys]


def _rain(own: np.ndarray, greys: list[np.ndarray], random: Generator) -> list[np.ndarray]:
    """Streaks that this frame has and the others lack."""
    streaks = Image.new("L", (own.shape[1], own.shape[0]))
    pen, slant = ImageDraw.Draw(streaks), random.uniform(-0.4, 0.4)
    highest = (*streaks.size, 0.15 * len(own), 160)
    for x, y, length, shade in random.uniform(0, highest, (random.integers(3, 80), 4)).tolist():
        pen.line((x, y, x + slant * length, y + length), round(shade))
    return [grey - np.asarray(streaks) for grey in greys]


def _exposed(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """Too bright or too dark, and off-colour, as a video is until its camera has settled."""
    gains = np.exp(random.uniform(-1.2, 1.0) + random.normal(0, 0.15, (3, 1)))
    curves = np.linspace(0, 1, 256) ** np.exp(random.normal(0, 0.25)) * gains
    curves = 255 * (curves + random.uniform(-0.08, 0.08)).clip(0, 1)
    return np.asarray(Image.fromarray(pixels).point(curves.round().astype(int).ravel().tolist()))


def _cluttered(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """Add a few blobs. They are in no context channel, as if every neighbour had them too."""
    image = Image.fromarray(pixels)
    for _ in range(random.integers(1, 5)):
        side = image.width * np.exp(random.uniform(np.log(0.04), np.log(0.25)))
        width, height = (int(side * random.uniform(0.6, 1.4)) + 2 for _ in range(2))
        ys, xs = (np.linspace(-1.2, 1.2, count) for count in (height, width))
        radius = np.hypot(ys[:, None], xs) + random.uniform(0, 0.3) * _field(
            (height, width), 6, random
        )
        cover = ((1 - radius) * random.uniform(3, 10)).clip(0, 1) * random.uniform(150, 255)
        shade = random.uniform(0, 255) + random.uniform(0, 120) * _field((height, width), 8, random)
        shade = shade + random.normal(0, 150) * (radius - 0.6)
        corner = [int(random.integers(-width // 2, limit)) for limit in image.size]
        blob, mask = (Image.fromarray(x.clip(0, 255).astype(np.uint8)) for x in (shade, cover))
        image.paste(blob, (corner[0], corner[1]), mask)
    return np.asarray(image)


def _stamped(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """Print a date, as video cameras do for a moment."""
    text = "{:02}.{:02}.20{:02}  {:02}:{:02}".format(*random.integers(1, 30, 5))
    print_ = Image.new("L", (104, 14))
    ImageDraw.Draw(print_).text((4, 1), text[: random.integers(8, 18)], 255)
    image = Image.fromarray(pixels)
    size = (image.width * random.uniform(0.2, 0.7) * np.array([1, random.uniform(0.1, 0.2)])) + 1
    print_ = print_.resize((int(size[0]), int(size[1])), Image.Resampling.BILINEAR)
    x, y = (random.random(2) * np.subtract(image.size, print_.size)).astype(int).tolist()
    if random.random() < 0.4:
        image.paste("black", (x, y, x + print_.width, y + print_.height))
    image.paste(str(random.choice(["white", "white", "red", "yellow"])), (x, y), print_)
    return np.asarray(image)


_DISTURBANCES: tuple[Callable, ...] = (_wind, _shadows, _rain, _stamped, _exposed, _exposed)
