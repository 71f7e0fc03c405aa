"""Deciding each image's station and burst, from what is stated and from how it looks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

import numpy as np

from mmrtad.survey.appearance import grey_thumbnail, likeness_to_previous
from mmrtad.survey.stations import is_numbered, station_of
from mmrtad.utils.images import Header, inspect_image

BURST_GAP = 60  # seconds between two frames
_SAME_VIEW = 0.35  # likeness of neighbours from one camera, though the light has changed
_SAME_BURST = 0.45  # likeness of consecutive images that have no time
_NEIGHBOURS = 3  # an animal may fill a frame or two
_STATION_EVIDENCE = 0.25  # of a folder's images
_MAX_AT_ONCE = 30  # more images with one time were stamped by a program, not by a camera
_NUMBER = re.compile(r"\d+")


@dataclass(slots=True)
class Capture:
    """Where and when an image was taken. `survey` fills in what is None, where it can."""

    path: str
    root: str  # the card or the labelled set; only folders below it can be stations
    station: str | None = None
    burst: str | None = None  # unique within a station; None for a lone image
    frame: int | None = None  # its place in the burst
    time: str | None = None  # by the camera's clock, as "YYYY-MM-DD HH:MM:SS"
    camera: str | None = None
    is_fixed: bool = False  # an image taken just before or after it shows the same view


def look_at(path: str) -> tuple[Header, bytes] | str:
    """Decode an image once, and return its header and grey thumbnail, or why it is unreadable."""
    header = inspect_image(path, decode=True)
    if isinstance(header, str):
        return header
    assert header.thumbnail is not None
    return header._replace(thumbnail=None), grey_thumbnail(header.thumbnail)


def survey(captures: Sequence[Capture], looks: np.ndarray, species: Collection[str] = ()) -> None:
    """Fill in, in place, the station, burst and frame that captures lack, and `is_fixed`.

    Args:
        looks: Their appearances.
        species: Names that a folder may have without being a station.
    """
    folders = [os.path.dirname(capture.path) for capture in captures]
    named = {
        folder: station_of(capture.path, capture.root, species)
        for folder, capture in dict(zip(folders, captures, strict=True)).items()
    }
    by_place = defaultdict(list)
    for i, (capture, folder) in enumerate(zip(captures, folders, strict=True)):
        by_place[capture.station or named[folder] or capture.camera].append(i)
    for place, indices in by_place.items():
        indices.sort(key=lambda i: (captures[i].burst or "", *capture_order(captures[i])))
        _survey_place(place, [captures[i] for i in indices], looks[indices])


def capture_order(capture: Capture) -> tuple[str, int, str]:
    """A sort key: by time, else by frame, else by name, with `9.jpg` before `10.jpg`."""
    return capture.time or "", capture.frame or 0, natural_key(capture.path)


def natural_key(name: str) -> str:
    """A sort key that orders the numbers in a name by their value."""
    return _NUMBER.sub(lambda number: number[0].zfill(12), name)


def _survey_place(place: str | None, captures: list[Capture], looks: np.ndarray) -> None:
    """Survey the ordered images of what may be one station."""
    alike = likeness_to_previous(looks, _NEIGHBOURS)
    is_fixed = np.zeros(len(captures), bool)
    for step, same_view in enumerate((alike >= _SAME_VIEW).T, 1):
        is_fixed |= same_view | np.roll(same_view, -step)
    continues = _continues_burst(captures, alike[:, 0] >= _SAME_BURST)
    in_series = is_fixed | continues | np.roll(continues, -1)
    # A folder of unrelated photographs is no station.
    is_station = place and (is_numbered(place) or in_series.mean() >= _STATION_EVIDENCE)
    for capture, fixed in zip(captures, is_fixed.tolist(), strict=True):
        capture.is_fixed = fixed
        if is_station:
            capture.station = place
    starts = [*np.flatnonzero(~continues).tolist(), len(captures)]
    for start, end in pairwise(starts):
        first = captures[start]
        if end - start > 1:
            name = first.burst or os.path.relpath(first.path, first.root).replace(os.sep, "/")
            for frame, capture in enumerate(captures[start:end]):
                capture.burst = name
                if capture.frame is None:
                    capture.frame = frame


def _continues_burst(captures: list[Capture], same_scene: np.ndarray) -> np.ndarray:
    """Whether each image is in the burst of the one before: by label, else time, else scene."""
    continues = same_scene.copy()
    counts = Counter(capture.time for capture in captures)
    times = {t: datetime.fromisoformat(t) for t, n in counts.items() if t and n <= _MAX_AT_ONCE}
    for i in range(1, len(captures)):
        before, this = captures[i - 1], captures[i]
        if before.burst or this.burst:
            continues[i] = before.burst == this.burst
        elif before.time in times and this.time in times:
            continues[i] = (times[this.time] - times[before.time]).total_seconds() <= BURST_GAP
    return continues
