"""Scoring any model on labelled images, along the path that `detect` takes."""

from collections.abc import Iterable, Sequence
from itertools import chain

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


def score(
    backend: Backend,
    metadata: ModelMetadata,
    images: Sequence[LabelledImage],
    classes: Sequence[str],
    corruption: str | None = None,
    tile: int | None = None,
) -> Evaluation:
    """Run a model on labelled images, under a corruption if one is named, and evaluate it."""
    floor = min(MIN_SCORE, metadata.threshold)
    predictor = Predictor(backend, metadata, floor, metadata.threshold, tile)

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
    if tile is None:
        groups = predictor.groups(predictor.map_series(read, prepare, series))
        answers: Iterable[Detections] = chain(*predictor.map(predictor.together, groups))
    else:  # an image's tiles are a group already
        answers = predictor.map_series(read, predictor, series)
    own = dict(zip(chain.from_iterable(series), answers, strict=True))
    detections = Detections.join([own[index] for index in range(len(images))])
    return evaluate_by_name(images, detections, metadata.classes, classes, metadata)
