"""Choosing the images on which a model's score means something: those it did not train on."""

from typing import NamedTuple

from mmrtad.errors import InputError
from mmrtad.labels.record import LabelledImage, LabelSet
from mmrtad.labels.splits import with_known_splits, with_split_of_0_2
from mmrtad.structures.metadata import ModelMetadata


class Selection(NamedTuple):
    """The images to score, the name of their split, and what the user should know of the choice."""

    split: str
    images: list[LabelledImage]
    notes: list[str]


def select_images(labels: LabelSet, metadata: ModelMetadata, split: str | None = None) -> Selection:
    """The named split as the model's `fit` had it, or else all that the model may be scored on."""
    known = metadata.known_splits
    if known:
        labels = with_known_splits(labels, known) if labels.made_split else labels
    elif labels.made_split and split != "all":
        labels = with_split_of_0_2(labels)
    if split is not None:
        return Selection(split, labels.images(split), labels.notes)
    if "val" in labels.splits and not labels.held_out and not (labels.made_split and known):
        notes = labels.notes
        if labels.made_split:
            notes = [
                *notes,
                "This model has no record of its pictures; --split all scores them all.",
            ]
        return _without_trained(Selection("val", labels.images("val"), notes), labels, metadata)
    assert labels.basis is not None
    is_new = not any(image.fingerprint in known for image in labels.basis.images)
    images = labels.basis.images if is_new else labels.images()
    if labels.made_split:  # beside data that has no split, a declared train split stays one
        images = [image for image in images if image.stated.split != "train"]
    notes = [note for note in labels.notes if "split was made" not in note]
    return _without_trained(Selection("all", images, notes), labels, metadata)


def _without_trained(selection: Selection, labels: LabelSet, metadata: ModelMetadata) -> Selection:
    known = metadata.known_splits
    trained = {image for image in labels.images() if known.get(image.fingerprint) == "train"}
    bursts = {(image.location, image.sequence) for image in trained if image.sequence}

    def is_unseen(image: LabelledImage) -> bool:
        if image.fingerprint in known:
            return known[image.fingerprint] != "train"
        return (image.location, image.sequence) not in bursts

    images = [image for image in selection.images if is_unseen(image)]
    if not images:
        raise InputError(
            f"The model was trained on all of {labels.source}; to score it there anyway,"
            " give --split all."
        )
    if len(images) == len(selection.images):
        return selection
    note = (
        f"{len(selection.images) - len(images)} pictures are not scored, as the model was trained"
        " on them or on their bursts."
    )
    return Selection("held out", images, [*selection.notes, note])
