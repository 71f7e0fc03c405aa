"""From single files to independent events: the gap rule, and a burst's vote on its species."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

HOUR = 3600
DAY = 24 * HOUR
_WITHIN_BURST = 10  # seconds; the frames of a burst are closer than this
_LONGEST_BURST = 30
_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)


def to_seconds(time: datetime) -> int:
    """A clock's reading as a count of seconds. Its time zone plays no part."""
    return ((time.replace(tzinfo=None) if time.tzinfo else time) - _EPOCH) // _SECOND


def from_seconds(seconds: int) -> datetime:
    """The reading that `to_seconds` counted."""
    return _EPOCH + timedelta(0, seconds)


def split_by_gap(times: Sequence[int], gap: float, from_start: bool = False) -> Iterator[slice]:
    """Cut ascending times into events, each of which begins `gap` or more after the last.

    This is camtrapR's rule. Equal times are one event, even at a gap of 0.

    Args:
        from_start: Measure from the last event's first time (camtrapR's
            `lastIndependentRecord`), and not from its last (`lastRecord`).

    Example:
        >>> [(event.start, event.stop) for event in split_by_gap([0, 20, 40, 70], 30)]
        [(0, 3), (3, 4)]
    """
    start = 0
    for index in range(1, len(times)):
        waited = times[index] - times[start if from_start else index - 1]
        if waited >= gap and waited > 0:
            yield slice(start, index)
            start = index
    if times:
        yield slice(start, len(times))


def bursts(times: Sequence[int]) -> Iterator[slice]:
    """Cut ascending times into runs of frames that show the same animals."""
    for run in split_by_gap(times, _WITHIN_BURST):
        if times[run.stop - 1] - times[run.start] < _LONGEST_BURST:
            yield run
        else:  # at a waterhole the camera never stops, but the species change
            for part in split_by_gap(times[run], _LONGEST_BURST, from_start=True):
                yield slice(run.start + part.start, run.start + part.stop)


def vote(frames: Sequence[Mapping[str, float]], tagged: Sequence[str] = ()) -> list[str]:
    """The species that a burst shows, the likeliest first.

    The one with the highest sum of scores wins. Another stays only if a frame shows the two
    together: otherwise it is the same animal under another name.

    Args:
        frames: For each frame, the best score of each species in it.
        tagged: The species that a person saw in the burst, which win whatever the scores.
    """
    scores: dict[str, float] = {}
    for frame in frames:
        for name, score in frame.items():
            scores[name] = scores.get(name, 0) + score

    def ranked(names: Iterable[str]) -> list[str]:
        return sorted(names, key=lambda name: (-scores.get(name, 0), name))

    winners = ranked(tagged) or ranked(scores)[:1]
    beside = {name for frame in frames if not frame.keys().isdisjoint(winners) for name in frame}
    return winners + ranked(beside.difference(winners))
