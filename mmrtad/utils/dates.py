"""Dates and times as people and spreadsheets write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_ISO = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", re.ASCII)
_PART = r"(\d{1,4}(?!\d)|[a-z]{3,9}(?![a-z]))(?:st|nd|rd|th)?"
_WRITTEN = re.compile(
    rf"""
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]?\ )?
    {_PART} ([-/.:, ]{{1,2}}) {_PART} [-/.:, ]{{1,2}} {_PART}
    (?:
        (?:\ at\ |[t_,. ]{{1,2}}) (\d\d?) [:.h-] (\d\d) (?:[:.-](\d\d)(?:[.,]\d+)?)?
        \ ?(?:([ap])\.?m\.?)?
        \ ?(?:z|utc|gmt)? (?:[+-]\d\d(?::?\d\d)?)?
    )?
    """,
    re.VERBOSE | re.ASCII,
)
_COMPACT_DATE = re.compile(r"^((?:19|20)\d\d)(\d\d)(\d\d)(?!\d{1,5}\b)")
_COMPACT_CLOCK = re.compile(r"(?<=\d)[t_ -]?(\d\d)(\d\d)(\d\d)(?=z?$)")
_SERIAL = re.compile(r"([3-6]\d{4})(?:[.,](\d{1,20}))?")  # a spreadsheet's days, from 1982 on
_SERIAL_ZERO = datetime(1899, 12, 30)
_MAX_LENGTH = 80
_ORDERS = ("ymd", "dmy", "mdy")


def parse_times(cells: Sequence[str], need_clock: bool = True) -> list[str | None]:
    """Turn a column of times into "YYYY-MM-DD HH:MM:SS", or None where one cannot be known.

    `01/02/2024` is read only if other cells, such as `25/01/2024`, show which part is the
    day. The clock is kept as written, and a time zone is dropped.

    Args:
        need_clock: Whether a date alone gives None, rather than its midnight.

    Example:
        >>> parse_times(["2/1/2024 5:07 pm", "1/25/2024 9:00", "soon"])
        ['2024-02-01 17:07:00', '2024-01-25 09:00:00', None]
    """
    readings = {cell: _readings(cell, need_clock) for cell in set(cells)}
    orders = set(_ORDERS).intersection(*(own for own in readings.values() if own))
    times = {}
    for cell, own in readings.items():
        # Where the cells disagree on the order, each has only itself to go by.
        possible = {time for order, time in own.items() if order in orders or not orders}
        times[cell] = possible.pop() if len(possible) == 1 else None
    return [times[cell] for cell in cells]


def _readings(cell: str, need_clock: bool) -> dict[str, str]:
    """The time that a cell means, for each order of year, month and day that it allows."""
    if _ISO.fullmatch(cell):
        with suppress(ValueError):
            datetime.fromisoformat(cell)
            return dict.fromkeys(_ORDERS, cell)
    if (serial := _SERIAL.fullmatch(cell)) and (serial[2] or not need_clock):
        since = timedelta(int(serial[1]), round(float(f"0.{serial[2] or 0}") * 86400))
        return dict.fromkeys(_ORDERS, str(_SERIAL_ZERO + since))
    text = " ".join(cell[:_MAX_LENGTH].lower().split())
    text = _COMPACT_DATE.sub(r"\1-\2-\3", text)
    match = _WRITTEN.fullmatch(text) or _WRITTEN.fullmatch(_COMPACT_CLOCK.sub(r" \1:\2:\3", text))
    if match is None:
        return {}
    first, separator, second, third, hours, minutes, seconds, half = match.groups()
    if (hours is None and need_clock) or (half and not 1 <= int(hours) <= 12):
        return {}
    hour = int(hours or 0)
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    is_named = not (first + second).isdecimal()
    is_year_first = len(first) == 4 and first.isdecimal()
    readings = {}
    for order in _ORDERS:
        if order == "ymd" and not is_year_first and (separator != "-" or is_named):
            continue
        if order == "mdy" and separator == "." and not is_named:  # dots put the day first
            continue
        parts = dict(zip(order, (first, second, third), strict=True))
        with suppress(ValueError):
            day = _year(parts["y"]), _month(parts["m"]), int(parts["d"])
            readings[order] = str(datetime(*day, hour, int(minutes or 0), int(seconds or 0)))
    if readings and (is_year_first or is_named):  # says nothing about the other cells
        return dict.fromkeys(_ORDERS, readings.popitem()[1])
    return readings


def _year(text: str) -> int:
    if len(text) not in (2, 4):
        raise ValueError(text)
    if len(text) == 2:
        return int(text) + (2000 if int(text) < 70 else 1900)
    return int(text)


def _month(text: str) -> int:
    return int(text) if text.isdecimal() else _MONTHS.index(text[:3]) + 1
