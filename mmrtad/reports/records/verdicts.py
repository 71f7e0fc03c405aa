"""What each file of a station shows: by a person's tags, or else by its boxes and its burst."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mmrtad.labels.species_tags import EMPTY, UNKNOWN, Tags
from mmrtad.reports.records.places import dated
from mmrtad.reports.records.results import Boxes, File, Results, Sighting
from mmrtad.structures.categories import CATEGORIES, category, may_show_a_person
from mmrtad.survey.captures import BURST_GAP
from mmrtad.survey.events import bursts, vote
from mmrtad.survey.repeats import find_repeats

_POSSIBLE_PERSON = 0.1  # a score
_NO_SPECIES = (*CATEGORIES, EMPTY, UNKNOWN)


@dataclass
class Repeat:
    """A box that stays in one place at one station."""

    number: int
    station: str
    files: list[File]  # the one with the best score first
    rows: list[int]  # the box in each


def mark_repeats(results: Results, files: Sequence[File], numbered: int) -> list[Repeat]:
    """Find a station's repeated boxes, and number them from `numbered + 1` on."""
    boxes, floor = results.boxes, results.thresholds.doubtful
    starts = np.array([file.first for file in files])
    counts = np.array([file.end for file in files]) - starts
    owners = np.repeat(np.arange(len(files)), counts)
    rows = np.arange(len(owners)) + (starts - np.cumsum(counts) + counts)[owners]
    scores, corners = np.frombuffer(boxes.scores)[rows], boxes.corners(rows)
    kept = np.flatnonzero((scores >= floor) & (corners[:, 2:] > corners[:, :2]).all(axis=1))
    times = dated(files)[1]
    is_trigger = np.ones(len(files), bool)  # without a time, each file must count as one
    is_trigger[1 : len(times)] = np.diff(times) >= BURST_GAP
    repeats = []
    groups = find_repeats(corners[kept], np.cumsum(is_trigger)[owners[kept]])
    for number, group in enumerate(groups, numbered + 1):
        members = kept[group][np.argsort(-scores[kept[group]], kind="stable")]
        np.frombuffer(boxes.repeats, np.int32)[rows[members]] = number
        own = [files[owner] for owner in owners[members].tolist()]
        repeats.append(Repeat(number, files[0].station, own, rows[members].tolist()))
    return repeats


def judge(results: Results, files: Sequence[File], tags: Mapping[File, Tags]) -> None:
    """Give each of a station's ordered files its status and sightings."""
    timed, times = dated(files)
    for burst in bursts(times):
        _judge_burst(results, timed[burst], tags)
    for file in files[len(times) :]:
        _judge_burst(results, [file], tags)
    # Whoever is in one frame may be in the next, unseen by the model.
    people = [time for file, time in zip(timed, times, strict=True) if file.is_private]
    for file, time in zip(timed, times, strict=True) if people else ():
        index = bisect_left(people, time - BURST_GAP)
        file.is_private = index < len(people) and people[index] <= time + BURST_GAP


def _judge_burst(results: Results, burst: Sequence[File], tags: Mapping[File, Tags]) -> None:
    boxes, (confident, doubtful, *_) = results.boxes, results.thresholds
    by_model = []
    tagged: set[str] = set()
    for file in burst:
        rows, scores = range(file.first, file.end), boxes.scores
        if rows:
            least = min(doubtful, _POSSIBLE_PERSON)
            file.is_private = any(
                scores[r] >= least and _is_private(boxes.species[r]) for r in rows
            )
        if file in tags and tags[file].species:
            _take_tags(results, file, tags[file])
            if file.by_person:
                tagged.update(seen.species for seen in file.sightings)
        elif file.failure is not None:
            file.status = "failed"
        elif rows and scores[file.first] >= doubtful:
            by_model.append((file, [row for row in rows if scores[row] >= confident]))
    named = sorted(tagged.difference(_NO_SPECIES))
    if by_model and len(burst) > 1:
        _let_vote(boxes, [rows for _, rows in by_model], named)
    for file, sure in by_model:
        by_species: dict[str, list[int]] = {}
        for row in sure:
            by_species.setdefault(boxes.species[row], []).append(row)
        is_unsure = by_species.pop(UNKNOWN, None) or not by_species
        file.status = "unsure" if is_unsure else "seen"
        file.sightings = tuple(Sighting(name, tuple(own)) for name, own in by_species.items())


def _is_private(species: str) -> bool:
    return species == "vehicle" or may_show_a_person(species)


def _let_vote(boxes: Boxes, frames: Sequence[Sequence[int]], tagged: Sequence[str]) -> None:
    """Rename the animals of a burst's frames after the species that the burst shows."""
    species = boxes.species
    if len({species[row] for rows in frames for row in rows}.union(tagged)) < 2:
        return
    # A rock has no say, and gets no animal's name.
    frames = [
        [r for r in rows if not (boxes.repeats[r] or category(species[r]) or species[r] == UNKNOWN)]
        for rows in frames
    ]
    ballots = []
    for rows in frames:
        ballot: dict[str, float] = {}
        for row in rows:
            if species[row] != "animal":
                ballot[species[row]] = max(ballot.get(species[row], 0), boxes.certainties[row])
        ballots.append(ballot)
    if shown := vote(ballots, tagged):
        for rows in frames:
            for row in rows:
                if species[row] not in shown:
                    species[row] = shown[0]


def _take_tags(results: Results, file: File, tags: Tags) -> None:
    boxes, spelt = results.boxes, results.names.spelt
    names = [name for name in dict.fromkeys(map(spelt, tags.species)) if name != EMPTY]
    counts = {spelt(name): count for name, count in (tags.counts or {}).items()}
    file.is_private |= any(map(_is_private, names))
    file.status = "unsure" if UNKNOWN in names else "seen" if names else "empty"
    sightings = []
    for name in names:
        if name != UNKNOWN:
            kind = category(name)
            rows = [r for r in range(file.first, file.end) if boxes.kinds[r] == CATEGORIES[kind]]
            if sum(category(other) == kind for other in names) > 1:
                rows = [row for row in rows if boxes.species[row] == name]
            sure = [row for row in rows if boxes.scores[row] >= results.thresholds.confident]
            sightings.append(Sighting(name, sure or rows[:1], counts.get(name) or None))
    file.sightings = sightings


def most_in_a_frame(boxes: Boxes, rows: Iterable[int]) -> int:
    """How many of one file's boxes its fullest frame has."""
    frames = [boxes.frames[row] for row in rows]
    return max(Counter(frames).values()) if any(frames) else len(frames)
