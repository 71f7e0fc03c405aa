"""Independent events, from the sightings at a station."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from mmrtad.reports.records.places import dated
from mmrtad.reports.records.results import Boxes, File, Sighting
from mmrtad.reports.records.verdicts import most_in_a_frame
from mmrtad.survey.events import from_seconds, split_by_gap
from mmrtad.utils.images import is_image


@dataclass(slots=True, eq=False)
class Event:
    """One independent record: a species at a station, for as long as it kept coming."""

    species: str
    files: Sequence[File]  # by time
    since_last: int  # seconds from the event before, as the gap is measured; 0 for the first
    count: int  # the most individuals in one frame
    best: File
    best_row: int | None  # the best box in that file
    confidence: float | None  # that box's score, unless a person identified the species
    by_person: bool
    repeat: int  # the repeated box's number, if nothing else was seen; else 0

    @property
    def station(self) -> str:
        """Where it took place."""
        return self.best.station

    @property
    def start(self) -> datetime:
        """The first file's time, by the camera's clock."""
        return from_seconds(self.files[0].time or 0)

    @property
    def end(self) -> datetime:
        """The last file's time."""
        return from_seconds(self.files[-1].time or 0)


def events_at(
    files: Sequence[File], boxes: Boxes, gap: float, from_start: bool, dropped: Collection[str]
) -> Iterator[Event]:
    """The events in a station's ordered files, by species and then by time. `gap` is seconds."""
    seen: dict[str, list[tuple[int, File, Sighting]]] = defaultdict(list)
    for file, time in zip(*dated(files), strict=True):
        for sighting in file.sightings:
            seen[sighting.species].append((time, file, sighting))
    for species in sorted(seen.keys() - dropped):
        times, own, sightings = zip(*seen[species], strict=True)
        last = times[0]
        for run in split_by_gap(times, gap, from_start):
            yield _event(boxes, own[run], sightings[run], times[run.start] - last)
            last = times[run.start if from_start else run.stop - 1]


def _event(
    boxes: Boxes, files: Sequence[File], sightings: Sequence[Sighting], since_last: int
) -> Event:
    repeats = boxes.repeats
    moving = [[row for row in seen.rows if not repeats[row]] for seen in sightings]
    # At a den the repeated box is the animal; beside another animal it is more likely a rock.
    stays = not any(moving)
    merits, count, stated = [], 1, 0
    for index, (file, seen) in enumerate(zip(files, sightings, strict=True)):
        rows = seen.rows if stays else moving[index]
        if seen.stated_count:
            stated = max(stated, seen.stated_count)
        elif len(rows) > count:
            count = max(count, most_in_a_frame(boxes, rows))
        score, row = (boxes.scores[rows[0]], rows[0]) if rows else (-1, None)
        merits.append((file.by_person, is_image(file.name), score, -index, row))
    by_person, _, score, index, row = max(merits)
    confidence = None if by_person or row is None else score
    repeat = repeats[row] if row is not None and not by_person else 0
    species, best = sightings[0].species, files[-index]
    return Event(
        species, files, since_last, stated or count, best, row, confidence, by_person, repeat
    )
