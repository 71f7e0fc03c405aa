"""When a file was taken, and by which camera. A time is the camera's own clock's, or absent."""

import re
import struct
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from PIL import ExifTags, Image
from PIL.ExifTags import Base

_YEAR_FIRST = re.compile(
    r"(\d{4})\D{1,2}(\d\d?)\D{1,2}(\d\d?)\D+(\d\d?)\D{1,2}(\d\d?)(?:[:. ] ?(\d\d?))?"
)
_MONTH_FIRST = re.compile(r"([a-z]{3}) +(\d\d?) +(\d\d?:\d\d?:\d\d?) +(\d{4})")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UNSET = (datetime(1904, 1, 1), datetime(1970, 1, 1))  # what a zero in a video's header reads as
_EDITORS = re.compile(r"photoshop|lightroom|gimp|picasa|irfanview|paint|windows photo", re.I)


class _Note(NamedTuple):
    """Where a Reconyx maker note keeps each field, in bytes."""

    time: int
    time_layout: str
    time_order: tuple[int, ...]  # the places of the year, month, day, hour, minute and second
    serial: slice
    label: slice


_RECONYX = {
    b"\x01\xf1": _Note(22, "<6H", (5, 3, 4, 2, 1, 0), slice(42, 72, 2), slice(86, 108)),
    b"RECONYXH2": _Note(62, "<6H", (5, 4, 3, 2, 1, 0), slice(126, 156, 2), slice(104, 126)),
    b"RECONYXUF": _Note(59, "<5BH", (5, 4, 3, 2, 1, 0), slice(75, 90), slice(90, 111)),
}


class Capture(NamedTuple):
    """What a camera wrote about one file."""

    taken: str | None = None  # YYYY-MM-DD HH:MM:SS
    camera: str | None = None  # make, model, and serial number or else the user's label


def parse_time(stated: object) -> str | None:
    """A time as YYYY-MM-DD HH:MM:SS, from `2024:04:23 05:06:07` or `Tue Apr 23 05:06:07 2024`.

    Other separators may stand between the numbers, and the seconds may be missing.
    """
    text = _text(stated).lower()
    if (found := _MONTH_FIRST.search(text)) and found[1] in _MONTHS:
        text = f"{found[4]}-{_MONTHS.index(found[1]) + 1}-{found[2]} {found[3]}"
    found = _YEAR_FIRST.search(text)
    return _checked_time(*map(int, found.groups("0"))) if found else None


def _checked_time(
    year: int, month: int, day: int, hour: int, minute: int, second: int
) -> str | None:
    try:
        # Some cameras count the hours from 1 to 24: 24:10 is ten past that day's first midnight.
        time = datetime(year, month, day, 0 if hour == 24 else hour, minute, second)
    except ValueError:
        return None
    return None if time in _UNSET else str(time)


def shift_time(taken: str, utc_offset: str) -> str:
    """A UTC time as the clock showed it, given an offset such as `+0800`."""
    found = re.fullmatch(r"([+-])(\d\d):?(\d\d)", utc_offset)
    if found is None:
        return taken
    shift = timedelta(hours=int(found[1] + found[2]), minutes=int(found[1] + found[3]))
    return str(datetime.fromisoformat(taken) + shift)


def _text(value: object) -> str:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
    return text.partition("\0")[0].strip()


def _reconyx(note: Any) -> Capture:
    for signature, layout in _RECONYX.items():
        if isinstance(note, bytes) and note.startswith(signature) and len(note) > layout.time + 12:
            numbers = struct.unpack_from(layout.time_layout, note, layout.time)
            taken = _checked_time(*(numbers[place] for place in layout.time_order))
            return Capture(taken, _text(note[layout.serial]) or _text(note[layout.label]))
    return Capture()


def read_capture(main: Mapping[int, Any], details: Mapping[int, Any]) -> Capture:
    """The time and the camera, from EXIF's main directory and its `Exif` one."""
    note = _reconyx(details.get(Base.MakerNote))
    taken = (
        parse_time(details.get(Base.DateTimeOriginal) or main.get(Base.DateTimeOriginal))
        or note.taken
        or parse_time(details.get(Base.DateTimeDigitized))
    )
    if taken is None and not _EDITORS.search(_text(main.get(Base.Software))):
        taken = parse_time(main.get(Base.DateTime))  # an editor puts its own time here
    serial = _text(details.get(Base.BodySerialNumber)) or note.camera
    parts = _text(main.get(Base.Make)), _text(main.get(Base.Model)), serial
    return Capture(taken, " ".join(filter(None, parts)) or None)


def exif_with_time(taken: str | None) -> bytes:
    """An EXIF record for a copy of an image, which holds only when the original was taken."""
    if taken is None:
        return b""
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {Base.DateTimeOriginal: taken.replace("-", ":")}
    return exif.tobytes()
