"""Scoring any model on labelled images, along the path that `detect` takes."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np

from mmrtad.evaluation.evaluation import Evaluation, evaluate_by_name
from mmrtad.evaluation.outcomes import MIN_SCORE
from mmrtad.inference.backends.base import Backend
from mmrtad.inference.predictor import Predictor, View
from mmrtad.labels.record import LabelledImage
from mmrtad.structures.corruptions import corrupt_in_place
from mmrtad.structures.detections import Detections
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.survey.neighbours import labelled_series

# Small images go through PyTorch in groups, or its time for each call outweighs their own.
_GROUP_PIXELS, _MAX_GROUP = 2 * 640 * 640, 16


def score(
    backend: Backend,
    metadata: ModelMetadata,
    images: Sequence[LabelledImage],
    classes: Sequence[str],
    corruption: str | None = None,
) -> Evaluation:
    """Run a model on labelled images, under a corruption if one is named, and evaluate it."""
    predictor = Predictor(backend, metadata, min(MIN_SCORE, metadata.threshold), metadata.threshold)

    def read(index: int) -> View:
        pixels, letterbox = predictor.read_or_refuse(images[index].path)
        if corruption is not None:  # seeded by the file's content, wherever it lies
            seed = int.from_bytes(images[index].fingerprint, "big")
            corrupt_in_place(pixels, letterbox.scaled, corruption, seed)
        return predictor.view(pixels, letterbox)

    def prepare(view: View, nearby: list[View]) -> tuple[np.ndarray, Letterbox]:
        return predictor.network_input(view, nearby), view.letterbox

    def shape(index: int) -> tuple[int, int]:
        return Letterbox((images[index].width, images[index].height), metadata.size).padded

    series = (
        labelled_series(images) if metadata.context else [sorted(range(len(images)), key=shape)]
    )
    inputs = predictor.map_series(read, prepare, series)
    count = min(_MAX_GROUP, max(1, _GROUP_PIXELS // metadata.size**2))
    answers = predictor.map(predictor.together, iter(lambda: list(islice(inputs, count)), []))
    own = dict(zip(chain.from_iterable(series), chain.from_iterable(answers), strict=True))
    detections = Detections.join([own[index] for index in range(len(images))])
    return evaluate_by_name(images, detections, metadata.classes, classes, metadata)
