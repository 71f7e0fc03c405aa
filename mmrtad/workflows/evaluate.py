"""`mmrtad eval`: any model on labelled pictures, along the path that `detect` takes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from mmrtad.corruptions import CORRUPTIONS, corrupt_in_place
from mmrtad.errors import InputError
from mmrtad.geometry.letterbox import Letterbox
from mmrtad.inference.backends import Backend
from mmrtad.inference.card import ModelCard
from mmrtad.inference.predictor import Predictor
from mmrtad.labels.reading import shared_labels
from mmrtad.labels.record import LabelSet, Picture
from mmrtad.labels.summary import summarise
from mmrtad.metrics.evaluation import Evaluation, evaluate_by_name, refuse_other_classes
from mmrtad.metrics.matching import Detections
from mmrtad.workflows.opening import Placement, is_exported, open_model

_SCORE_FLOOR = 0.001  # as in training's validation
# Small pictures go through PyTorch in groups, or its time for each call outweighs their own.
_GROUP_PIXELS, _MAX_GROUP = 2 * 640 * 640, 16


def scored_split(labels: LabelSet) -> str:
    return "all" if labels.held_out or "val" not in labels.splits else "val"


def score(
    backend: Backend,
    card: ModelCard,
    pictures: Sequence[Picture],
    classes: Sequence[str],
    corruption: str | None = None,
) -> Evaluation:
    refuse_other_classes(card.classes, classes)
    predictor = Predictor(backend, card, _SCORE_FLOOR)

    def view(picture: Picture) -> tuple[np.ndarray, Letterbox]:
        pixels, letterbox = predictor.read_or_refuse(picture.path)
        if corruption is not None:  # seeded by the file's content, wherever it lies
            seed = int.from_bytes(picture.fingerprint, "big")
            corrupt_in_place(pixels, letterbox.scaled, corruption, seed)
        return pixels, letterbox

    by_shape = sorted(pictures, key=lambda p: Letterbox((p.width, p.height), card.size).padded)
    step = min(_MAX_GROUP, max(1, _GROUP_PIXELS // card.size**2))
    groups = (by_shape[start : start + step] for start in range(0, len(by_shape), step))
    answers = predictor.map(lambda group: predictor.together([*map(view, group)]), groups)
    own = dict(zip(by_shape, chain.from_iterable(answers), strict=True))
    found = Detections.join([(own[p].boxes, own[p].scores, own[p].labels) for p in pictures])
    return evaluate_by_name(pictures, found, card.classes, classes)


def evaluate(
    model: Path,
    data: Path,
    species: Path | None = None,
    split: str | None = None,
    size: int | None = None,
    where: Placement = Placement(),  # noqa: B008  it is frozen
    report: Path | None = None,
    corrupted: bool = False,
) -> dict:
    if report is not None and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report {report} must be an .html file.")
    if where.backend == "auto" and not is_exported(model):
        where = replace(where, backend="torch")  # the reference that exports are held to
    backend, card = open_model(model, where, size)
    labels = shared_labels(data, species)
    split = split or scored_split(labels)
    evaluation = score(backend, card, labels.pictures(split), labels.classes)
    summary = summarise(labels)
    if report is not None:
        from mmrtad.reports.page import write_report

        report.parent.mkdir(parents=True, exist_ok=True)
        write_report(report, evaluation, summary, card.size)
    context: dict = {"split": split, "size": card.size, "backend": backend.name}
    if corrupted:
        context["corrupted"] = {
            kind: score(backend, card, evaluation.pictures, labels.classes, kind).summary()
            for kind in CORRUPTIONS
        }
    return evaluation.scores() | context | {"notes": labels.notes, "problems": summary["problems"]}
