"""Everything that is known of one model on one list of pictures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from mmrtad.errors import InputError
from mmrtad.labels.draft import class_key
from mmrtad.labels.record import Picture
from mmrtad.metrics.average_precision import precision_recall
from mmrtad.metrics.matching import Detections, Truth
from mmrtad.metrics.operating_point import Mistakes, best_threshold, find_mistakes
from mmrtad.metrics.voc import voc_ap50


class Evaluation:
    def __init__(
        self, pictures: Sequence[Picture], found: Detections, classes: Sequence[str]
    ) -> None:
        self.pictures, self.found, self.classes = pictures, found, list(classes)
        self.truth = Truth(pictures)
        self.curves = precision_recall(found, self.truth, len(classes))
        self.threshold, self.f1 = best_threshold(found, self.truth)

    @cached_property
    def mistakes(self) -> Mistakes:
        return find_mistakes(self.found, self.truth, len(self.classes), self.threshold)

    def summary(self) -> dict[str, float]:
        figures = {"ap": 0.0, "ap50": 0.0} | self.curves.summary()
        figures["ap50_voc"] = voc_ap50(self.found, self.truth)
        return figures | {"f1": self.f1, "threshold": self.threshold}

    def scores(self) -> dict:
        rates = self.mistakes.rates.items()
        return self.summary() | {
            "images": len(self.pictures),
            "per_class": dict(zip(self.classes, self.curves.per_class(), strict=True)),
            "rates": {name: {"pictures": count, "out_of": total} for name, (count, total) in rates},
        }


def class_positions(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Each name's index in `known`; names that it lacks are numbered on from its end."""
    positions = {class_key(name): index for index, name in enumerate(known)}
    return np.array([positions.setdefault(class_key(name), len(positions)) for name in names])


def refuse_other_classes(model_classes: Sequence[str], classes: Sequence[str]) -> None:
    if class_positions(model_classes, classes).min() >= len(classes):
        raise InputError(
            f"The model finds {list(model_classes)}, but the data has {list(classes)}."
        )


def evaluate_by_name(
    pictures: Sequence[Picture],
    found: Detections,
    model_classes: Sequence[str],
    classes: Sequence[str],
) -> Evaluation:
    """For detections whose labels are the model's, which may differ from the data's."""
    positions = class_positions(model_classes, classes)
    unknown = [model_classes[i] for i in np.flatnonzero(positions >= len(classes)).tolist()]
    return Evaluation(
        pictures, replace(found, labels=positions[found.labels]), [*classes, *unknown]
    )
