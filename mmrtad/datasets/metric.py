"""COCO's figures for the Runner, from label records."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmrtad.evaluation.evaluation import Evaluation, evaluate_by_name
from mmrtad.structures.detections import Detections
from mmrtad.structures.metadata import ModelMetadata


@METRICS.register_module()
class LabelMetric(BaseMetric):
    """AP and recall from 0 to 100, the two thresholds, and the F1 that goes with them.

    It needs the `picture` meta key that `LabelDataset` provides.

    Attributes:
        latest: The latest evaluation, on the first rank.
        metadata: A tested model's. With it, its thresholds are used and none is chosen.
        save_to: Where to keep its detections.
    """

    default_prefix = ""

    def __init__(self, collect_device: str = "cpu", prefix: str | None = None) -> None:
        super().__init__(collect_device, prefix)
        self.latest: Evaluation | None = None
        self.metadata: ModelMetadata | None = None
        self.save_to: Path | None = None
        self._model_classes: Sequence[str] = ()

    def score_by_name(self, model_classes: Sequence[str]) -> None:
        """Take the model's labels to mean these names, and not the data's in their order."""
        self._model_classes = model_classes

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            predicted = sample["pred_instances"]
            columns = [predicted[key].cpu().numpy() for key in ("bboxes", "scores", "labels")]
            detections = Detections.of_image(*columns)
            if sample.get("lacks_context"):
                detections = replace(detections, without_context=[0])
            self.results.append((sample["picture"], detections))

    def compute_metrics(self, results: list) -> dict[str, float]:
        images, each_image = zip(*results, strict=True)
        detections, classes = Detections.join(each_image), self.dataset_meta["classes"]
        self.latest = evaluate_by_name(
            images, detections, self._model_classes or classes, classes, self.metadata
        )
        if self.save_to is not None:
            self.latest.detections.save(self.save_to)
        return self.latest.summary()
