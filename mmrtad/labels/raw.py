"""What a reader fills in: labels as the files state them, not yet checked against images."""

import math
import re
import unicodedata
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmrtad.errors import InputError, list_first
from mmrtad.labels.record import Problems

EMPTY_NAMES = frozenset(
    {"empty", "empties", "blank", "blanks", "nothing", "nothing here", "none", "ghost", "misfire"}
    | {f"empty {noun}" for noun in ("frame", "image", "picture", "photo")}
    | {f"no {noun}" for noun in ("animal", "species", "detection")}
    | {f"false {noun}" for noun in ("trigger", "positive", "alarm")}
)
NOT_FOUND = "picture not found, left out"
NO_BOX = "species without a box, picture left out"
UNLABELLED = "picture without labels, left out"
BOX_ROW = np.dtype(
    [
        ("image", "f8"),
        ("label", "f8"),
        ("corners", "f8", 4),  # x1, y1, x2, y2
        ("normalised", "f8"),
        ("ignored", "f8"),
        ("area", "f8"),
    ]
)
UNLISTED = "unlisted"  # the split of an image that its source's splits all leave out
NO_CLASS = -1  # the label of a region whose animal is of no known class, until `settle_classes`
SET_ASIDE = 2  # `ignored`, for a region that is already counted by its own reason
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u200b\ufeff]")


def tidy_name(name: str) -> str:
    """A name in one Unicode form, without control characters or stray spaces."""
    return " ".join(_INVISIBLE.sub(" ", unicodedata.normalize("NFC", name)).split())


def class_key(name: str) -> str:
    """A key that is equal for names that differ only in case, spacing or Unicode form."""
    return tidy_name(unicodedata.normalize("NFKC", name)).casefold()


def means_empty(name: str) -> bool:
    """Whether a tag or class name says that an image shows no animal."""
    return _letters(name) in _EMPTY_LETTERS


def _letters(name: str) -> str:
    return re.sub(r"[-_. ]|s$", "", class_key(name))


_EMPTY_LETTERS = frozenset(map(_letters, EMPTY_NAMES))


class Renaming:
    """New names for classes, and a record of the names that the data has.

    Args:
        pairs: Each as `OLD=NEW`.
    """

    def __init__(self, pairs: Sequence[str] = ()) -> None:
        self.new_names: dict[str, str] = {}  # by the old name's key
        self.seen: dict[str, str] = {}  # each name as the data spells it, by its key
        for old, _, new in (pair.rpartition("=") for pair in pairs):
            if class_key(self.new_names.setdefault(class_key(old), tidy_name(new))) != class_key(
                new
            ):
                raise InputError(f"--rename gives {old!r} two new names.")

    def apply(self, name: str) -> str:
        """The name that a class of the data goes by."""
        self.seen.setdefault(key := class_key(name), tidy_name(name))
        return self.new_names.get(key, name)

    def check(self, drop: Sequence[str], source: Path) -> None:
        """Once all is read, refuse a name to rename or drop that the data lacks."""
        seen, new_names = self.seen, self.new_names
        known = {*seen, *map(class_key, new_names.values())}
        for flag, absent in (
            ("--rename", [key for key in new_names if key not in seen]),
            ("--drop", [name for name in drop if class_key(name) not in known]),
        ):
            if absent:
                raise InputError(
                    f"{flag} names {absent[0]!r}, but the classes of {source} are"
                    f" {list_first(seen.values(), 30)}."
                )
        for name in drop:
            if class_key(name) in new_names:
                raise InputError(f"{name!r} is given to both --rename and --drop.")


@dataclass(slots=True)
class RawImage:
    """An image as its label file describes it."""

    path: str
    split: str | None
    origin: str  # the label file, for messages
    stated_size: tuple[float, float] | None = None
    location: str | None = None
    sequence: str | None = None
    frame: int | None = None  # its number in the sequence
    time: str | None = None  # by the camera's clock, as "YYYY-MM-DD HH:MM:SS"
    has_person: bool = False  # by a box or tag, even one that is not kept
    original: str | None = None  # where it lay among its camera's frames, if it is a sorted copy
    root: str | None = None  # the folder of its own source, where several are merged


class RawLabels:
    """The images, boxes and classes that a reader has found, and what it set aside."""

    def __init__(self, source: Path, format_name: str, renaming: Renaming | None = None) -> None:
        self.source = source
        self.format = format_name
        self.renaming = renaming or Renaming()
        self.classes: list[str] = []
        self.entries: list[RawImage] = []
        self.rows = array("d")  # one `BOX_ROW` after another
        self.problems = Problems()
        self.notes: list[str] = []
        self._by_spelling: dict[str, int] = {}
        self._by_key: dict[str, int] = {}

    def class_index(self, name: str) -> int:
        """The class's index, which is the same for all spellings of its name."""
        if name not in self._by_spelling:
            if not tidy_name(name):
                raise InputError(f"{self.source} has a class without a name.")
            index = self._by_key.setdefault(class_key(name), len(self.classes))
            if index == len(self.classes):
                self.classes.append(tidy_name(name))
            elif name != self.classes[index]:
                example = f"{name!r} as {self.classes[index]!r}"
                self.problems.add("class spelt in several ways, merged", example)
            self._by_spelling[name] = index
        return self._by_spelling[name]

    def add_image(self, entry: RawImage) -> int:
        """Add an image, and return its index."""
        self.entries.append(entry)
        return len(self.entries) - 1

    def add_box(
        self,
        image: int,
        label: int,
        corners: Sequence[float],
        *,
        normalised: bool = False,
        ignored: bool = False,
        area: float = math.nan,
    ) -> None:
        """Add a box to an image. An ignored one is neither an object nor background."""
        self.rows.extend((image, label, *corners, normalised, ignored, area))
