"""Recognising splits by name, and making one where the data has none."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

from mmrtad.labels.record import LabelledImage

VAL_FRACTION = 0.2

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(?:ing|val)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])", re.IGNORECASE
)
_SPLIT_BY_INITIALS = {"tr": "train", "va": "val", "te": "test"}
_GROUPINGS: dict[str, Callable[[LabelledImage], str | None]] = {
    "location": lambda image: image.location,
    "sequence": lambda image: image.sequence,
    "picture": lambda image: image.fingerprint.hex(),
}


@lru_cache(maxsize=4096)
def split_named_in(path: str) -> str | None:
    """Return `train`, `val` or `test`, by the last such word in a relative path."""
    words = _SPLIT_WORD.findall(path)
    return _SPLIT_BY_INITIALS[words[-1][:2].lower()] if words else None


def make_split(images: list[LabelledImage]) -> tuple[dict[str, list[LabelledImage]], str]:
    """Split images into train and val, and return a sentence that says how they were chosen.

    Frames from one camera share their background, so whole locations are held out where
    possible. The choice depends on the data alone, so every command finds the same one.
    """
    for unit, key_of in _GROUPINGS.items():
        if len({key_of(p) for p in images if not p.ignored.all()} - {None}) < 2:
            continue
        groups = defaultdict(list)
        for image in images:
            groups[key_of(image) or image.sequence or image.fingerprint.hex()].append(image)
        shuffled = [groups[key] for key in sorted(groups, key=_seeded_order)]
        boxed = [group for group in shuffled if not all(p.ignored.all() for p in group)]
        empty = [group for group in shuffled if all(p.ignored.all() for p in group)]
        held = {*(_hold_out(boxed) or min(boxed, key=len)), *_hold_out(empty)}
        splits = {
            "train": [image for image in images if image not in held],
            "val": [image for image in images if image in held],
        }
        return splits, f"The data has no split, so a seeded one was made by {unit}."
    return {"train": images}, "Only one picture has boxes, so there is no validation split."


def _seeded_order(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _hold_out(groups: list[list[LabelledImage]]) -> list[LabelledImage]:
    """Take each group that brings the count nearer to the validation fraction."""
    wanted = VAL_FRACTION * sum(map(len, groups))
    held: list[LabelledImage] = []
    for group in groups:
        if len(held) + len(group) / 2 < wanted:
            held += group
    return held
