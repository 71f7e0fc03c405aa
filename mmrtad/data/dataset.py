"""The one mmdet data set, over label records of any format."""

from dataclasses import replace
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from mmrtad.errors import InputError
from mmrtad.labels.draft import class_key
from mmrtad.labels.reading import shared_labels
from mmrtad.labels.record import LabelSet, Picture


@DATASETS.register_module()
class LabelDataset(BaseDetDataset):
    """Reads `data_root` as `mmrtad check` does. Each item has its record under `picture`.

    Args:
        split: `train`, `val`, `test` or `all`, or several as in `train+val`.
        species: The CSV of species tags that goes with MegaDetector results.
        metainfo: Its `classes`, if given, set the order and must be the data's.
    """

    def __init__(
        self, data_root: str, split: str = "train", species: str | None = None, **options: Any
    ) -> None:
        self.split = split
        self.species = species
        super().__init__(data_root=str(data_root), **options)

    def load_data_list(self) -> list[dict]:
        labels = shared_labels(self.data_root, self.species)
        classes = self._metainfo["classes"] = tuple(self._metainfo.get("classes") or labels.classes)
        positions = _positions(labels, classes)
        return [
            {"img_id": index, "picture": replace(picture, labels=positions[picture.labels])}
            for index, picture in enumerate(labels.pictures(self.split))
        ]

    def record(self, index: int) -> Picture:
        return super().get_data_info(index)["picture"]

    def get_data_info(self, idx: int) -> dict:
        """mmdet's fields are made on demand: stored, they would take several times the memory."""
        info = super().get_data_info(idx)
        picture = info["picture"]
        rows = zip(picture.boxes.tolist(), picture.labels.tolist(), picture.ignored, strict=True)
        return info | {
            "img_path": picture.path,
            "width": picture.width,
            "height": picture.height,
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
