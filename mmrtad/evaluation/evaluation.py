"""Everything that is known of one model on one list of images."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property

import numpy as np

from mmrtad.evaluation.average_precision import precision_recall
from mmrtad.evaluation.matching import GroundTruth
from mmrtad.evaluation.operating_point import Mistakes, best_threshold, find_mistakes
from mmrtad.evaluation.outcomes import (
    Outcomes,
    choose_empty_threshold,
    count_outcomes,
    dropped_at_95,
)
from mmrtad.evaluation.voc import voc_ap50
from mmrtad.labels.raw import class_key
from mmrtad.labels.record import LabelledImage
from mmrtad.structures.categories import CATEGORIES, category, one_for_each_object
from mmrtad.structures.detections import Detections
from mmrtad.structures.metadata import DEFAULT_NMS_IOU, ModelMetadata
from mmrtad.structures.outcomes import outcome


class Evaluation:
    """One model's detections on a list of images, and the scores that follow from them.

    Args:
        metadata: The model's, so that the figures are those of `detect`. Without it the
            thresholds are chosen on these images, as validation does.
    """

    def __init__(
        self,
        images: Sequence[LabelledImage],
        detections: Detections,
        classes: Sequence[str],
        metadata: ModelMetadata | None = None,
    ) -> None:
        self.images, self.detections, self.classes = images, detections, list(classes)
        self.ground_truth = GroundTruth(images)
        self.curves = precision_recall(detections, self.ground_truth, len(classes))
        self.best_scores = np.zeros(len(images))
        np.maximum.at(self.best_scores, detections.images, detections.scores)
        self.has_animal = np.array([len(image.labels) > 0 for image in images])
        self.can_be_empty = ~np.isin(np.arange(len(images)), detections.without_context)
        self.metadata = metadata
        if metadata is None:
            self.threshold = best_threshold(detections, self.ground_truth)
            self.empty_threshold = min(self.threshold, choose_empty_threshold(self.animal_scores))
        else:
            self.threshold, self.empty_threshold = metadata.threshold, metadata.empty_threshold

    @property
    def animal_scores(self) -> np.ndarray:
        """The best score in each animal image that the empty threshold applies to."""
        return self.best_scores[self.has_animal & self.can_be_empty]

    @cached_property
    def mistakes(self) -> Mistakes:
        """What goes wrong among the detections that `detect` would count."""
        nms_iou = self.metadata.nms_iou if self.metadata else DEFAULT_NMS_IOU
        confident = self.detections[self.detections.scores >= self.threshold]
        counted = one_for_each_object(confident, self.classes, nms_iou)
        return find_mistakes(counted, self.ground_truth, len(self.classes))

    @cached_property
    def outcomes(self) -> Outcomes:
        """How many images are called animal, unsure and empty."""
        each = zip(self.best_scores, self.empty_threshold * self.can_be_empty, strict=True)
        called = [outcome(best, self.threshold, empty_below) for best, empty_below in each]
        stations = [image.location for image in self.images]
        return count_outcomes(called, self.has_animal.tolist(), stations)

    def summary(self) -> dict[str, float]:
        """The figures that are single numbers, as the Runner logs them."""
        figures = {"ap": 0.0, "ap50": 0.0} | self.curves.summary()
        figures["ap50_voc"] = voc_ap50(self.detections, self.ground_truth)
        figures["f1"] = self.mistakes.f1
        if self.has_animal.any() and not self.has_animal.all():
            scores = self.best_scores[self.has_animal], self.best_scores[~self.has_animal]
            figures["dropped_at_95"] = dropped_at_95(*scores)
        return figures | {"threshold": self.threshold, "empty_threshold": self.empty_threshold}

    def scores(self) -> dict:
        """All figures, as `eval --json` prints them."""
        total, confusion = self.outcomes.total, self.mistakes.confusion
        animals, empties = sum(total.animal_images.values()), sum(total.empty_images.values())
        rates = {
            "animal_pictures_called_empty": (total.animal_images["empty"], animals),
            "empty_pictures_called_animal": (total.empty_images["animal"], empties),
            "animal_pictures_with_a_miss": (self.mistakes.images_with_a_miss, animals),
            "pictures_with_a_false_alarm": (
                len(set(self.mistakes.false_alarms.images)),
                len(self.images),
            ),
        }
        labelled = confusion[:-1].sum()
        return self.summary() | {
            "images": len(self.images),
            "detections": int(confusion[:, :-1].sum()),
            "any_animal_recall": 100 * confusion[:-1, :-1].sum() / labelled if labelled else None,
            "outcomes": asdict(self.outcomes),
            "per_class": dict(zip(self.classes, self.curves.per_class(), strict=True)),
            "rates": {name: {"pictures": n, "out_of": of} for name, (n, of) in rates.items()},
        }


def class_positions(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Each name's index in `known`; names that it lacks are numbered on from its end."""
    positions = {class_key(name): index for index, name in enumerate(known)}
    return np.array([positions.setdefault(class_key(name), len(positions)) for name in names], int)


def evaluate_by_name(
    images: Sequence[LabelledImage],
    detections: Detections,
    model_classes: Sequence[str],
    classes: Sequence[str],
    metadata: ModelMetadata | None = None,
) -> Evaluation:
    """Evaluate detections whose labels are the model's, which may differ from the data's.

    To a model that knows `animal` and no species, every species is an animal.
    """
    if {class_key(name) for name in model_classes if category(name) == 0} == {"animal"}:
        kinds = [name if category(name) else CATEGORIES[0] for name in classes]
        classes = list(dict.fromkeys(kinds))
        merged = class_positions(kinds, classes)
        images = [replace(image, labels=merged[image.labels]) for image in images]
    positions = class_positions(model_classes, classes)
    unknown = [model_classes[i] for i in np.flatnonzero(positions >= len(classes)).tolist()]
    renumbered = replace(detections, labels=positions[detections.labels])
    return Evaluation(images, renumbered, [*classes, *unknown], metadata)
