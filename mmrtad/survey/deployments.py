"""The user's table of where and when each camera stood, and what its clock was set to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta, timezone, tzinfo
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from mmrtad.errors import InputError, list_first
from mmrtad.utils.dates import parse_times
from mmrtad.utils.paths import path_key
from mmrtad.utils.tables import Table, read_table

_ID = "deployment(id|name)?"
_PLACE = tuple(
    f"{name}{ending}"
    for name in ("(camera|trap)?station", "location", "site", "camera")
    for ending in ("(name)?", "(id|code)")
)
_UNIT = "(dd|deg(rees)?|decimal(degrees)?|wgs84)*"
_LATITUDE = f"(decimal|gps)?lat(itude)?{_UNIT}"
_LONGITUDE = f"(decimal|gps)?(lon|lng|long|longitude){_UNIT}"
_START = "(deployment)?(start|begin|setup|set|deployed|installed|from)"
_END = "(deployment)?(end|stop|retrieval|retrieved|removed|pickup|to)"
_ZONE = "(time)?zone(name)?|tz|(utc|gmt)(offset|diff)?(hours)?|offset"
_MISSING = ("", "na", "n/a", "nan", "null", "#n/a", "-")
_DEGREES = re.compile(
    r"([-+nsew]?) ?(\d{1,3}(?:\.\d+(?:e[-+]\d\d?)?)?|\.\d+) ?[°º]?"
    r"(?:(?<=[ °º]) ?(\d\d?(?:\.\d+)?) ?['\u2032]?(?: ?(\d\d?(?:\.\d+)?) ?(?:\"|''|\u2033)?)?)?"
    r" ?([nsew]?)"
)
_OFFSET = re.compile(r"\(?(?:utc|gmt)? ?([-+]?) ?(\d\d?)(?:(\.\d+)|:?([0-5]\d)(?::00)?)? ?h?\)?")
_ENDS_IN_OFFSET = re.compile(
    r":\d\d(?:[.,]\d+)? ?(?:[ap]m)? ?(z|(?:utc|gmt)|(?:utc|gmt)?[-+]\d\d(?::?\d\d)?)$"
)


@dataclass(slots=True, eq=False)
class Deployment:
    """One camera at one place for one period. What the table leaves open is None."""

    row: int  # in the table, for messages
    name: str
    place: str
    latitude: float | None
    longitude: float | None
    zone: tzinfo | None
    start: datetime | None  # by the camera's clock, like the end
    end: datetime | None

    def distance(self, moment: datetime) -> timedelta:
        """How far a time lies outside the period."""
        return max((self.start or moment) - moment, moment - (self.end or moment), timedelta(0))


class Deployments:
    """A table of deployments, looked up by the names of stations."""

    def __init__(self, path: Path) -> None:
        self.path = path
        table = read_table(path, {"station": (*_PLACE, _ID)})
        self.all = _read_rows(table)
        self._by_name: dict[str, list[Deployment]] = defaultdict(list)
        for column in (_ID, *_PLACE):  # a name means what its first column says
            earlier = set(self._by_name)
            for cell, deployment in zip(table.column(column), self.all, strict=True):
                if (key := _key(cell)) and key not in earlier:
                    self._by_name[key].append(deployment)

    def at(self, station: str) -> Sequence[Deployment]:
        """The deployments under a station's name, or else that of one of its folders."""
        keys = map(_key, (station, *reversed(station.split("/"))))
        return next((self._by_name[key] for key in keys if key in self._by_name), ())


def _key(name: str) -> str:
    return " ".join(path_key(name).removeprefix("'").split())


def _read_rows(table: Table) -> list[Deployment]:
    names, places = table.column(_ID), table.column(*_PLACE)
    latitudes, longitudes = table.column(_LATITUDE), table.column(_LONGITUDE)
    zones, starts, ends = table.column(_ZONE), _moments(table, _START), _moments(table, _END)
    cells = starts + ends  # together, as any of them may show which part is the day
    exact = dict(zip(cells, parse_times(cells), strict=True))
    days = dict(zip(cells, parse_times(cells, need_clock=False), strict=True))

    def moment(cell: str, zone: tzinfo | None, clock: time) -> datetime | None:
        if not cell:
            return None
        if (parsed := days[cell]) is None:
            raise ValueError(
                f"{cell!r}, which is no date or could be either of two; write it as 2024-04-23"
            )
        stated = datetime.fromisoformat(parsed)
        if exact[cell] is None and ":" not in cell:
            return datetime.combine(stated, clock)
        if zone and (own := _stated_zone(cell)):
            return stated.replace(tzinfo=own).astimezone(zone).replace(tzinfo=None)
        return stated

    deployments = []
    for i, row in enumerate(table.row_numbers):
        try:
            zone = _zone(zones[i]) or _stated_zone(starts[i])
            start, end = moment(starts[i], zone, time()), moment(ends[i], zone, time(23, 59, 59))
            if start and end and end < start:
                raise ValueError(f"an end before its start: {list_first([starts[i], ends[i]])}")
            where = _degrees(latitudes[i], "ns", 90), _degrees(longitudes[i], "ew", 180)
        except (ValueError, OverflowError) as error:
            raise InputError(f"Row {row} of {table.path} has {error}.") from error
        name, place = names[i] or places[i], places[i] or names[i]
        deployments.append(Deployment(row, name, place, *where, zone, start, end))
    return deployments


def _moments(table: Table, word: str) -> list[str]:
    """The cells of a start or an end, which may be in a column of dates and one of times."""
    dated, timed = f"{word}(date(time)?)?|date(of)?{word}", f"{word}time|time(of)?{word}"
    pairs = zip(table.column(dated), table.column(timed), strict=True)
    return [" ".join(cell for cell in pair if cell.lower() not in _MISSING) for pair in pairs]


def _plain(cell: str) -> str:
    return " ".join(cell.lower().removeprefix("'").replace("\u2212", "-").split())


def _degrees(cell: str, sides: str, limit: int) -> float | None:
    """Read `-4.5`, `4,5 W` or `4°30'W`. `sides` holds the positive letter and the negative."""
    if (text := _plain(cell).replace(",", ".")) in _MISSING:
        return None
    if match := _DEGREES.fullmatch(text):
        before, degrees, minutes, seconds, after = match.groups("0")
        value = float(degrees) + float(minutes) / 60 + float(seconds) / 3600
        side = before + after
        if value <= limit and float(minutes) < 60 and side in ("", "+", "-", *sides):
            return round(-value if side in ("-", sides[1]) else value, 9)
    kind = "latitude" if limit == 90 else "longitude"
    raise ValueError(f"{cell!r} as a {kind}; give degrees from -{limit} to {limit}")


def _zone(cell: str) -> tzinfo | None:
    if (text := _plain(cell).replace(",", ".")) in _MISSING:
        return None
    if text in ("z", "utc", "gmt"):
        return timezone.utc
    if match := _OFFSET.fullmatch(text):
        sign, hours, fraction, minutes = match.groups("0")
        offset = timedelta(minutes=round((int(hours) + float(fraction)) * 60) + int(minutes))
        if offset <= timedelta(hours=14):
            return timezone(-offset if sign == "-" else offset)
    if name := _zone_names().get(text.replace(" ", "_")):
        return ZoneInfo(name)
    raise ValueError(f"{cell!r} as a time zone; write it as +01:00 or Europe/Berlin")


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _stated_zone(moment: str) -> tzinfo | None:
    match = _ENDS_IN_OFFSET.search(_plain(moment))
    return _zone(match[1]) if match else None
