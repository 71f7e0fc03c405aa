"""The rows of YOLO's label files: boxes, polygons, keypoints and tracks."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mmrtad.errors import InputError
from mmrtad.labels.loading import map_files
from mmrtad.utils.text import load_text

Row = tuple[float, ...]  # class, x1, y1, x2, y2
_LARGEST_FRACTION = 2.0


class _Parsed(NamedTuple):
    rows: list[Row]
    kinds: set[str]  # `polygon` and `track`, for rows that can be nothing else
    unclear: dict[int, list[float]]  # by position in `rows`: a triangle, or a box of track 1


def read_rows(files: Sequence[str | None], is_pose: bool) -> list[list[Row]]:
    """Each file's rows as a class and normalised corners."""
    parsed = map_files(partial(_parse, is_pose=is_pose), files)
    kinds = set().union(*(own.kinds for own in parsed))
    for file, own in zip(files, parsed, strict=True):
        for position, (label, *values) in own.unclear.items():
            if len(kinds) != 1:
                raise InputError(
                    f"{file} has a row of seven numbers that could be a triangle, or a box with"
                    " a confidence and a track number; remove those two if it is a box."
                )
            own.rows[position] = _box(label, values) if "track" in kinds else _hull(label, values)
    return [own.rows for own in parsed]


def _parse(file: str | None, is_pose: bool) -> _Parsed:
    parsed = _Parsed([], set(), {})
    if file is None:
        return parsed
    for number, line in enumerate(load_text(file).splitlines(), 1):
        if not (fields := _fields(line)):
            continue
        try:
            label, *values = map(float, fields[:5] if is_pose else fields)
        except ValueError:
            values = []
        if len(values) == 6 and (whole := [value for value in values[4:] if value.is_integer()]):
            if max(whole) > 1 or min(whole) < 0:
                parsed.kinds.add("track")
                values = values[:4]
            elif fields[6].isdecimal():
                parsed.unclear[len(parsed.rows)] = [label, *values]
        if len(values) in (4, 5) or _has_keypoints(values):  # a fifth is a confidence or a track
            values = values[:4]
            parsed.rows.append(_box(label, values))
        elif len(values) >= 6 and len(values) % 2 == 0:
            if len(values) > 6:
                parsed.kinds.add("polygon")
            parsed.rows.append(_hull(label, values))
        else:
            raise InputError(
                f"Line {number} of {file}, {line[:60]!r}, is not a class number and a box or"
                " polygon."
            )
        if max(values) > _LARGEST_FRACTION:
            raise InputError(
                f"Line {number} of {file} looks like pixels,"
                " but YOLO needs normalised (0 to 1) values."
            )
    return parsed


def _fields(line: str) -> list[str]:
    """Split at spaces or semicolons, which allow decimal commas, or else at commas."""
    if "#" in line or ";" in line:
        line = line.partition("#")[0].replace(";", " ")
    if "," not in line:
        return line.split()
    if len(line.split()) == 1 or ", " in line:
        return line.replace(",", " ").split()
    return line.replace(",", ".").split()


def _has_keypoints(values: list[float]) -> bool:
    """Whether a box is followed by points, each with a visibility of 0, 1 or 2."""
    visibilities = set(values[6::3])
    return len(values) % 3 == 1 and 2 in visibilities and visibilities <= {0, 1, 2}


def _box(label: float, values: list[float]) -> Row:
    x, y, width, height = values[:4]
    return label, x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _hull(label: float, values: list[float]) -> Row:
    xs, ys = values[::2], values[1::2]
    return label, min(xs), min(ys), max(xs), max(ys)
