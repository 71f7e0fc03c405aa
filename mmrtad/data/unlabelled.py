"""Pictures for pretraining: the train split's, and a folder's that have no labels."""

from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import DATASETS

from mmrtad.data.cache import CachedLabelDataset
from mmrtad.errors import InputError
from mmrtad.files import walk_files
from mmrtad.labels.loading import map_files
from mmrtad.labels.reading import shared_labels
from mmrtad.labels.record import LabelSet, Picture
from mmrtad.pictures import inspect_picture, is_picture


def unlabelled_pictures(folder: Path, labels: LabelSet) -> list[Picture]:
    """Those that can be read, less copies of labelled ones: validation must stay unseen."""
    paths = [path for path in walk_files(folder.absolute()) if is_picture(path)]
    seen, pictures = {picture.fingerprint for picture in labels.pictures()}, []
    nothing = np.zeros((0, 4)), np.zeros(0, int), np.zeros(0, bool), np.zeros(0)
    for path, header in zip(paths, map_files(inspect_picture, paths), strict=True):
        if not isinstance(header, str) and header.fingerprint not in seen:
            seen.add(header.fingerprint)
            pictures.append(Picture(path, header.width, header.height, *nothing))
    if not pictures:
        raise InputError(f"{folder} holds no readable pictures beyond the labelled ones.")
    return pictures


@DATASETS.register_module()
class PretrainingDataset(CachedLabelDataset):
    def __init__(self, unlabelled: str, **options: Any) -> None:
        self.unlabelled = Path(unlabelled)
        super().__init__(**options)

    def load_data_list(self) -> list[dict]:
        labels = shared_labels(self.data_root, self.species)
        items = super().load_data_list()
        more = enumerate(unlabelled_pictures(self.unlabelled, labels), len(items))
        return items + [{"img_id": index, "picture": picture} for index, picture in more]
