"""Recognising splits by name, and making one where the data has none."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

from mmrtad.labels.record import Picture

VAL_SHARE = 0.2

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(?:ing|val)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])", re.IGNORECASE
)
_SPLIT_BY_INITIALS = {"tr": "train", "va": "val", "te": "test"}
_GROUPINGS: dict[str, Callable[[Picture], str | None]] = {
    "location": lambda picture: picture.location,
    "sequence": lambda picture: picture.sequence,
    "picture": lambda picture: picture.fingerprint.hex(),
}


@lru_cache(maxsize=4096)
def split_named_in(path: str) -> str | None:
    """`train`, `val` or `test`, by the last such word in a relative path."""
    words = _SPLIT_WORD.findall(path)
    return _SPLIT_BY_INITIALS[words[-1][:2].lower()] if words else None


def make_split(pictures: list[Picture]) -> tuple[dict[str, list[Picture]], str]:
    """Train and val, and a sentence that says how they were chosen.

    Frames from one camera share their background, so whole locations are held out where
    possible. The choice depends on the data alone, so every command finds the same one.
    """
    for unit, key_of in _GROUPINGS.items():
        if len({key_of(p) for p in pictures if not p.ignored.all()} - {None}) < 2:
            continue
        groups = defaultdict(list)
        for picture in pictures:
            groups[key_of(picture) or picture.sequence or picture.fingerprint.hex()].append(picture)
        shuffled = [groups[key] for key in sorted(groups, key=_seeded_order)]
        boxed = [group for group in shuffled if not all(p.ignored.all() for p in group)]
        empty = [group for group in shuffled if all(p.ignored.all() for p in group)]
        held = {*(_hold_out(boxed) or min(boxed, key=len)), *_hold_out(empty)}
        splits = {
            "train": [picture for picture in pictures if picture not in held],
            "val": [picture for picture in pictures if picture in held],
        }
        return splits, f"The data has no split, so a seeded one was made by {unit}."
    return {"train": pictures}, "Only one picture has boxes, so there is no validation split."


def _seeded_order(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _hold_out(groups: list[list[Picture]]) -> list[Picture]:
    """Take each group that brings the count nearer to the validation share."""
    wanted = VAL_SHARE * sum(map(len, groups))
    held: list[Picture] = []
    for group in groups:
        if len(held) + len(group) / 2 < wanted:
            held += group
    return held
