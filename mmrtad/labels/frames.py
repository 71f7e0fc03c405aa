"""Bringing boxes from the frame that a label file states to that of the upright image."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from mmrtad.labels.raw import RawImage, RawLabels
from mmrtad.labels.record import Problems
from mmrtad.utils.files import contains
from mmrtad.utils.images import Header

FAR_OUTSIDE = 0.1  # of the image's side

# The EXIF orientations in which x and y trade places, and whether each is then mirrored.
_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
_UNDECIDED = (
    "EXIF-rotated picture whose boxes may have been drawn upright or sideways, left out (if"
    " upright, swap its width and height in the labels; if sideways, clear its EXIF orientation)"
)


def fit_to_images(
    raw: RawLabels, headers: Mapping[int, Header], rows: Sequence[np.ndarray]
) -> list[int]:
    """Move boxes, in place, to the upright images. Return the entries for which that failed.

    Args:
        headers: By entry.
        rows: Each entry's `BOX_ROW`s.
    """
    failed, sideways = [], []
    for i, header in headers.items():
        entry, own = raw.entries[i], rows[i]
        if entry.stated_size is None:
            if header.orientation != 1 and len(own):
                kind = "EXIF-rotated picture, boxes taken as drawn on the upright one"
                raw.problems.add(kind, entry.path)
        elif entry.stated_size == header[:2] or own["normalised"].all():
            continue
        elif _same_shape(entry.stated_size, header[:2]):
            _scale(own, entry.stated_size, header)
            _add(raw.problems, "picture resized since labelling, boxes scaled to it", entry, header)
        elif header.orientation in _TURNS and _same_shape(entry.stated_size[::-1], header[:2]):
            sideways.append(i)
        else:
            _add(raw.problems, "stated size conflicts with the picture's, left out", entry, header)
            failed.append(i)
    for i, frame in _frames_drawn_in(raw, sideways, rows).items():
        entry, header = raw.entries[i], headers[i]
        if frame is None:
            _add(raw.problems, _UNDECIDED, entry, header)
            failed.append(i)
            continue
        size = _stated_size(entry)[::-1]
        kind = "size stated before EXIF rotation, boxes kept on the upright picture"
        if frame == "stored":
            _turn(rows[i]["corners"], size, header.orientation)
            kind = "labelled before EXIF rotation, boxes turned upright"
        _scale(rows[i], size, header)
        _add(raw.problems, kind, entry, header)
    return failed


def _frames_drawn_in(
    raw: RawLabels, sideways: list[int], rows: Sequence[np.ndarray]
) -> dict[int, str | None]:
    """Tell whether boxes are on the `stored` or the `upright` image, if the stored size is stated.

    A box that fits only one of them decides, also for the other label files in its folder.
    """
    shown: dict[int, set[str]] = {}
    by_folder: dict[str, set[str]] = defaultdict(set)
    for i in sideways:
        ends, size = rows[i]["corners"][:, 2:], np.array(_stated_size(raw.entries[i]))
        shown[i] = set()
        for frame, other in (("upright", size), ("stored", size[::-1])):
            if (ends > other * (1 + FAR_OUTSIDE)).any():
                shown[i].add(frame)
        by_folder[os.path.dirname(raw.entries[i].origin)] |= shown[i]
    # Label Studio signs its exports. It shows images upright, but states their stored size.
    is_label_studio = cache(contains(b"Label Studio"))
    frames = {}
    for i in sideways:
        origin = raw.entries[i].origin
        signed = {"upright"} if is_label_studio(Path(origin)) else set()
        found = shown[i] or by_folder[os.path.dirname(origin)] or signed
        frames[i] = min(found) if len(found) == 1 else None
    return frames


def _stated_size(entry: RawImage) -> tuple[float, float]:
    assert entry.stated_size is not None
    return entry.stated_size


def _add(problems: Problems, kind: str, entry: RawImage, header: Header) -> None:
    width, height = _stated_size(entry)
    sizes = f"{header.width}x{header.height}, stated {width:g}x{height:g}"
    problems.add(kind, f"{entry.path} is {sizes}")


def _turn(boxes: np.ndarray, upright_size: Sequence[float], orientation: int) -> None:
    boxes[:] = boxes[:, [1, 0, 3, 2]]
    for axis in np.flatnonzero(_TURNS[orientation]).tolist():
        boxes[:, [axis, axis + 2]] = upright_size[axis] - boxes[:, [axis + 2, axis]]


def _scale(rows: np.ndarray, size: Sequence[float], header: Header) -> None:
    factors = np.divide(header[:2], size)
    rows["corners"] *= np.tile(factors, 2)
    rows["area"] *= factors.prod()


def _same_shape(a: Sequence[float], b: Sequence[float]) -> bool:
    """Whether one size is the other resized, to within rounding."""
    small, large = sorted((np.array(a), np.array(b)), key=np.max)
    return bool(np.abs(large * small.max() / large.max() - small).max() <= 1.5)
