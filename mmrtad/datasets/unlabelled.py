"""Images for pretraining: the train split's, and a folder's that have no labels."""

from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import DATASETS

from mmrtad.datasets.cached_dataset import CachedLabelDataset
from mmrtad.errors import InputError
from mmrtad.labels.loading import map_files
from mmrtad.labels.record import LabelledImage, LabelSet
from mmrtad.utils.files import walk_files
from mmrtad.utils.images import inspect_image, is_image


def unlabelled_images(folder: Path, labels: LabelSet) -> list[LabelledImage]:
    """A folder's readable images, less copies of labelled ones: validation must stay unseen."""
    paths = [path for path in walk_files(folder.absolute()) if is_image(path)]
    seen, images = {image.fingerprint for image in labels.images()}, []
    nothing = np.zeros((0, 4)), np.zeros(0, int), np.zeros(0, bool), np.zeros(0)
    for path, header in zip(paths, map_files(inspect_image, paths), strict=True):
        if not isinstance(header, str) and header.fingerprint not in seen:
            seen.add(header.fingerprint)
            images.append(LabelledImage(path, header.width, header.height, *nothing))
    if not images:
        raise InputError(f"{folder} holds no readable pictures beyond the labelled ones.")
    return images


@DATASETS.register_module()
class PretrainingDataset(CachedLabelDataset):
    """The split's images, and those in the folder `unlabelled`, which have no boxes."""

    def __init__(self, unlabelled: str, **options: Any) -> None:
        self.unlabelled = Path(unlabelled)
        super().__init__(**options)

    def select(self, labels: LabelSet) -> list[LabelledImage]:
        """The labelled images, then the others."""
        return super().select(labels) + unlabelled_images(self.unlabelled, labels)
