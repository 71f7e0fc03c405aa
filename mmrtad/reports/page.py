"""`report.html`: one page that needs no other file and runs no script."""

import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import jinja2
import numpy as np

from mmrtad.evaluation.evaluation import Evaluation
from mmrtad.labels.record import LabelledImage
from mmrtad.labels.summary import LabelSummary
from mmrtad.reports import plots
from mmrtad.reports.contact_sheet import annotated
from mmrtad.structures.boxes import box_areas
from mmrtad.structures.categories import may_show_a_person
from mmrtad.structures.drawing import COLOURS, Mark
from mmrtad.utils.files import write_atomically
from mmrtad.utils.images import READ_ERRORS

_EXAMPLES = 9
_POSSIBLE_PERSON = 0.1  # a score
_MISTAKE_COLOUR = "#FF2D2D"


@dataclass
class TrainingRecord:
    """What a report shows of the training: each phase, and the widths around pruning."""

    phases: list[dict]  # as in metrics.json
    histories: Mapping[str, list[dict]]
    widths_before: Mapping[str, int]
    widths_after: Mapping[str, int]
    caveats: Sequence[str]


def write_report(
    path: Path,
    evaluation: Evaluation,
    data: LabelSummary,
    size: int,
    training: TrainingRecord | None = None,
) -> None:
    """Write the report on an evaluation, and on the training before it if there was one."""
    classes, mistakes = evaluation.classes, evaluation.mistakes
    figures = {
        "precision": plots.precision_recall_curves(evaluation.curves.precision[:, 0, 0], classes),
        "confusion": plots.confusion_matrix(mistakes.confusion, classes),
    }
    narrowed = []
    if training is not None:
        figures["curves"] = plots.training_curves(training.histories)
        before, after = training.widths_before, training.widths_after
        if narrowed := [(k, before[k], after[k]) for k in before if before[k] != after[k]]:
            figures["channels"] = plots.channels(before, after)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        scores=evaluation.scores(),
        outcomes=evaluation.outcomes,
        caveats=getattr(training or evaluation.metadata, "caveats", ()),
        box_counts=dict(zip(classes, mistakes.confusion.sum(axis=1).tolist(), strict=False)),
        data=data,
        data_name=os.path.basename(data.source),
        size=size,
        phases=training.phases if training else [],
        narrowed=narrowed,
        figures={name: _data_url("image/svg+xml", svg) for name, svg in figures.items()},
        misses=_worst_misses(evaluation),
        false_alarms=_worst_false_alarms(evaluation),
    )
    write_atomically(path, page.encode(errors="replace"))


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _worst_misses(evaluation: Evaluation) -> list[dict]:
    """The largest animals that nothing found."""
    ground_truth, missed = evaluation.ground_truth, evaluation.mistakes.missed
    owners = ground_truth.images[missed]
    frames = np.array([image.width * image.height for image in evaluation.images])
    fractions = box_areas(ground_truth.boxes[missed]) / frames[owners]

    def mark(row: int) -> Mark:
        name = evaluation.classes[ground_truth.labels[missed[row]]]
        return Mark(ground_truth.boxes[missed[row]], f"missed {name}", _MISTAKE_COLOUR)

    return _examples(
        evaluation, [(owners[row], mark(row)) for row in _worst(evaluation, fractions, owners)]
    )


def _worst_false_alarms(evaluation: Evaluation) -> list[dict]:
    """The most confident detections on no labelled animal."""
    detections = evaluation.mistakes.false_alarms

    def mark(row: int) -> Mark:
        text = f"{evaluation.classes[detections.labels[row]]} {detections.scores[row]:.2f}"
        return Mark(detections.boxes[row], text, _MISTAKE_COLOUR)

    rows = _worst(evaluation, detections.scores, detections.images)
    return _examples(evaluation, [(detections.images[row], mark(row)) for row in rows])


def _images_with_people(evaluation: Evaluation) -> np.ndarray:
    """Those in which the labels show a person, or the model may."""
    is_person = np.array([*map(may_show_a_person, evaluation.classes)], bool)
    labelled, detections = evaluation.ground_truth, evaluation.detections
    likely = detections[detections.scores >= min(evaluation.threshold, _POSSIBLE_PERSON)]
    tagged = np.flatnonzero([image.has_person for image in evaluation.images])
    boxed = labelled.images[is_person[labelled.labels]], likely.images[is_person[likely.labels]]
    return np.concatenate([tagged, *boxed])


def _worst(evaluation: Evaluation, badness: np.ndarray, images: np.ndarray) -> list[int]:
    """The worst rows, each from another image, and none from an image with a person."""
    order = np.argsort(-badness, kind="stable")
    order = order[~np.isin(images[order], _images_with_people(evaluation))]
    _, firsts = np.unique(images[order], return_index=True)
    return order[np.sort(firsts)[:_EXAMPLES]].tolist()


def _examples(evaluation: Evaluation, mistakes: Sequence[tuple[int, Mark]]) -> list[dict]:
    examples = []
    for index, mistake in mistakes:
        image: LabelledImage = evaluation.images[index]
        labelled = [Mark(box, "", COLOURS[5]) for box in image.boxes]
        encoded = BytesIO()
        try:
            annotated(image, [*labelled, mistake]).save(encoded, "JPEG", quality=80)
        except READ_ERRORS:
            continue  # gone since it was scored; not worth losing the report over
        source = _data_url("image/jpeg", encoded.getvalue())
        examples.append(
            {"source": source, "name": os.path.basename(image.path), "text": mistake.text}
        )
    return examples
