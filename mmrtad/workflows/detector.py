"""`mmrtad.Detector`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import overload

import numpy as np
from PIL import Image

from mmrtad.errors import InputError
from mmrtad.geometry.letterbox import Letterbox
from mmrtad.inference.predictor import Found, Predictor
from mmrtad.inference.records import leaders
from mmrtad.workflows.opening import Placement, open_model

Picture = str | os.PathLike | np.ndarray


class Detector:
    """Finds animals in pictures, with a model file or an exported one.

    Args:
        threshold: The least score to return. The default is the model's.
        size: The longer side at which pictures are looked at. The default is the model's.
        backend: `auto`, `torch`, `openvino` or `onnxruntime`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto` is bf16 in OpenVINO on a CPU that has it, and else `fp32`. `half` is
            16-bit wherever the device has it, with CUDA graphs on a GPU.

    Raises:
        InputError: For a model or a picture that cannot be used. It is a `ValueError`.
    """

    def __init__(
        self,
        path: str | os.PathLike,
        *,
        threshold: float | None = None,
        size: int | None = None,
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        engine, card = open_model(
            Path(path), Placement(backend, device, precision), size, threshold
        )
        self._predictor = Predictor(engine, card, card.threshold, card.threshold)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._predictor.card.classes

    @property
    def threshold(self) -> float:
        return self._predictor.card.threshold

    @property
    def size(self) -> int:
        return self._predictor.card.size

    @property
    def backend(self) -> str:
        return self._predictor.backend.name

    @overload
    def __call__(self, pictures: Picture) -> Found: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, pictures: Iterable[Picture]) -> list[Found]: ...

    def __call__(self, pictures: Picture | Iterable[Picture]) -> Found | list[Found]:
        """One detection for each animal, from a path or an (H, W, 3) uint8 RGB array.

        A list gives a list, and is faster than one call for each picture.
        """
        is_stack = isinstance(pictures, np.ndarray) and pictures.ndim == 4
        if isinstance(pictures, Iterable) and (is_stack or not isinstance(pictures, Picture)):
            return list(self._predictor.map(self._find, pictures))
        return self._find(pictures, alone=True)

    def _find(self, picture: object, alone: bool = False) -> Found:
        if isinstance(picture, str | os.PathLike):
            pixels, letterbox = self._predictor.read_or_refuse(os.fspath(picture))
        elif isinstance(picture, np.ndarray) and _is_rgb(picture):
            letterbox = Letterbox((picture.shape[1], picture.shape[0]), self.size)
            pixels = letterbox.apply(Image.fromarray(picture))
        else:
            given = type(picture).__name__
            if isinstance(picture, np.ndarray):
                given = f"{picture.dtype} of shape {picture.shape}"
            raise InputError(f"A picture is a path or an (H, W, 3) uint8 RGB array, not {given}.")
        found = self._predictor(pixels, letterbox, alone)
        return found[np.unique(leaders(found, self._predictor.card))]


def _is_rgb(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 and array.shape[2:] == (3,) and array.size > 0
