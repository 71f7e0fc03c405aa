"""Model files side by side: accuracy, size, and latency timed in turn."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mmrtad.inference.loading import load_model
from mmrtad.inference.options import RuntimeOptions
from mmrtad.inference.predictor import Predictor
from mmrtad.inference.scoring import score
from mmrtad.labels.record import LabelledImage
from mmrtad.models.model_file import load_detector
from mmrtad.pruning.hook import trace_detector
from mmrtad.training.timing import time_in_turn

_TIMED_IMAGES = 4


def measure(
    files: Sequence[Path],
    images: Sequence[LabelledImage],
    classes: Sequence[str],
    size: int | None,
    device: str,
) -> list[dict]:
    """A row of figures for each model file, on the back end that `detect` would choose.

    Each is timed one image at a time: the network on a square, and end to end from a few of the
    scored images' files to boxes.
    """
    paths = [image.path for image in images[:: math.ceil(len(images) / _TIMED_IMAGES)]]
    rows = []
    calls: list[Callable[[], object]] = []
    for file in files:
        detector, _ = load_detector(file)
        backend, metadata = load_model(file, RuntimeOptions(device=device, size=size))
        rows.append(
            score(backend, metadata, images, classes).summary()
            | {
                "params": sum(parameter.numel() for parameter in detector.parameters()),
                "gmacs": trace_detector(detector, metadata.size).macs() / 1e9,
                "size": metadata.size,
                "backend": backend.name,
            }
        )
        backend.release()
        predictor = Predictor(backend, metadata, metadata.threshold, metadata.threshold)
        square = np.zeros((metadata.size, metadata.size, detector.input_channels), np.uint8)
        calls += [partial(backend, square, True), partial(_detect, predictor, paths)]
    seconds = time_in_turn(calls)
    for row, network, whole in zip(rows, seconds[::2], seconds[1::2], strict=True):
        row |= {"network_ms": 1000 * network, "end_to_end_ms": 1000 * whole / len(paths)}
    return rows


def _detect(predictor: Predictor, paths: Sequence[str]) -> None:
    for path in paths:
        predictor(predictor.view(*predictor.read_or_refuse(path)), alone=True)
