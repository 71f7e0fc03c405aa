import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmrtad.survey.clocks import factory_dates, steps_back
from mmrtad.survey.events import DAY, bursts, split_by_gap, vote
from mmrtad.survey.repeats import find_repeats


def independent(times, gap, from_start):
    """camtrapR's rule, record by record."""
    kept = []
    for time in sorted(set(times)):
        earlier = kept if from_start else [other for other in times if other < time]
        if all(time - other >= gap for other in earlier):
            kept.append(time)
    return kept


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 60)).map(sorted), st.integers(0, 12), st.booleans())
def test_the_gap_rule_agrees_with_a_plain_one(times, gap, from_start):
    events = [times[run] for run in split_by_gap(times, gap, from_start)]
    assert [event[0] for event in events] == independent(times, gap, from_start)
    assert [time for event in events for time in event] == times


def test_a_camera_that_never_stops_makes_many_bursts():
    times = [0, 1, 2, *range(100, 170, 5)]
    assert [times[run][0] for run in bursts(times)] == [0, 100, 130, 160]


@pytest.mark.parametrize(
    ("frames", "tagged", "shown"),
    [
        ([{"deer": 0.6}, {"fox": 0.9}, {"deer": 0.6}], [], ["deer"]),
        ([{"deer": 0.6}, {"fox": 0.9}], [], ["fox"]),
        ([{"deer": 0.9}, {"deer": 0.9, "fox": 0.6}, {"elk": 0.9}], [], ["deer", "fox"]),
        ([{"deer": 0.9}, {"deer": 0.9}], ["fox"], ["fox"]),
        ([{}], [], []),
    ],
)
def test_a_bursts_vote(frames, tagged, shown):
    assert vote(frames, tagged) == shown


def random_boxes(rng, count):
    corners = rng.uniform(0, 0.7, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.05, 0.3, (count, 2))])


@pytest.mark.parametrize("seed", range(20))
def test_a_wobbling_rock_is_found_among_many_animals(seed):
    rng = np.random.default_rng(seed)
    rock = random_boxes(rng, 1)
    rocks = rock + rng.normal(0, 0.015, (30, 4)) * np.tile(rock[:, 2:] - rock[:, :2], 2)
    boxes = np.vstack([rocks, random_boxes(rng, 5000)]).astype(np.float32)
    (rows,) = find_repeats(boxes, np.arange(len(boxes)))
    assert set(range(30)) <= set(rows) and len(rows) <= 33


def test_an_animal_that_rests_through_a_few_long_bursts_is_no_rock():
    assert not find_repeats(np.tile([0.1, 0.1, 0.3, 0.3], (100, 1)), np.arange(100) // 10)


@pytest.mark.parametrize(
    ("names", "days", "marked"),
    [
        (["IMG_1.JPG", "IMG_2.JPG", "IMG_3.JPG", "IMG_4.JPG"], [50, 3, 4, 51], [1, 2]),
        (["ST01_9.MP4", "ST01_10.MP4"], [50, 3], [1]),
        (["DCIM/100RECNX/7.JPG", "DCIM/101RECNX/1.JPG"], [50, 3], [1]),
        (["deer/1.JPG", "fox/2.JPG"], [50, 3], []),
        (["IMG_0001.JPG", "IMG_9999.JPG"], [50, 3], []),  # the counter began again
        (["a1.jpg", "b2.jpg"], [50, 3], []),
        (["1.jpg", "2.jpg"], [50, 50 - 1 / 24], []),  # the end of summer time
    ],
)
def test_a_clock_that_steps_back(names, days, marked):
    assert list(steps_back(names, [day * DAY for day in days])) == marked


def test_a_factorys_date_but_not_a_survey_over_new_year():
    new_year = 18262 * DAY  # 2020
    times = [new_year + 60, new_year + DAY, new_year + 900 * DAY]
    assert list(factory_dates(times, times[-1])) == [slice(0, 2)]
    assert not list(factory_dates(times[:2], times[1]))
    assert not list(factory_dates([time + 90 * DAY for time in times], times[-1]))
