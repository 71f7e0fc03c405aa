"""Mosaic, MixUp, jitter, colour and flip for a whole batch, on the model's device."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.models import DetDataPreprocessor
from mmdet.registry import MODELS
from mmengine.model import stack_batch
from torch import Tensor

from mmrtad.datasets.cached_dataset import Tile
from mmrtad.datasets.mosaic_layout import (
    Layout,
    place_boxes,
    plan_focused_layout,
    plan_layout,
    sampling_lines,
)
from mmrtad.models.box_batch import IGNORED, BoxBatch
from mmrtad.structures.corruptions import CORRUPTIONS, corrupt_in_place
from mmrtad.structures.letterbox import PAD_VALUE

PAPER_AUGMENTATION: dict[str, Any] = {
    "mosaic_scale": (0.5, 2.0),
    "jitter_scale": (0.1, 2.0),
    "mixup_prob": 0.5,
    "focus_prob": 0.0,
}
_GREY = np.full((3, 3), 1 / 3)
_ABOUT_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / np.sqrt(3)


@MODELS.register_module()
class BatchAugmenter(DetDataPreprocessor):
    """Augments batches from `CachedLabelDataset`; treats any other as its parent class does.

    Like CachedMosaic and CachedMixUp it draws partners from recent images, so a step
    decodes only its own. Every output pixel is interpolated once.

    Args:
        mosaic_scale: The range of zoom in the first stage.
        jitter_scale: The range of zoom in the second.
        mixup_prob: The fraction of mosaics that are averaged with another.
        hue: The largest turn, in degrees. `saturation` is a fraction, and `value` in grey levels.
        pool_size: How many recent images are kept, at the least.
        corrupt_prob: The fraction of images that get simulated night, infrared, rain or blur.
        focus_prob: The chance that a mosaic's quadrant is moved and scaled to show an object.
    """

    def __init__(
        self,
        mosaic_scale: Sequence[float] = PAPER_AUGMENTATION["mosaic_scale"],
        jitter_scale: Sequence[float] = PAPER_AUGMENTATION["jitter_scale"],
        mixup_prob: float = PAPER_AUGMENTATION["mixup_prob"],
        hue: float = 10.0,
        saturation: float = 0.3,
        value: float = 30.0,
        pool_size: int = 40,
        corrupt_prob: float = 0.0,
        focus_prob: float = PAPER_AUGMENTATION["focus_prob"],
        **normalisation: Any,
    ) -> None:
        super().__init__(**normalisation)
        self.mosaic_scale, self.jitter_scale = mosaic_scale, jitter_scale
        self.mixup_prob, self.focus_prob = mixup_prob, focus_prob
        self.colour_limits = np.array([np.radians(hue), saturation, value])
        self.pool_size, self.corrupt_prob = pool_size, corrupt_prob
        self.start_epoch(final_stage=False)

    def start_epoch(self, final_stage: bool) -> None:
        """Set the stage, and empty the pool so that a resumed run repeats an unbroken one."""
        self.final_stage = final_stage
        self._atlas = torch.empty(0)  # (slots, S, S, C), less PAD_VALUE so that zero is padding
        self._tiles: list[Tile] = []
        self._next_slot = 0

    def forward(self, data: dict, training: bool = False) -> dict:
        if "tiles" not in data:
            return self._preprocess(data, training)
        with torch.autocast(self.device.type, enabled=False):
            views, ground_truth = self.augment(data["pixels"], data["tiles"])
            rgb = views[:, :3]
            if not self._channel_conversion:  # mmdet's pipelines give BGR; the cache gives RGB
                rgb.copy_(rgb.flip(1))
            if self._enable_normalize:
                rgb.sub_(self.mean).div_(self.std)
        return {"inputs": views, "data_samples": ground_truth}

    def _preprocess(self, data: dict, training: bool) -> dict:
        """As the parent class does, but with any context left as it is."""
        images = data["inputs"]
        if len(images[0]) <= 3:
            return super().forward(data, training)
        batch = super().forward(data | {"inputs": [image[:3] for image in images]}, training)
        context = stack_batch([image[3:] for image in images], self.pad_size_divisor, PAD_VALUE)
        return batch | {"inputs": torch.cat([batch["inputs"], context.to(batch["inputs"])], dim=1)}

    def augment(self, pixels: Tensor, tiles: Sequence[Tile]) -> tuple[Tensor, BoxBatch]:
        """Turn (N, S, S, C) uint8 images into (N, C, S, S) fp32 views from 0 to 255, with boxes."""
        count, size = pixels.shape[:2]
        if self.corrupt_prob:
            self._corrupt(pixels.numpy(), tiles)
        sources = self._admit(pixels, tiles)[:, None]
        mixed = 0
        if not self.final_stage:
            # Batches are shuffled, so the first images are as random a choice as any.
            mixed = np.random.binomial(count, self.mixup_prob)
            partners = np.random.randint(len(self._tiles), size=(count + mixed, 4))
            partners[np.arange(count), np.random.randint(4, size=count)] = sources[:, 0]
            sources = partners
        scale_range = self.jitter_scale if self.final_stage else self.mosaic_scale
        if self.focus_prob and not self.final_stage:
            layout = plan_focused_layout(sources, self._tiles, size, scale_range, self.focus_prob)
        else:
            layout = plan_layout(sources, self._tiles, size, scale_range)
        views = self._recolour(self._render(layout, size))
        views[:mixed].lerp_(views[count:], 0.5)
        boxes, labels, owners = place_boxes(layout, self._tiles, size, IGNORED)
        ground_truth = BoxBatch(
            self._upload(boxes), self._upload(labels), self._upload(owners % count)
        )
        return views[:count], ground_truth

    def _corrupt(self, pixels: np.ndarray, tiles: Sequence[Tile]) -> None:
        for canvas, tile in zip(pixels, tiles, strict=True):
            if np.random.rand() < self.corrupt_prob:
                kind, seed = np.random.choice(list(CORRUPTIONS)), np.random.randint(2**31)
                corrupt_in_place(canvas[..., :3], tile.extent, kind, seed)

    def _upload(self, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(values.astype("f4") if values.dtype.kind == "f" else values)
        if self.device.type == "cuda":  # from pageable memory, the copy would wait for the GPU
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def _admit(self, pixels: Tensor, tiles: Sequence[Tile]) -> np.ndarray:
        """Put a batch in the pool in place of the oldest images, and return its slots."""
        count = len(pixels)
        if not self._tiles:
            slots = count * math.ceil(self.pool_size / count)
            self._atlas = torch.zeros(slots, *pixels.shape[1:], device=self.device)
        start = self._next_slot if self._next_slot + count <= len(self._atlas) else 0
        self._next_slot = start + count
        on_device = pixels.to(self.device, non_blocking=pixels.is_pinned())
        self._atlas[start : start + count].copy_(on_device).sub_(PAD_VALUE)
        self._tiles[start : start + count] = tiles
        return np.arange(start, start + count)

    def _render(self, layout: Layout, size: int) -> Tensor:
        xs, ys, beyond = sampling_lines(layout, size)
        x = self._upload(2 * xs / size - 1)
        y = self._upload(2 * ys / (size * len(self._atlas)) - 1)
        right, below = self._upload(beyond).unbind(1)
        grid = torch.stack(
            [
                torch.where(below[:, :, None], x[:, 1:], x[:, :1]),
                torch.where(right[:, None, :], y[:, :, 1:], y[:, :, :1]),
            ],
            dim=-1,
        )
        atlas = (
            self._atlas.view(1, -1, size, self._atlas.shape[3])
            .permute(0, 3, 1, 2)
            .expand(len(grid), -1, -1, -1)
        )
        return F.grid_sample(atlas, grid, align_corners=False)

    def _recolour(self, views: Tensor) -> Tensor:
        """Hue, saturation and value as one linear map of RGB, each in half of the views."""
        shape = (3, len(views), 1, 1)
        draws = np.random.uniform(-1, 1, shape) * np.random.randint(2, size=shape)
        hue, saturation, value = draws * self.colour_limits[:, None, None, None]
        chroma = np.cos(hue) * (np.eye(3) - _GREY) + np.sin(hue) * _ABOUT_GREY
        matrices = self._upload(_GREY + (1 + saturation) * chroma)
        rgb = torch.baddbmm(self._upload(PAD_VALUE + value), matrices, views[:, :3].flatten(2))
        torch.clamp(rgb.view_as(views[:, :3]), 0, 255, out=views[:, :3])
        views[:, 3:] += PAD_VALUE  # context keeps its values
        return views
