from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrtad.evaluation.evaluation import Evaluation
from mmrtad.evaluation.outcomes import choose_empty_threshold, describe, dropped_at_95
from mmrtad.labels.record import LabelledImage
from mmrtad.structures.detections import Detections
from mmrtad.structures.metadata import ModelMetadata


@given(st.integers(0, 999), st.integers(1, 600))
def test_the_empty_threshold_loses_at_most_two_percent(seed, count):
    scores = np.random.default_rng(seed).random(count).round(2)
    assert (scores < choose_empty_threshold(scores)).mean() <= 0.02


def test_on_new_images_of_the_same_kind_it_loses_about_that_much():
    random = np.random.default_rng(0)
    lost = [choose_empty_threshold(random.random(200)) for _ in range(500)]  # uniform scores
    assert 0.015 < np.mean(lost) <= 0.02


def test_with_few_images_it_is_cautious_and_says_so():
    assert choose_empty_threshold(np.full(48, 0.9)) == 0.01
    assert choose_empty_threshold(np.full(49, 0.9)) == 0.45
    said = ModelMetadata(("gnu",), 64, 0.5, 0.65, 0.01, 48, False).caveats
    assert "gnu" in said[0] and "48 animal pictures" in said[1] and "empty frames" in said[2]
    assert len(ModelMetadata(("gnu",), 64, 0.5, 0.65, 0.1, 49, True).caveats) == 1


def test_dropped_at_95_by_hand():
    assert dropped_at_95(np.arange(1, 21), np.array([0, 1.5, 2, 9])) == 50


def test_counts_for_each_station_and_images_without_context():
    box, rows = np.array([[0.0, 0, 9, 9]]), []
    for station, animals, score in [("n", 1, 0.9), ("n", 1, 0.05), ("s", 0, 0.2), ("s", 0, 0.05)]:
        own = box[:animals], np.zeros(animals, int), np.zeros(animals, bool), np.ones(animals)
        image = LabelledImage("", 9, 9, *own, location=station)
        rows.append((image, Detections.of_image(box, np.array([score]), np.array([0]))))
    images, each = zip(*rows, strict=True)
    metadata = ModelMetadata(("a",), 64, 0.5, 0.65, empty_threshold=0.1)
    outcomes = Evaluation(images, Detections.join(each), "a", metadata).outcomes
    assert outcomes.stations["n"].animal_images == {"animal": 1, "unsure": 0, "empty": 1}
    assert outcomes.stations["s"].empty_images == {"animal": 0, "unsure": 1, "empty": 1}
    assert describe(outcomes).startswith("Animal pictures lost as empty: 1 of 2 (50.0%)")
    alone = Detections.join([replace(own, without_context=[0]) for own in each])
    assert Evaluation(images, alone, "a", metadata).outcomes.total.lost == "0 of 2 (0.0%)"


@pytest.mark.parametrize("threshold", [0.05, 0.5])
def test_a_lower_threshold_takes_the_empty_one_with_it(threshold):
    metadata = replace(ModelMetadata(("a",), 64, 0.3, 0.65, 0.1), threshold=threshold)
    assert metadata.empty_threshold == min(0.1, threshold)
