"""What a field user decides by: animal images lost, against empty images dropped."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mmrtad.structures.outcomes import CAUTIOUS_EMPTY_THRESHOLD, MAX_LOST
from mmrtad.utils.formatting import text_table

MIN_SCORE = 0.001
"""Validation and `eval` keep no detection below this."""

_OUTCOMES = ("animal", "unsure", "empty")
_KEPT_FOR_COMPARISON = 0.95
_PRINTED_STATIONS = 30


def choose_empty_threshold(animal_scores: np.ndarray) -> float:
    """The score below which at most 2% of such animal images fall, from each one's best score.

    Of n scores and a new one, the new one is below the kth lowest with a chance of k / (n + 1).
    """
    scores = np.sort(animal_scores)
    rank = math.floor(MAX_LOST * (len(scores) + 1))
    if rank == 0:
        threshold = min(CAUTIOUS_EMPTY_THRESHOLD, scores.min(initial=1) / 2)
    else:  # between two scores, so that a back end's rounding moves neither across
        threshold = (scores[rank - 1] + (scores[rank - 2] if rank > 1 else 0)) / 2
    return float(threshold) if threshold >= MIN_SCORE else 0.0


def dropped_at_95(animal_scores: np.ndarray, empty_scores: np.ndarray) -> float:
    """The percentage of empty images under the score that keeps 95% of the animal images."""
    kept = math.ceil(_KEPT_FOR_COMPARISON * len(animal_scores))
    return 100 * float((empty_scores < np.sort(animal_scores)[-kept]).mean())


@dataclass
class Counts:
    """How many images with an animal, and how many without, had each outcome."""

    animal_images: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_OUTCOMES, 0))
    empty_images: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_OUTCOMES, 0))

    @property
    def lost(self) -> str:
        """The animal images that were called empty, as text."""
        return _called_empty(self.animal_images)

    @property
    def dropped(self) -> str:
        """The empty images that were called empty, as text."""
        return _called_empty(self.empty_images)


def _called_empty(counts: dict[str, int]) -> str:
    total = sum(counts.values())
    return f"{counts['empty']} of {total} ({counts['empty'] / total:.1%})" if total else "none"


@dataclass
class Outcomes:
    """The counts over all images, and for each station."""

    total: Counts
    stations: dict[str, Counts]


def count_outcomes(
    outcomes: Sequence[str], has_animal: Sequence[bool], stations: Sequence[str | None]
) -> Outcomes:
    """Count each image's outcome against what its labels say."""
    total, by_station = Counts(), defaultdict[str, Counts](Counts)
    for outcome, is_animal, station in zip(outcomes, has_animal, stations, strict=True):
        for counts in [total] if station is None else [total, by_station[station]]:
            (counts.animal_images if is_animal else counts.empty_images)[outcome] += 1
    return Outcomes(total, dict(sorted(by_station.items())))


def describe(outcomes: Outcomes) -> str:
    """The text that `fit` and `eval` print for `Evaluation.outcomes`."""
    total, stations = outcomes.total, outcomes.stations
    rows: list[list] = [["called:", *_OUTCOMES]]
    rows.append(["animal pictures", *total.animal_images.values()])
    rows.append(["empty pictures", *total.empty_images.values()])
    parts = [
        f"Animal pictures lost as empty: {total.lost}\nEmpty pictures dropped: {total.dropped}",
        text_table(rows),
    ]
    if len(stations) > 1:
        worst = sorted(stations, key=lambda name: -stations[name].animal_images["empty"])
        rows = [[name, stations[name].lost, stations[name].dropped] for name in worst]
        if len(rows) > _PRINTED_STATIONS:
            rows[_PRINTED_STATIONS:] = [[f"and {len(rows) - _PRINTED_STATIONS} more", "", ""]]
        parts.append(text_table([["station", "lost", "dropped"], *rows]))
    return "\n\n".join(parts)
