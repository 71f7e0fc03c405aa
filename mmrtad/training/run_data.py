"""Which images a run trains and validates on, and whether they are those that it began with."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from mmrtad.datasets.label_dataset import LabelDataset, with_saved_split
from mmrtad.errors import InputError
from mmrtad.labels.loading import load_json
from mmrtad.labels.reading import read_labels
from mmrtad.labels.record import LabelledImage, LabelSet
from mmrtad.labels.splits import with_known_splits, with_split_of_0_2, with_validation
from mmrtad.models.model_file import read_model_file
from mmrtad.structures.metadata import encode_splits, known_splits_of
from mmrtad.training.options import RunOptions
from mmrtad.training.run_folder import RUN_FILE, SPLIT_FILE, earlier_run
from mmrtad.utils.files import write_json

# A run goes on without this many images, or this fraction: damaged ones get deleted.
_MAX_LOST, _MAX_LOST_FRACTION = 3, 0.01


def split_for_run(labels: LabelSet, folder: Path, known: Mapping[bytes, str]) -> LabelSet:
    """The labels with a train and a val split: those of the run in `folder`, if there is one.

    Args:
        known: The side that a starting model had each image on.
    """
    earlier = earlier_run(folder)
    split = with_validation(with_known_splits(labels, known))
    if "train" not in split.splits:  # the model held them all out, so it has learnt from none
        split = with_validation(labels)
    if not earlier or has_data(earlier, split):
        return split
    if has_data(earlier, old := with_split_of_0_2(labels)):
        return old
    if (folder / SPLIT_FILE).exists():
        return with_validation(with_saved_split(labels, folder / SPLIT_FILE))
    return split


def has_data(record: dict, labels: LabelSet) -> bool:
    """Whether these are the labels and splits that a run began with, or last went on with."""
    return labels.digest() in (record.get("data"), record.get("latest_data"))


def splits_known_to(model: Path | None, options: RunOptions) -> Mapping[bytes, str]:
    """The side that a model had each image on.

    A file from 0.2.0 does not say, but the record beside it tells which set was split for it.
    """
    if model is None:
        return {}
    if known := known_splits_of(read_model_file(model)):
        return known
    runs = [folder for folder in model.absolute().parents[:2] if (folder / RUN_FILE).exists()]
    for folder in runs:
        for data in options.data:
            with suppress(InputError):  # it may not be readable without the other sets
                labels = with_split_of_0_2(read_labels(data, options))
                if has_data(earlier_run(folder), labels):
                    return _sides(labels)
    return {}


def _sides(labels: LabelSet) -> dict[bytes, str]:
    return {image.fingerprint: side for side in ("val", "train") for image in labels.images(side)}


def is_split_as_read(labels: LabelSet) -> bool:
    """Whether reading the labels again gives these splits, without the run's split file."""
    assert labels.basis is not None
    return not (labels.basis.for_training or labels.basis.known or labels.digest_in_0_2)


def save_split(folder: Path, labels: LabelSet) -> None:
    """Write a run's split file, unless an earlier attempt has."""
    assert labels.basis is not None
    if not (folder / SPLIT_FILE).exists():
        known = encode_splits({**labels.basis.known, **_sides(labels)})
        write_json(folder / SPLIT_FILE, {"known_splits": known, "labels": _image_digests(labels)})


def _image_digests(labels: LabelSet) -> list[str]:
    digests = []
    for split, images in labels.splits.items():
        start = repr((labels.classes, split)).encode()
        for image in images:
            parts = (start, image.fingerprint, image.boxes, image.labels, image.ignored)
            content = b"".join(p if isinstance(p, bytes) else p.tobytes() for p in parts)
            digests.append(hashlib.sha256(content).hexdigest()[:16])
    return digests


def count_lost(folder: Path, labels: LabelSet) -> int | None:
    """How many of a run's images are gone. None if many are, or if anything else has changed."""
    if not (folder / SPLIT_FILE).exists():
        return None
    first, now = Counter(load_json(folder / SPLIT_FILE)["labels"]), Counter(_image_digests(labels))
    lost = first.total() - now.total()
    return (
        lost
        if now <= first and lost <= max(_MAX_LOST, _MAX_LOST_FRACTION * first.total())
        else None
    )


def validation_set(dataset: Mapping, labels: LabelSet) -> tuple[list[LabelledImage], list[str]]:
    """The images that a validation data set's config selects, and its classes in its order."""
    selection = {key: dataset[key] for key in ("split", "indices", "metainfo") if key in dataset}
    built = LabelDataset(
        str(labels.source), read=lambda _: labels, test_mode=True, serialize_data=False, **selection
    )
    return [built.record(index) for index in range(len(built))], list(built.metainfo["classes"])
