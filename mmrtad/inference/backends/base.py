"""What every back end does."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

MAX_STREAMS = 8  # each holds a set of activations


class Backend(Protocol):
    """Runs a network on images."""

    name: str
    streams: int  # how many images it can usefully work on at once

    def __call__(self, pixels: np.ndarray, alone: bool) -> tuple[np.ndarray, np.ndarray]:
        """(H, W, 3) uint8 RGB to (P, 4) boxes and (P, C) scores. Threads may call at once.

        Args:
            alone: No other image is coming, so this one should get the whole device.
        """

    def together(self, images: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Run several images. Neighbours of one shape may go through as a batch."""
        return [self(pixels, False) for pixels in images]

    def release(self) -> None:
        """Free what was prepared for the shapes seen so far."""


class ExportBackend(Backend, Protocol):
    """Runs an exported graph. It is built as `(graph, weights, precision)`."""

    @property
    def metadata_text(self) -> str | None:
        """The JSON that `export` stored in the file, if there is any."""
