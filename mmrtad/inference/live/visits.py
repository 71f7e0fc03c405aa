"""From each frame's detections to visits: one for each class, for as long as it is in sight."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from mmrtad.structures.detections import Detections

_MISSES_TO_LEAVE = 2  # so that one bad frame after a pause ends no visit


class Sighting(NamedTuple):
    """One frame's detections, when it came, and its width and height."""

    detections: Detections
    clock: float
    time: datetime
    size: tuple[int, int]


@dataclass
class Visit:
    """The stay of one class in front of the camera.

    Attributes:
        began: The clock at its first sighting.
        best: The sighting with the highest score.
        count: The most animals that two frames in a row showed.
        arrival: The sighting that confirmed it; None until then.
    """

    name: str
    began: float
    best: Sighting
    last: Sighting
    count: int = 1
    arrival: Sighting | None = None
    lead: int = 0  # frames with it less frames without, until it is confirmed
    misses: int = 0  # frames without it since the last one with it


class Visits:
    """Debounces detections.

    A visit begins when a class has reached `threshold` in half of the frames for
    `arrive_after` seconds. Any detection that it is given then prolongs it, however weak.
    """

    def __init__(self, threshold: float, arrive_after: float, leave_after: float) -> None:
        self._threshold = threshold
        self._arrive_after, self._leave_after = arrive_after, leave_after
        self._visits: dict[int, Visit] = {}

    @property
    def present(self) -> list[int]:
        """The classes that are visiting, or may be about to."""
        return list(self._visits)

    def update(self, sighting: Sighting) -> tuple[list[Visit], list[Visit]]:
        """The visits that this frame confirms, and those that it ends."""
        found, arrived, left = sighting.detections, [], []
        confident = found[found.scores >= self._threshold]
        for label in sorted({*self._visits, *confident.labels.tolist()}):
            own = sighting._replace(detections=confident[confident.labels == label])
            visit = self._visits.setdefault(label, Visit(found.names[label], own.clock, own, own))
            if len(own.detections):
                self._note(visit, own)
            if visit.arrival is None:
                visit.lead += 1 if len(own.detections) else -1
                if visit.lead < 0:
                    del self._visits[label]
                elif len(own.detections) and own.clock - visit.began >= self._arrive_after:
                    visit.arrival, visit.count = own, max(visit.count, len(own.detections))
                    arrived.append(visit)
            if label in found.labels:
                visit.last, visit.misses = own, 0
                continue
            visit.misses += 1
            is_over = own.clock - visit.last.clock >= self._leave_after
            if visit.arrival and is_over and visit.misses >= _MISSES_TO_LEAVE:
                left.append(self._visits.pop(label))
        return arrived, left

    @staticmethod
    def _note(visit: Visit, own: Sighting) -> None:
        if own.detections.scores[0] > visit.best.detections.scores[0]:
            visit.best = own
        if visit.last is not own and not visit.misses:
            visit.count = max(visit.count, min(len(own.detections), len(visit.last.detections)))

    def end_all(self) -> list[Visit]:
        """End the visits, since nothing more can be seen of them."""
        visits, self._visits = self._visits.values(), {}
        return [visit for visit in visits if visit.arrival]
