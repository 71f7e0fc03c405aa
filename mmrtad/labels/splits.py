"""Recognising splits by name, and settling which images are in each."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

from mmrtad.labels.holdout import find_copies, hold_out
from mmrtad.labels.record import LabelledImage, LabelSet, SplitBasis
from mmrtad.labels.split_of_0_2 import split_as_in_0_2

SPLITS = ("train", "val", "test")

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(?:ing|val)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])", re.IGNORECASE
)
_SPLIT_BY_INITIALS = {"tr": "train", "va": "val", "te": "test"}
_COPY = "same picture, or nearly, in train and {}, left out of the score"
_TRAINED_ON = "picture that the model was trained on, left out of the score"
_MADE = "A validation split was made"
_NOT_MADE = "Too few different pictures have boxes, so there is no validation split."
_TEST_AS_VAL = "The data has no val split, so its test split serves as one."

Sides = dict[LabelledImage, str | None]


@lru_cache(maxsize=4096)
def split_named_in(path: str) -> str | None:
    """Return `train`, `val` or `test`, by the last such word in a relative path."""
    words = _SPLIT_WORD.findall(path)
    return _SPLIT_BY_INITIALS[words[-1][:2].lower()] if words else None


def with_validation(labels: LabelSet) -> LabelSet:
    """Return the set with both train and val, holding one out of the other where it lacks one."""
    if labels.digest_in_0_2 or labels.splits.keys() >= {"train", "val"}:
        return labels
    return settle_splits(labels, replace(_basis(labels), for_training=True))


def with_known_splits(labels: LabelSet, known: Mapping[bytes, str]) -> LabelSet:
    """Return the set split so that the images that a model knows stay on their side.

    So do their stations, bursts and near-duplicates. A declared split is kept, less the
    validation images that the model was trained on. `with_validation` may come before or after.

    Args:
        known: `train` or `val`, by fingerprint.
    """
    basis = _basis(labels)
    if not any(image.fingerprint in known for image in basis.images):
        return labels
    return settle_splits(labels, replace(basis, known={**basis.known, **known}))


def with_split_of_0_2(labels: LabelSet) -> LabelSet:
    """Return the set with the splits, order and digest that version 0.2.0 gave it.

    What today's checks leave out stays out, but does not change the digest.
    """
    basis = _basis(labels)
    splits, is_made = split_as_in_0_2(basis.unmended, labels.format)
    digest = replace(labels, splits=splits, digest_in_0_2=None).digest()
    result = _unsplit(labels)
    checked = {(image.path, image.stated.split): image for image in basis.images}
    sides: Sides = {
        checked[key]: split
        for split, images in splits.items()
        for image in images
        if (key := (image.path, image.stated.split)) in checked
    }
    if is_made:
        result.notes.append(f"{_MADE} as version 0.2.0 made it.")
    else:
        _leave_out_copies(sides, _on(sides, "val", "test"), _on(sides, "train"), result)
    return replace(
        result,
        splits=_by_split(sides),
        held_out=False,
        made_split=is_made,
        digest_in_0_2=digest,
    )


def settle_splits(labels: LabelSet, basis: SplitBasis) -> LabelSet:
    """Return the set with its splits decided: as declared where they are, and else made."""
    result = _unsplit(labels)
    sides: Sides = {image: image.stated.split for image in basis.images}
    if basis.for_training and not _on(sides, "train", None):
        sides = dict.fromkeys(sides)
    trained = [image for image in sides if basis.known.get(image.fingerprint) == "train"]
    for image in trained:
        if sides[image] in ("val", "test"):
            result.problems.add(_TRAINED_ON, image.path)
            del sides[image]
    declared = _on(sides, "val", "test")
    _leave_out_copies(sides, declared, [*_on(sides, "train"), *trained], result)
    if _on(sides, "train") and _on(sides, "test") and not _on(sides, "val"):
        sides.update(dict.fromkeys(_on(sides, "test"), "val"))
        result.notes.append(_TEST_AS_VAL)
    had_val = any(basis.known.get(image.fingerprint) == "val" for image in sides)
    if (basis.for_training or had_val) and not _on(sides, "val"):
        sides.update(dict.fromkeys(_on(sides, "train")))
    is_made = None in sides.values()
    if is_made:
        _make_split(sides, basis, result)
    splits = _by_split(sides)
    return replace(
        result,
        splits=splits,
        held_out=not is_made and "train" not in splits,
        made_split=is_made,
        basis=basis,
    )


def _make_split(sides: Sides, basis: SplitBasis, result: LabelSet) -> None:
    """Give a split, in place, to the images that have none."""
    declared = _on(sides, "val", "test")
    settled = [side or basis.known.get(image.fingerprint) for image, side in sides.items()]
    chosen, unit = hold_out(list(sides), settled, must=basis.for_training or not basis.known)
    sides.update(zip(list(sides), chosen, strict=True))
    if unit is not None:
        result.notes.append(f"{_MADE} by {unit}, for the pictures that had none.")
    elif "val" not in chosen:
        result.notes.append(_NOT_MADE)
    # The other units keep twins together.
    doubtful = _on(sides, "val", "test") if unit == "station" else declared
    _leave_out_copies(sides, doubtful, _on(sides, "train"), result)


def _leave_out_copies(
    sides: Sides, scored: list[LabelledImage], trained: list[LabelledImage], result: LabelSet
) -> None:
    for image, original in find_copies(scored, trained).items():
        result.problems.add(_COPY.format(sides.pop(image)), f"{original.path} = {image.path}")


def _on(sides: Sides, *splits: str | None) -> list[LabelledImage]:
    return [image for image, side in sides.items() if side in splits]


def _by_split(sides: Sides) -> dict[str, list[LabelledImage]]:
    return {split: images for split in SPLITS if (images := _on(sides, split))}


def _basis(labels: LabelSet) -> SplitBasis:
    assert labels.basis is not None, "only a set that was read can be split again"
    return labels.basis


def _unsplit(labels: LabelSet) -> LabelSet:
    """Return a copy without what an earlier split has left in it."""
    problems = deepcopy(labels.problems)
    for kind in (_TRAINED_ON, *map(_COPY.format, SPLITS)):
        problems.pop(kind, None)
    notes = [n for n in labels.notes if not n.startswith((_MADE, _NOT_MADE, _TEST_AS_VAL))]
    return replace(labels, splits={}, problems=problems, notes=notes, digest_in_0_2=None)
