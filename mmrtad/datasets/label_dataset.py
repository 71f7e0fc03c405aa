"""The one mmdet data set, over label records of any format."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from mmrtad.errors import InputError
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.raw import class_key
from mmrtad.labels.reading import shared_labels
from mmrtad.labels.record import LabelledImage, LabelSet


@DATASETS.register_module()
class LabelDataset(BaseDetDataset):
    """Reads `data_root` as `mmrtad check` does. Each item has its record under `image`.

    Args:
        split: `train`, `val`, `test` or `all`, or several as in `train+val`.
        options: The fields of `LabelOptions`, such as `species`, and mmdet's own arguments.
        metainfo: Its `classes`, if given, set the order and must be the data's.
    """

    def __init__(
        self, data_root: str | Sequence[str], split: str = "train", **options: Any
    ) -> None:
        self.split = split
        self.sources = data_root
        own = [field.name for field in fields(LabelOptions) if field.name in options]
        self.label_options = LabelOptions(**{name: options.pop(name) for name in own})
        super().__init__(**options)

    def load_data_list(self) -> list[dict]:
        labels = shared_labels(self.sources, self.label_options)
        classes = self._metainfo["classes"] = tuple(self._metainfo.get("classes") or labels.classes)
        positions = _positions(labels, classes)
        return [
            {"img_id": index, "picture": replace(image, labels=positions[image.labels])}
            for index, image in enumerate(labels.images(self.split))
        ]

    def record(self, index: int) -> LabelledImage:
        return super().get_data_info(index)["picture"]

    def get_data_info(self, idx: int) -> dict:
        """mmdet's fields are made on demand: stored, they would take several times the memory."""
        info = super().get_data_info(idx)
        image = info["picture"]
        rows = zip(image.boxes.tolist(), image.labels.tolist(), image.ignored, strict=True)
        return info | {
            "img_path": image.path,
            "width": image.width,
            "height": image.height,
            "instances": [
                {"bbox": box, "bbox_label": label, "ignore_flag": int(ignored)}
                for box, label, ignored in rows
            ],
        }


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
