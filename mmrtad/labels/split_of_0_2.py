"""The splits that version 0.2.0 made, for the runs and models that it left."""

import hashlib
from collections import defaultdict
from collections.abc import Callable

from mmrtad.labels.raw import UNLISTED, class_key
from mmrtad.labels.record import LabelledImage

_VAL_FRACTION = 0.2


def split_as_in_0_2(
    images: list[LabelledImage], format_name: str
) -> tuple[dict[str, list[LabelledImage]], bool]:
    """Return the splits, and whether they were made and not declared."""
    found: dict[str | None, list[LabelledImage]] = defaultdict(list)
    for image in images:
        found[None if image.stated.split == UNLISTED else image.stated.split].append(image)
    if "train" not in found or not found.keys() & {"val", "test"}:
        ordered = [image for group in found.values() for image in group]
        spell = class_key if format_name == "MegaDetector results" else str
        return _make_split(ordered, spell), True
    if "val" not in found:
        found["val"] = found.pop("test")
    return {split: found[split] for split in ("train", "val", "test") if split in found}, False


def _make_split(
    images: list[LabelledImage], spell: Callable[[str], str]
) -> dict[str, list[LabelledImage]]:
    keys: tuple[Callable[[LabelledImage], str | None], ...] = (
        lambda image: spell(image.stated.location or "") or None,
        lambda image: image.stated.sequence,
        lambda image: image.fingerprint.hex(),
    )
    for key_of in keys:
        if len({key_of(image) for image in images if image.has_objects} - {None}) < 2:
            continue
        groups = defaultdict(list)
        for image in images:
            groups[key_of(image) or image.stated.sequence or image.fingerprint.hex()].append(image)
        boxed: list[list[LabelledImage]] = []
        empty: list[list[LabelledImage]] = []
        for key in sorted(groups, key=_seeded_order):
            group = groups[key]
            (boxed if any(image.has_objects for image in group) else empty).append(group)
        held = {*(_hold_out(boxed) or min(boxed, key=len)), *_hold_out(empty)}
        return {
            "train": [image for image in images if image not in held],
            "val": [image for image in images if image in held],
        }
    return {"train": images}


def _seeded_order(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _hold_out(groups: list[list[LabelledImage]]) -> list[LabelledImage]:
    """Take each group that brings the count nearer to the validation fraction."""
    wanted = _VAL_FRACTION * sum(map(len, groups))
    held: list[LabelledImage] = []
    for group in groups:
        if len(held) + len(group) / 2 < wanted:
            held += group
    return held
