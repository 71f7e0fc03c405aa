"""The one mmdet data set, over label records of any format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine import print_log

from mmrtad.errors import InputError
from mmrtad.labels.loading import load_json
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.raw import class_key
from mmrtad.labels.reading import read_labels
from mmrtad.labels.record import LabelledImage, LabelSet
from mmrtad.labels.splits import with_known_splits, with_validation
from mmrtad.labels.summary import summarise
from mmrtad.structures.metadata import known_splits_of
from mmrtad.utils.paths import absolute_paths


def with_saved_split(labels: LabelSet, split_file: str | Path) -> LabelSet:
    """The labels with each image on the side that a run's `split.json` gives it."""
    content = load_json(split_file)
    if not (isinstance(content, dict) and "known_splits" in content):
        raise InputError(f"{split_file} is not the split.json of a run.")
    known = known_splits_of(content)
    is_for_training = any(known.get(image.fingerprint) == "train" for image in labels.images())
    labels = with_known_splits(labels, known)
    return with_validation(labels) if is_for_training else labels


@dataclass(frozen=True)
class LabelSource:
    """The labels that a data set's config names."""

    data: tuple[Path, ...]
    options: LabelOptions
    split_file: str | None = None

    def read(self) -> LabelSet:
        """Read and check them, and tell the Runner's log what they hold and what was set aside."""
        labels = read_labels(self.data, self.options)
        if self.split_file is not None:
            labels = with_saved_split(labels, self.split_file)
        print_log(str(summarise(labels)), "current")
        return labels


@DATASETS.register_module()
class LabelDataset(BaseDetDataset):
    """Reads `data_root` as `mmrtad check` does. Each item has its record under `picture`.

    Args:
        split: `train`, `val`, `test` or `all`, or several as in `train+val`.
        split_file: The `split.json` of a `fit`, to keep each image on the side that it had there.
        read: What gets the labels. A Runner's data sets share one, to read them once.
        options: The fields of `LabelOptions`, such as `species`, and mmdet's own arguments.
        metainfo: Its `classes`, if given, set the order and must be the data's.
    """

    def __init__(
        self,
        data_root: str | Sequence[str],
        split: str = "train",
        split_file: str | None = None,
        read: Callable[[LabelSource], LabelSet] = LabelSource.read,
        **options: Any,
    ) -> None:
        own = [field.name for field in fields(LabelOptions) if field.name in options]
        label_options = LabelOptions(**{name: options.pop(name) for name in own})
        self.source = LabelSource(absolute_paths(data_root), label_options, split_file)
        self.split, self._read = split, read
        super().__init__(**options)

    def load_data_list(self) -> list[dict]:
        """Read the labels, and list this split's images with the config's class order."""
        labels = self._read(self.source)
        self._read = LabelSource.read  # worker processes need not be sent all the labels
        return [
            {"img_id": index, "picture": image} for index, image in enumerate(self.select(labels))
        ]

    def select(self, labels: LabelSet) -> list[LabelledImage]:
        """The images of this split, with their labels in the order of the config's classes."""
        classes = self._metainfo["classes"] = tuple(self._metainfo.get("classes") or labels.classes)
        positions = _positions(labels, classes)
        return [
            replace(image, labels=positions[image.labels], appearance=b"")  # only splitting uses it
            for image in labels.images(self.split)
        ]

    def filter_data(self) -> list[dict]:
        """The items that `filter_cfg` keeps. As in mmdet, testing keeps all."""
        if self.test_mode or not self.filter_cfg:
            return self.data_list
        kept = [item for item in self.data_list if passes_filter(item["picture"], self.filter_cfg)]
        print_log(f"filter_cfg keeps {len(kept)} of {len(self.data_list)} pictures.", "current")
        if not kept:
            raise InputError(f"filter_cfg={dict(self.filter_cfg)} leaves no picture to train on.")
        return kept

    def record(self, index: int) -> LabelledImage:
        """An item's image and boxes, without mmdet's fields."""
        return super().get_data_info(index)["picture"]

    def get_data_info(self, idx: int) -> dict:
        """An item with mmdet's fields, which if stored would take several times the memory."""
        info = super().get_data_info(idx)
        image = info["picture"]
        return info | {
            "img_path": image.path,
            "width": image.width,
            "height": image.height,
            "instances": instances_of(image),
        }


def instances_of(image: LabelledImage) -> list[dict]:
    """An image's boxes as mmdet lists them."""
    rows = zip(image.boxes.tolist(), image.labels.tolist(), image.ignored, strict=True)
    return [
        {"bbox": box, "bbox_label": label, "ignore_flag": int(ignored)}
        for box, label, ignored in rows
    ]


def passes_filter(image: LabelledImage, filter_cfg: Mapping) -> bool:
    """Whether an image is kept under mmdet's `filter_empty_gt` and `min_size`."""
    if unknown := filter_cfg.keys() - {"filter_empty_gt", "min_size"}:
        raise InputError(f"filter_cfg takes filter_empty_gt and min_size, not {min(unknown)}.")
    is_large = min(image.width, image.height) >= filter_cfg.get("min_size", 0)
    return is_large and (image.has_objects or not filter_cfg.get("filter_empty_gt"))


def _positions(labels: LabelSet, classes: tuple[str, ...]) -> np.ndarray:
    """Where each of the data's classes stands in the config's list."""
    stated = {class_key(name): position for position, name in enumerate(classes)}
    boxed, declared = ({*map(class_key, n)} for n in (labels.classes, labels.declared_classes))
    if not boxed <= stated.keys() <= declared or len(stated) < len(classes):
        raise InputError(
            f"The config's classes {list(classes)} are not those of {labels.source},"
            f" {labels.classes}."
        )
    return np.array([stated[class_key(name)] for name in labels.classes])
