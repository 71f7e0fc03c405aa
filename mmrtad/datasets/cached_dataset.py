"""Training images decoded once, at the training size, within a memory bound."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
import torch
from mmdet.registry import DATASETS
from mmengine.registry import FUNCTIONS

from mmrtad.datasets.context_source import ContextSource
from mmrtad.datasets.label_dataset import LabelDataset
from mmrtad.datasets.neighbour_sampling import NeighbourSampler
from mmrtad.errors import InputError
from mmrtad.models.box_batch import IGNORED
from mmrtad.structures.letterbox import PAD_VALUE, Letterbox
from mmrtad.utils.images import READ_ERRORS, read_image

_BOOKKEEPING = Lock()


@dataclass
class Tile:
    """What augmentation needs to know of a scaled image, apart from its pixels."""

    extent: tuple[int, int]  # width, height
    boxes: np.ndarray  # (K, 4) in its pixels
    labels: np.ndarray  # (K,) IGNORED for a region


@DATASETS.register_module()
class CachedLabelDataset(LabelDataset):
    """Yields scaled RGB images for `BatchAugmenter`, and takes no pipeline.

    Images that no longer fit the cache are decoded each time. As every epoch draws each
    image once, replacing cached ones would gain nothing. Threads do the decoding, so use
    `num_workers=0`: each worker process would fill a cache of its own.

    Args:
        size: The longer side after scaling.
        cache_gb: The most pixel data that one process keeps.
    """

    def __init__(self, size: int, cache_gb: float = 4.0, threads: int = 8, **options: Any) -> None:
        super().__init__(**options)
        self.size = size
        self.threads = threads
        self.free_bytes = int(cache_gb * 1e9)
        self.context: tuple[ContextSource, NeighbourSampler] | None = None  # see `ContextHook`
        self._cache: dict[int, np.ndarray] = {}

    def __getitem__(self, index: int) -> tuple[np.ndarray, Tile]:
        image = self.record(index)
        letterbox = Letterbox((image.width, image.height), self.size)
        pixels = self._cache.get(index)
        if pixels is None:
            try:
                pixels = letterbox.resize(read_image(image.path, self.size))
            except READ_ERRORS as error:
                raise InputError(f"{image.path} can no longer be read: {error}.") from error
            with _BOOKKEEPING:
                if pixels.nbytes <= self.free_bytes:
                    self.free_bytes -= pixels.nbytes
                    self._cache[index] = pixels
        if self.context is not None:
            source, sampler = self.context
            pixels = sampler(pixels, index, image.path, source)
        labels = np.where(image.ignored, IGNORED, image.labels)
        return pixels, Tile(letterbox.scaled, letterbox.to_input(image.boxes), labels)

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[np.ndarray, Tile]]:
        if self.context is None and all(index in self._cache for index in indices):
            return [self[index] for index in indices]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(self.__getitem__, indices))


@FUNCTIONS.register_module()
def collate_tiles(items: Sequence[tuple[np.ndarray, Tile]]) -> dict:
    """Make a batch: `pixels`, (N, S, S, C) uint8 with each image at the top left, and `tiles`."""
    size = max(items[0][1].extent)
    batch = np.full((len(items), size, size, items[0][0].shape[2]), PAD_VALUE, np.uint8)
    for slot, (pixels, _) in zip(batch, items, strict=True):
        slot[: pixels.shape[0], : pixels.shape[1]] = pixels
    return {"pixels": torch.from_numpy(batch), "tiles": [tile for _, tile in items]}
