"""Everything that is known of one model on one list of pictures."""

from collections.abc import Sequence
from functools import cached_property

from mmrtad.labels.record import Picture
from mmrtad.metrics.average_precision import precision_recall
from mmrtad.metrics.matching import Detections, Truth
from mmrtad.metrics.operating_point import Mistakes, best_threshold, find_mistakes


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
        return figures | {"f1": self.f1, "threshold": self.threshold}

    def scores(self) -> dict:
        rates = self.mistakes.rates.items()
        return self.summary() | {
            "images": len(self.pictures),
            "per_class": dict(zip(self.classes, self.curves.per_class(), strict=True)),
            "rates": {name: {"pictures": count, "out_of": total} for name, (count, total) in rates},
        }
