"""Everything that is known of one model on one list of images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from mmrtad.errors import InputError
from mmrtad.evaluation.average_precision import precision_recall
from mmrtad.evaluation.matching import Detections, GroundTruth
from mmrtad.evaluation.operating_point import Mistakes, best_threshold, find_mistakes
from mmrtad.evaluation.voc import voc_ap50
from mmrtad.labels.raw import class_key
from mmrtad.labels.record import LabelledImage


class Evaluation:
    """One model's detections on a list of images, and the scores that follow from them."""

    def __init__(
        self, images: Sequence[LabelledImage], detections: Detections, classes: Sequence[str]
    ) -> None:
        self.images, self.detections, self.classes = images, detections, list(classes)
        self.ground_truth = GroundTruth(images)
        self.curves = precision_recall(detections, self.ground_truth, len(classes))
        self.threshold, self.f1 = best_threshold(detections, self.ground_truth)

    @cached_property
    def mistakes(self) -> Mistakes:
        """What goes wrong at the threshold."""
        return find_mistakes(self.detections, self.ground_truth, len(self.classes), self.threshold)

    def summary(self) -> dict[str, float]:
        """The figures that are single numbers, as the Runner logs them."""
        figures = {"ap": 0.0, "ap50": 0.0} | self.curves.summary()
        figures["ap50_voc"] = voc_ap50(self.detections, self.ground_truth)
        return figures | {"f1": self.f1, "threshold": self.threshold}

    def scores(self) -> dict:
        """All figures, as `eval --json` prints them."""
        rates = self.mistakes.rates.items()
        return self.summary() | {
            "images": len(self.images),
            "per_class": dict(zip(self.classes, self.curves.per_class(), strict=True)),
            "rates": {name: {"pictures": count, "out_of": total} for name, (count, total) in rates},
        }


def class_positions(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Each name's index in `known`; names that it lacks are numbered on from its end."""
    positions = {class_key(name): index for index, name in enumerate(known)}
    return np.array([positions.setdefault(class_key(name), len(positions)) for name in names])


def refuse_other_classes(model_classes: Sequence[str], classes: Sequence[str]) -> None:
    """Raise if the model and the data have no class in common."""
    if class_positions(model_classes, classes).min() >= len(classes):
        raise InputError(
            f"The model finds {list(model_classes)}, but the data has {list(classes)}."
        )


def evaluate_by_name(
    images: Sequence[LabelledImage],
    detections: Detections,
    model_classes: Sequence[str],
    classes: Sequence[str],
) -> Evaluation:
    """Evaluate detections whose labels are the model's, which may differ from the data's."""
    positions = class_positions(model_classes, classes)
    unknown = [model_classes[i] for i in np.flatnonzero(positions >= len(classes)).tolist()]
    return Evaluation(
        images, replace(detections, labels=positions[detections.labels]), [*classes, *unknown]
    )
