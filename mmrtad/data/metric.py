"""COCO's figures for the Runner, from label records."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmrtad.labels.draft import class_key
from mmrtad.metrics.average_precision import precision_recall
from mmrtad.metrics.matching import Detections, Truth
from mmrtad.metrics.operating_point import best_threshold


@METRICS.register_module()
class LabelMetric(BaseMetric):
    """AP and recall from 0 to 100, the best F1, and the threshold that gives it.

    It needs the `picture` meta key that `LabelDataset` provides.

    Attributes:
        model_classes: The names behind the model's labels, if they may differ from the data's.
        save_to: Where to keep the detections of the latest evaluation.
    """

    default_prefix = ""

    def __init__(self, collect_device: str = "cpu", prefix: str | None = None) -> None:
        super().__init__(collect_device, prefix)
        self.model_classes: Sequence[str] | None = None
        self.save_to: Path | None = None

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            predicted = sample["pred_instances"]
            found = [predicted[key].cpu().numpy() for key in ("bboxes", "scores", "labels")]
            self.results.append((sample["picture"], found))

    def compute_metrics(self, results: list) -> dict[str, float]:
        pictures, found = zip(*results, strict=True)
        truth, detections = Truth(pictures), Detections.join(found)
        classes = self.dataset_meta["classes"]
        if self.model_classes is not None:
            detections.labels = class_positions(self.model_classes, classes)[detections.labels]
        if self.save_to is not None:
            detections.save(self.save_to)
        threshold, f1 = best_threshold(detections, truth)
        summary = precision_recall(detections, truth, len(classes)).summary()
        return {"ap": 0.0, "ap50": 0.0} | summary | {"f1": f1, "threshold": threshold}


def class_positions(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Each name's index in `known`; names that it lacks are numbered on from its end."""
    positions = {class_key(name): index for index, name in enumerate(known)}
    return np.array([positions.setdefault(class_key(name), len(positions)) for name in names])
