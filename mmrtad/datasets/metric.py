"""COCO's figures for the Runner, from label records."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmrtad.datasets import coco_metric  # noqa: F401  adapts CocoMetric
from mmrtad.errors import InputError
from mmrtad.evaluation.evaluation import Evaluation, evaluate_by_name
from mmrtad.structures.detections import Detections
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.files import check_output, contains, write_json

# From 0 to 1, and first: `analyze_logs.py` and `save_best="auto"` go by such names.
STOCK_NAMES = {"labels/bbox_mAP": "ap", "labels/bbox_mAP_50": "ap50"}


@METRICS.register_module()
class LabelMetric(BaseMetric):
    """AP and recall from 0 to 100, the two thresholds, and the F1 that goes with them.

    It needs the `picture` meta key that `LabelDataset` provides.

    Args:
        collect_device: `gpu` sends the ranks' results over their connection, also between CPUs.
            `cpu` would need a folder that they share.
        classwise: Also give each class's AP, as `NAME_ap`.
        outfile_prefix: Write the detections to `PREFIX.bbox.json`, as COCO's results.
        format_only: Only write them.

    Attributes:
        latest: The latest evaluation, on the first rank.
        metadata: A tested model's. With it, its thresholds are used and none is chosen.
        save_to: Where to keep its detections.
    """

    default_prefix = ""

    def __init__(
        self,
        collect_device: str = "gpu",
        prefix: str | None = None,
        classwise: bool = False,
        outfile_prefix: str | None = None,
        format_only: bool = False,
    ) -> None:
        super().__init__(collect_device, prefix)
        if format_only and outfile_prefix is None:
            raise InputError("format_only needs an outfile_prefix to write to.")
        self.classwise, self.format_only = classwise, format_only
        self.outfile = None if outfile_prefix is None else Path(f"{outfile_prefix}.bbox.json")
        if self.outfile is not None:
            check_output(self.outfile, is_own=_holds_results)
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
        if self.outfile is not None:
            self.outfile.parent.mkdir(parents=True, exist_ok=True)
            write_json(self.outfile, _coco_results(self.latest))
        if self.format_only:
            return {}
        figures = self.latest.summary()
        if self.classwise:
            for name, ap in zip(self.latest.classes, self.latest.curves.per_class(), strict=True):
                if ap is not None:
                    figures[f"{name}_ap"] = ap
        return {name: figures[own] / 100 for name, own in STOCK_NAMES.items()} | figures


def _holds_results(path: Path) -> bool:
    return contains(b'"category":')(path) or path.read_bytes() == b"[]\n"


def _coco_results(evaluation: Evaluation) -> list[dict]:
    """Labels of most formats have no ids, so each row names its file and class as well."""
    found = evaluation.detections
    columns = (part.tolist() for part in (found.images, found.labels, found.boxes, found.scores))
    return [
        {
            "image_id": image,
            "file_name": evaluation.images[image].path,
            "category_id": label,
            "category": evaluation.classes[label],
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "score": score,
        }
        for image, label, (x1, y1, x2, y2), score in zip(*columns, strict=True)
    ]
