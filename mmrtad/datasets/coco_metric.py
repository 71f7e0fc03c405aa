"""Lets mmdet's `CocoMetric` score `LabelDataset`, whose image ids are only row numbers."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from mmdet.evaluation import CocoMetric

from mmrtad.datasets.label_dataset import instances_of
from mmrtad.errors import InputError
from mmrtad.labels.raw import class_key

_stock_process, _stock_compute = CocoMetric.process, CocoMetric.compute_metrics


def _process(metric: Any, data_batch: dict, data_samples: Sequence[dict]) -> None:
    """Take the ids from `ann_file`, by the names of files and classes, or else the boxes."""
    if "picture" in data_samples[0]:
        if not hasattr(metric, "ids_by_file"):
            metric.ids_by_file = {} if metric._coco_api is None else _adopt_ids(metric)
        data_samples = [_for_coco(sample, metric.ids_by_file) for sample in data_samples]
    _stock_process(metric, data_batch, data_samples)


def _adopt_ids(metric: Any) -> dict[tuple[str, ...], Any]:
    coco = metric._coco_api
    categories = {class_key(each["name"]): each["id"] for each in coco.cats.values()}
    classes = metric.dataset_meta["classes"]
    if lacking := [name for name in classes if class_key(name) not in categories]:
        raise InputError(f"CocoMetric's ann_file has no class {lacking[0]!r}.")
    metric.cat_ids = [categories[class_key(name)] for name in classes]
    return {
        PurePath(image["file_name"].replace("\\", "/")).parts: image["id"]
        for image in coco.imgs.values()
    }


def _for_coco(sample: dict, ids_by_file: dict) -> dict:
    image = sample["picture"]
    if not ids_by_file:
        return sample | {"instances": instances_of(image)}
    parts = PurePath(image.path).parts
    for start in range(len(parts)):
        if parts[start:] in ids_by_file:
            return sample | {"img_id": ids_by_file[parts[start:]]}
    raise InputError(f"CocoMetric's ann_file does not list {image.path}.")


def _compute_metrics(metric: Any, results: list) -> dict:
    if getattr(metric, "ids_by_file", None):  # the file may hold other splits' images too
        metric.img_ids = [image["img_id"] for image, _ in results]
    return _stock_compute(metric, results)


CocoMetric.process, CocoMetric.compute_metrics = _process, _compute_metrics
