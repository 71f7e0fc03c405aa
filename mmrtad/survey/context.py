"""Context: what differs between a fixed camera's frame and its neighbours.

Training, validation and every back end get it from `add_context`. It uses no labels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.structures.metadata import CONTEXT_CHANNELS, CONTEXT_SCALE

MAX_NEIGHBOURS = 8
_MAX_SIDE = 384  # larger frames are compared at a half or a third of their resolution, and so on

LEVELS_PER_LOG = 256
_LOG_GREY = (np.log(np.arange(256) + 16) * LEVELS_PER_LOG).astype(np.int16)  # 16 tames dark noise
_MAX_CHANGE = 3 * LEVELS_PER_LOG
_CHANGES = np.arange(-_MAX_CHANGE, _MAX_CHANGE + 1) / LEVELS_PER_LOG
_LEAST_NOISE, _USUAL_NOISE = 0.01, 0.03  # in log brightness

# Two exposures differ by more than this, if only in their noise and their printed time.
_COPY_NOISE, _COPY_CHANGE = 0.006, 0.125

_PATTERN_GRID, _PATTERN_BLOCK = (3, 4), 16  # blocks down and across; pixels on a block's side
_MATCHING_BLOCKS = 4  # of the twelve, so that an animal may hide two thirds of the scene
_MIN_LIKENESS = 0.3  # other cameras' frames reach 0.18, and 99% of a burst's are above 0.4
_MIN_RELATIVE_LIKENESS = 0.6  # of the best neighbour's: the same scene, but in another light
_MIN_CHROMA = 2.0  # grey levels; an infrared frame has none

# Batcher's odd-even merge sort, for `MAX_NEIGHBOURS` values.
_SORTING_NETWORK = (
    *((0, 1), (2, 3), (0, 2), (1, 3), (1, 2)),
    *((4, 5), (6, 7), (4, 6), (5, 7), (5, 6)),
    *((0, 4), (1, 5), (2, 6), (3, 7), (2, 4), (3, 5), (1, 2), (3, 4), (5, 6)),
)


Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Frame:
    """What is kept of an image to compare it with its neighbours.

    Attributes:
        grey: (H, W) log brightness, in which a change of exposure is a constant.
        pattern: (blocks, pixels) the fine texture of each block of the scene, at unit length.
        reduction: How many of the input's pixels lie along one of `grey`'s.
        is_filmed: It is a video's, in which a frame that equals the others is no mere copy.
    """

    grey: np.ndarray
    pattern: np.ndarray
    is_colour: bool
    reduction: int
    is_filmed: bool = False

    @classmethod
    def of(cls, pixels: np.ndarray, is_filmed: bool = False) -> "Frame":
        """From an (H, W, 3) uint8 RGB image at the input's scale, without padding."""
        reduction = math.ceil(max(pixels.shape) / _MAX_SIDE)
        grey = Image.fromarray(pixels).convert("L").reduce(reduction)
        margin = len(pixels) // 10  # cameras print their strips and logos there
        sample = pixels[margin : len(pixels) - margin : 8, ::8].astype(np.int16)
        is_colour = np.abs(np.diff(sample, axis=2)).mean() > _MIN_CHROMA
        return cls(
            _LOG_GREY.take(np.asarray(grey)), _pattern(grey), bool(is_colour), reduction, is_filmed
        )


def _pattern(grey: Image.Image) -> np.ndarray:
    rows, columns = _PATTERN_GRID
    size = columns * _PATTERN_BLOCK + 2, rows * _PATTERN_BLOCK + 2
    middle = (0, 0.1 * grey.height, grey.width, 0.9 * grey.height)
    small = _LOG_GREY.take(np.asarray(grey.resize(size, Image.Resampling.BILINEAR, middle)))
    around = small[:-2, 1:-1] + small[2:, 1:-1] + small[1:-1, :-2] + small[1:-1, 2:]
    # Clipped, so that one bright edge cannot make two scenes alike.
    texture = (4 * small[1:-1, 1:-1] - around).clip(-38, 38).astype(np.float32)
    blocks = texture.reshape(rows, _PATTERN_BLOCK, columns, _PATTERN_BLOCK)
    # Straight lines, such as a horizon or a black border, are common to many scenes.
    blocks = blocks - blocks.mean(axis=3, keepdims=True)
    blocks = blocks - blocks.mean(axis=1, keepdims=True)
    blocks = blocks.transpose(0, 2, 1, 3).reshape(rows * columns, -1)
    return blocks / (np.linalg.norm(blocks, axis=1, keepdims=True) + 1)


def same_scene(frame: Frame, others: Sequence[Frame]) -> list[int]:
    """The indices of those of `others` that show this frame's scene in the same kind of light."""
    alike = [
        index
        for index, other in enumerate(others)
        if other.grey.shape == frame.grey.shape and other.is_colour == frame.is_colour
    ]
    if not alike:
        return []
    correlations = np.einsum("nbp,bp->nb", [others[i].pattern for i in alike], frame.pattern)
    likeness = np.sort(correlations, axis=1)[:, -_MATCHING_BLOCKS]
    least = max(_MIN_LIKENESS, _MIN_RELATIVE_LIKENESS * likeness.max())
    return [index for index, value in zip(alike, likeness, strict=True) if value >= least]


def choose_neighbours(frame: Frame, nearby: Sequence[Frame]) -> list[Frame]:
    """The frames to compare this one with, among those `nearby`, which come nearest first."""
    return [nearby[index] for index in pick(same_scene(frame, nearby))]


def pick(neighbours: Sequence[Item]) -> list[Item]:
    """As many as are compared, near and far alike: a slow animal has left only the far ones."""
    count = min(len(neighbours), MAX_NEIGHBOURS)
    return [neighbours[round(place)] for place in np.linspace(0, len(neighbours) - 1, count)]


def add_context(pixels: np.ndarray, frame: Frame, neighbours: Sequence[Frame]) -> np.ndarray:
    """Append the context channels to an image's (H, W, 3) pixels, which may be padded.

    The channels are the signed change from the neighbours' median, the change that nearly all
    of them agree on, and a constant that says that there are neighbours. In each, the padding's
    value stands for nothing.
    """
    height, width = pixels.shape[:2]
    joined = np.full((height, width, 3 + CONTEXT_CHANNELS), PAD_VALUE, np.uint8)
    _as_pixels(joined[..., :3])[:] = _as_pixels(np.ascontiguousarray(pixels))
    if neighbours:
        for channel, plane in enumerate(_change_maps(frame, neighbours), 3):
            if frame.reduction > 1:
                plane = plane.repeat(frame.reduction, axis=1).repeat(frame.reduction, axis=0)
            joined[: len(plane), : plane.shape[1], channel] = plane[:height, :width]
    return joined


def has_context(pixels: np.ndarray) -> bool:
    """Whether `add_context` had any neighbours for these pixels."""
    return pixels.shape[2] > 3 and bool(pixels[0, 0, -1] != PAD_VALUE)


def _as_pixels(channels: np.ndarray) -> np.ndarray:
    """Three bytes as one item, which NumPy copies several times as fast."""
    return channels.view("V3")[..., 0]


def _change_maps(frame: Frame, neighbours: Sequence[Frame]) -> list[np.ndarray]:
    """The three channels; none if the neighbours are copies, which say nothing of what moved."""
    count = len(neighbours)
    # One plane at a time, which stays in the processor's cache.
    changes = [_unexplained(frame.grey - neighbour.grey) for neighbour in neighbours]
    distances = _sorted([_box_sum(np.abs(change)) for change in changes])
    unit = 9 * LEVELS_PER_LOG
    noise = float(np.median(distances[(count - 1) // 2][::4, ::4])) / unit
    if not frame.is_filmed and noise < _COPY_NOISE and distances[-1].max() < _COPY_CHANGE * unit:
        return []
    # High only where the frame differs from nearly all: where the animal is, not where it was.
    agreed = distances[(count - 1) // 4] // 9
    changes = _sorted(changes)
    # Of two middle values the one nearer to zero, so that one neighbour's animal leaves no ghost.
    lower, upper = changes[(count - 1) // 2], changes[count // 2]
    median = np.minimum(np.maximum(lower, np.zeros_like(lower)), upper)  # a scalar 0 is slower
    codes = _codes(noise)
    coded = [codes.take(change + _MAX_CHANGE, mode="clip") for change in (median, agreed)]
    return [*coded, np.full(median.shape, PAD_VALUE + CONTEXT_SCALE, np.uint8)]


def _unexplained(change: np.ndarray) -> np.ndarray:
    """Take the change of exposure out of a difference between two frames, in place."""
    sample = change[::5, ::5].astype(np.int32).ravel()  # NumPy partitions 16 bits more slowly
    exposure = int(np.partition(sample, len(sample) // 2)[len(sample) // 2])
    # Burnt-out and unlit parts follow the exposure less, so any change up to it is explained.
    change -= change.clip(np.int16(min(exposure, 0)), np.int16(max(exposure, 0)))
    return change


def _codes(noise: float) -> np.ndarray:
    """The byte for each change: fainter in a restless scene, and under a square root.

    A hidden animal changes a pixel by a hundredth of what a lit one does.
    """
    relative = np.abs(_CHANGES) / math.sqrt((noise + _LEAST_NOISE) / _USUAL_NOISE)
    signed = np.sign(_CHANGES) * np.sqrt(relative.clip(max=1))
    return (PAD_VALUE + CONTEXT_SCALE * signed).round().astype(np.uint8)


def _box_sum(plane: np.ndarray) -> np.ndarray:
    """The sum over each pixel's 3 x 3, with nothing beyond the edges."""
    rows = plane.copy()
    rows[1:] += plane[:-1]
    rows[:-1] += plane[1:]
    total = rows.copy()
    total[:, 1:] += rows[:, :-1]
    total[:, :-1] += rows[:, 1:]
    return total


def _sorted(maps: list[np.ndarray]) -> list[np.ndarray]:
    """Sort each pixel's values across up to eight maps, in place, and far faster than `np.sort`."""
    spare = np.empty_like(maps[0])
    for low, high in _SORTING_NETWORK:
        if high < len(maps):
            np.minimum(maps[low], maps[high], out=spare)
            np.maximum(maps[low], maps[high], out=maps[high])
            maps[low], spare = spare, maps[low]
    return maps
