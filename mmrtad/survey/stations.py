"""Which of a file's folders name the place where its camera stood."""

import os
import re
from collections.abc import Collection
from pathlib import PurePath

_STORAGE = re.compile(
    r"""
      dcim | \d{3}(?=\w*[a-z_])\w{5} | misc | private                   # a card's own: 100RECNX
    | (19|20)\d\d([-_. ]?\d\d){0,5} | \d\d?[-_.]\d\d?[-_.]\d{2,4}       # dates
    | (season|visit|check|round|week|batch|part)[-_ ]?\d+
    | (train(ing|val)?|val(id(ation)?)?|test(ing)?)[-_]?\d*
    | (jpeg)?(images?|imgs?|pictures?|photos?|videos?|frames?) | media | data(set)? | raw
    | empty | blanks? | unknown | unid(entified)? | animals? | day | night
    """,
    re.IGNORECASE | re.VERBOSE,
)
_NUMBERED = re.compile(
    r"(?i:station|site|camera|cam|trap|location|loc|st|ct)"
    r"(?:[-_ ]?(?P<digits>\d{1,9})|[-_ ]?(?P<capital>[A-Z])|[-_ ](?P<small>[a-z]))"
)


def station_of(
    path: str | os.PathLike, root: str | os.PathLike, species: Collection[str] = ()
) -> str | None:
    """Return the folders between `root` and a file that may name a station, joined by `/`.

    A card's own folders, dates, splits and species are passed over, and so is all that lies
    below a name such as `cam03` or `StationB`.

    Args:
        species: Names of the animals that the files may be sorted by.

    Example:
        >>> station_of("cards/north/cam03/DCIM/100RECNX/1.JPG", "cards")
        'north/cam03'
    """
    folder = PurePath(os.path.abspath(path)).parent
    if not folder.is_relative_to(root := os.path.abspath(root)):
        return None
    animals = {_singular(name) for name in species}
    parts = [
        part
        for part in folder.relative_to(root).parts
        if not _STORAGE.fullmatch(part) and _singular(part) not in animals
    ]
    numbered = [depth for depth, part in enumerate(parts, 1) if _NUMBERED.fullmatch(part)]
    return "/".join(parts[: max(numbered, default=None)]) or None


def is_numbered(station: str) -> bool:
    """Whether a name says by itself that it is a station's, as `north/cam03` does."""
    return _NUMBERED.fullmatch(station.rpartition("/")[2]) is not None


def station_number(station: str) -> int | None:
    """Return 3 for `3`, `cam03`, `StationC` or `site3/cam1`, and None for other names."""
    name = station.partition("/")[0]
    match = _NUMBERED.fullmatch(name) or _NUMBERED.fullmatch(f"site{name}")
    if match is None:
        return None
    letter = match["capital"] or match["small"]
    return ord(letter.lower()) - ord("a") + 1 if letter else int(match["digits"])


def _singular(name: str) -> str:
    return re.sub(r"[\W_]+|e?s$|e$", "", name.casefold())
