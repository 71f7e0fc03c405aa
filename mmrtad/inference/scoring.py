"""Scoring any model on labelled images, along the path that `detect` takes."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from mmrtad.evaluation.evaluation import Evaluation, evaluate_by_name
from mmrtad.evaluation.outcomes import MIN_SCORE
from mmrtad.inference.backends.base import Backend
from mmrtad.inference.predictor import Predictor
from mmrtad.labels.record import LabelledImage, LabelSet
from mmrtad.structures.corruptions import corrupt_in_place
from mmrtad.structures.detections import Detections
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata

# Small images go through PyTorch in groups, or its time for each call outweighs their own.
_GROUP_PIXELS, _MAX_GROUP = 2 * 640 * 640, 16


def scored_split(labels: LabelSet) -> str:
    """The split to score when none is named."""
    return "all" if labels.held_out or "val" not in labels.splits else "val"


def score(
    backend: Backend,
    metadata: ModelMetadata,
    images: Sequence[LabelledImage],
    classes: Sequence[str],
    corruption: str | None = None,
) -> Evaluation:
    """Run a model on labelled images, under a corruption if one is named, and evaluate it."""
    predictor = Predictor(backend, metadata, min(MIN_SCORE, metadata.threshold), metadata.threshold)

    def view(image: LabelledImage) -> tuple[np.ndarray, Letterbox]:
        pixels, letterbox = predictor.read_or_refuse(image.path)
        if corruption is not None:  # seeded by the file's content, wherever it lies
            seed = int.from_bytes(image.fingerprint, "big")
            corrupt_in_place(pixels, letterbox.scaled, corruption, seed)
        return pixels, letterbox

    by_shape = sorted(images, key=lambda p: Letterbox((p.width, p.height), metadata.size).padded)
    step = min(_MAX_GROUP, max(1, _GROUP_PIXELS // metadata.size**2))
    groups = (by_shape[start : start + step] for start in range(0, len(by_shape), step))
    answers = predictor.map(lambda group: predictor.together([*map(view, group)]), groups)
    own = dict(zip(by_shape, chain.from_iterable(answers), strict=True))
    detections = Detections.join([own[image] for image in images])
    return evaluate_by_name(images, detections, metadata.classes, classes, metadata)
