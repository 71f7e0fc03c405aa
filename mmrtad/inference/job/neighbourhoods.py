"""Which files a result depends on, when the model takes context."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain

from mmrtad.inference.job.inputs import Inputs
from mmrtad.inference.job.journal import Journal, State
from mmrtad.inference.job.stamps import checksum_of, stamp
from mmrtad.inference.video.workers import is_video
from mmrtad.survey.neighbours import WINDOW, series_of, windows


def file_series(names: Sequence[str]) -> Iterator[list[str]]:
    """Each folder's images, and then each video alone: its frames are their own neighbours."""
    images = series_of(name for name in names if not is_video(name))
    return chain(images, ([name] for name in names if is_video(name)))


def stretches(series: Sequence[str], wanted: set[str]) -> Iterator[Sequence[str]]:
    """The parts of a series that must be read to give the `wanted` files their neighbours."""
    start = end = 0
    for position in (position for position, name in enumerate(series) if name in wanted):
        if position - WINDOW > end:
            if end:
                yield series[start:end]
            start = position - WINDOW
        end = position + WINDOW + 1
    if end:
        yield series[start:end]


def neighbourhood(checksums: Iterable[str]) -> int:
    """A digest of the nearby files' contents, in their order."""
    return zlib.crc32(" ".join(checksums).encode())


def follow_neighbours(journal: Journal, inputs: Inputs) -> None:
    """Have those files looked at again whose neighbours were added, changed or removed since."""

    def checksum(name: str) -> str:
        try:
            return checksum_of(journal.entry(name)[0] or stamp(inputs.path(name)))
        except (OSError, ValueError):
            return ""

    if not len(journal):
        return
    stale = []
    for series in file_series(inputs.names):
        known = cache(checksum)
        for name, nearby in windows(series):
            is_done = journal.entry(name)[1] is State.DONE
            if is_done and journal.record(name).neighbourhood != neighbourhood(map(known, nearby)):
                stale.append(name)
    journal.outdate(stale)
