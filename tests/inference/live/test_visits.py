"""Debouncing, on made-up detections at ten frames a second."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrtad.inference.live.visits import Sighting, Visits
from mmrtad.structures.detections import Detections

# A letter is one frame's (label, score) pairs. The threshold is 0.5.
FRAMES = {
    ".": [],
    "f": [(0, 0.4)],
    "F": [(0, 0.6)],
    "!": [(0, 0.9)],
    "2": [(0, 0.7), (0, 0.6)],
    "D": [(1, 0.6)],
    "B": [(0, 0.7), (1, 0.6)],
}


def play(frames, arrive_after=0.15, leave_after=0.35):
    """Each change as (frame, what, visit), and the visits that remain."""
    visits, changes = Visits(0.5, arrive_after, leave_after), []
    for number, letter in enumerate(frames):
        labels, scores = np.array(FRAMES[letter]).reshape(-1, 2).T
        found = Detections.of_image(np.zeros((len(scores), 4)), scores, labels.astype(int))
        sighting = Sighting(replace(found, names=("fox", "deer")), number / 10, number, (9, 9))
        for what, own in zip("+-", visits.update(sighting), strict=True):
            changes += [(number, what, visit) for visit in own]
    return changes, visits.end_all()


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ("F.......", ""),
        ("FF......", ""),
        ("F..F..F..F", ""),
        ("ffffffff", ""),
        ("FFF.....", "2+fox 6-fox"),
        ("F.F.....", "2+fox 6-fox"),
        ("FFF...F...F.....", "2+fox 14-fox"),
        ("FFFffffff.....", "2+fox 12-fox"),
        ("FFF....FFF", "2+fox 6-fox 9+fox"),
        ("FFFDFFF....", "2+fox 10-fox"),
        ("FFFBBBDDDD....", "2+fox 5+deer 9-fox 13-deer"),
    ],
)
def test_arrivals_and_departures(frames, expected):
    changes, _ = play(frames)
    assert " ".join(f"{at}{what}{visit.name}" for at, what, visit in changes) == expected


def test_a_visit_keeps_its_best_frame_and_a_count_that_two_frames_agree_on():
    (visit,) = play("FFF2F!F.2.")[1]
    assert (visit.count, visit.best.time, visit.last.time) == (1, 5, 8)
    assert play("FFF22F")[1][0].count == 2


def test_one_missed_frame_ends_no_visit():
    assert [what for _, what, _ in play("F.F.F", 0, 0)[0]] == ["+"]


@given(st.text("".join(FRAMES), max_size=60))
def test_each_arrival_has_one_departure(frames):
    changes, remaining = play(frames)
    changes += [(None, "-", visit) for visit in remaining]
    for name in ("fox", "deer"):
        signs = "".join(what for _, what, visit in changes if visit.name == name)
        assert signs == "+-" * (len(signs) // 2)
