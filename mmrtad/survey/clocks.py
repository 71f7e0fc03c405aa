"""Signs that a camera's clock was reset, as happens when its batteries are changed."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise

from mmrtad.survey.events import DAY, HOUR, from_seconds, split_by_gap, to_seconds
from mmrtad.utils.paths import folder_of

_STEP_BACK = 2 * HOUR  # more than the end of summer time
_MAX_SKIPPED = 100  # numbers between two files that still follow each other
_APART = 180 * DAY
_NO_CAMERAS_YET = to_seconds(datetime(2001, 1, 1))
_COUNTED = re.compile(r"(.*\D|)(\d{1,9})\D*\.\w+")
_CARD_FOLDER = re.compile(r"[1-9]\d\d(?=\w*[A-Za-z_])\w{5}")  # as in DCIM/100RECNX


def steps_back(paths: Sequence[str], times: Sequence[int]) -> Iterator[int]:
    """The indices of the files that are dated before one that the camera numbered earlier."""
    folders = defaultdict(list)
    for index, path in enumerate(paths):
        folder, _, name = path.rpartition("/")
        folders[folder].append((len(name), name, index))
    cards: dict[str, list[int]] = defaultdict(list)
    for folder in sorted(folders):
        parent, _, name = folder.rpartition("/")
        card = f"{parent}/*{name[3:]}" if _CARD_FOLDER.fullmatch(name) else folder
        cards[card] += [index for *_, index in sorted(folders[folder])]
    for in_order in cards.values():
        reached = None  # by the clock before it was reset
        for before, this in pairwise(in_order):
            if reached is not None and times[this] >= reached:
                reached = None
            is_back = times[this] < times[before] - _STEP_BACK
            if reached is None and is_back and _follows(paths[before], paths[this]):
                reached = times[before]
            if reached is not None:
                yield this


def _follows(earlier: str, later: str) -> bool:
    if folder_of(earlier) != folder_of(later):  # the card's next folder
        return True
    first, second = _COUNTED.fullmatch(earlier), _COUNTED.fullmatch(later)
    if first is None or second is None or first[1] != second[1]:
        return False
    return 0 < int(second[2]) - int(first[2]) <= _MAX_SKIPPED


def factory_dates(times: Sequence[int], usual: int) -> Iterator[slice]:
    """The runs of a station's ascending times that seem to count from a factory's setting.

    Args:
        usual: The median time of the whole survey.
    """
    for run in split_by_gap(times, _APART):
        start = from_seconds(times[run.start])
        is_new_year = start.month == 1 and start.day <= 2
        is_apart = times[run.stop - 1] < usual - _APART or run.stop < len(times)
        if times[run.start] < _NO_CAMERAS_YET or (is_new_year and is_apart):
            yield run
