"""`mmrtad.Detector`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, overload

import numpy as np
from PIL import Image

from mmrtad.errors import InputError, as_input_errors
from mmrtad.inference.loading import load_model
from mmrtad.inference.options import TileOptions
from mmrtad.inference.predictor import Predictor, View
from mmrtad.structures.categories import one_for_each_object
from mmrtad.structures.detections import Detections
from mmrtad.structures.outcomes import outcome
from mmrtad.structures.ready_models import MODEL
from mmrtad.utils.images import read_image

ImageSource = str | os.PathLike | np.ndarray


class _Read(NamedTuple):
    view: View
    load_image: Callable[[], Image.Image]


class Detector:
    """Finds animals in images, with a model file, an exported one, `trap` or `photo`.

    Args:
        threshold: The least score to return. The default is the model's.
        size: The longer side at which images are looked at. The default is the model's.
        tile: Also look at larger images in tiles with this side, in their own pixels.
        backend: `auto`, `torch`, `openvino` or `onnxruntime`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto` is bf16 in OpenVINO on a CPU that has it, and else `fp32`. `half` is
            16-bit wherever the device has it, with CUDA graphs on a GPU.

    Raises:
        InputError: For a model or an image that cannot be used. It is a `ValueError`.
    """

    def __init__(
        self,
        path: str | os.PathLike,
        *,
        threshold: float | None = None,
        size: int | None = None,
        tile: int | None = None,
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        options = TileOptions(
            threshold=threshold,
            size=size,
            tile=tile,
            backend=backend,
            device=device,
            precision=precision,
        )
        with as_input_errors():
            engine, metadata = load_model(MODEL.convert(path), options)
        floor = metadata.empty_threshold or metadata.threshold
        self._predictor = Predictor(engine, metadata, floor, metadata.threshold, options.tile)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names that a result's labels index."""
        return self._predictor.metadata.classes

    @property
    def threshold(self) -> float:
        """The least score that is returned."""
        return self._predictor.metadata.threshold

    @property
    def size(self) -> int:
        """The longer side at which images are looked at."""
        return self._predictor.metadata.size

    @property
    def backend(self) -> str:
        """The name of the back end that runs the network."""
        return self._predictor.backend.name

    @overload
    def __call__(self, images: ImageSource) -> Detections: ...  # type: ignore[overload-overlap]

    @overload
    def __call__(self, images: Iterable[ImageSource]) -> list[Detections]: ...

    def __call__(
        self, images: ImageSource | Iterable[ImageSource]
    ) -> Detections | list[Detections]:
        """One detection for each animal, from a path or an (H, W, 3) uint8 RGB array.

        A list gives a list, and is faster than one call for each image. To a model with
        context the list is a burst, or several, in the order in which they were taken.
        """
        is_stack = isinstance(images, np.ndarray) and images.ndim == 4
        if isinstance(images, Iterable) and (is_stack or not isinstance(images, ImageSource)):
            return list(self._predictor.map_series(self._read, self._find, [images]))
        return self._find(self._read(images), [], alone=True)

    def _read(self, image: object) -> _Read:
        if isinstance(image, str | os.PathLike):
            view = self._predictor.view(*self._predictor.read_or_refuse(os.fspath(image)))
            return _Read(view, partial(read_image, os.path.abspath(image)))
        if isinstance(image, np.ndarray) and _is_rgb(image):
            letterbox = self._predictor.letterbox((image.shape[1], image.shape[0]))
            view = self._predictor.view(letterbox.apply(Image.fromarray(image)), letterbox)
            return _Read(view, partial(Image.fromarray, image))
        given = type(image).__name__
        if isinstance(image, np.ndarray):
            given = f"{image.dtype} of shape {image.shape}"
        raise InputError(f"A picture is a path or an (H, W, 3) uint8 RGB array, not {given}.")

    def _find(self, own: _Read, nearby: list[_Read], alone: bool = False) -> Detections:
        metadata = self._predictor.metadata
        detections = self._predictor(own.view, [other.view for other in nearby], alone)
        empty_below = metadata.empty_below(not detections.without_context)
        status = outcome(detections.scores.max(initial=0), metadata.threshold, empty_below)
        confident = detections[detections.scores >= metadata.threshold]
        counted = one_for_each_object(confident, metadata.classes, metadata.nms_iou)
        return replace(counted, outcome=status, load_image=own.load_image)


def _is_rgb(array: np.ndarray) -> bool:
    return array.dtype == np.uint8 and array.shape[2:] == (3,) and array.size > 0
