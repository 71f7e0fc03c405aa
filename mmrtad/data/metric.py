"""COCO's figures for the Runner, from label records."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmrtad.errors import InputError
from mmrtad.labels.draft import class_key
from mmrtad.metrics.evaluation import Evaluation
from mmrtad.metrics.matching import Detections


@METRICS.register_module()
class LabelMetric(BaseMetric):
    """AP and recall from 0 to 100, the best F1, and the threshold that gives it.

    It needs the `picture` meta key that `LabelDataset` provides.

    Attributes:
        latest: The latest evaluation, on the first rank.
        save_to: Where to keep its detections.
    """

    default_prefix = ""

    def __init__(self, collect_device: str = "cpu", prefix: str | None = None) -> None:
        super().__init__(collect_device, prefix)
        self.latest: Evaluation | None = None
        self.save_to: Path | None = None
        self._model_classes: Sequence[str] = ()

    def score_by_name(self, model_classes: Sequence[str]) -> None:
        """Take the model's labels to mean these names, and not the data's in their order."""
        classes = self.dataset_meta["classes"]
        if class_positions(model_classes, classes).min() >= len(classes):
            raise InputError(
                f"The model finds {list(model_classes)}, but the data has {list(classes)}."
            )
        self._model_classes = model_classes

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            predicted = sample["pred_instances"]
            found = [predicted[key].cpu().numpy() for key in ("bboxes", "scores", "labels")]
            self.results.append((sample["picture"], found))

    def compute_metrics(self, results: list) -> dict[str, float]:
        pictures, found = zip(*results, strict=True)
        detections, classes = Detections.join(found), list(self.dataset_meta["classes"])
        if self._model_classes:
            positions = class_positions(self._model_classes, classes)
            detections.labels = positions[detections.labels]
            classes += [
                self._model_classes[i] for i in np.flatnonzero(positions >= len(classes)).tolist()
            ]
        if self.save_to is not None:
            detections.save(self.save_to)
        self.latest = Evaluation(pictures, detections, classes)
        return self.latest.summary()


def class_positions(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Each name's index in `known`; names that it lacks are numbered on from its end."""
    positions = {class_key(name): index for index, name in enumerate(known)}
    return np.array([positions.setdefault(class_key(name), len(positions)) for name in names])
