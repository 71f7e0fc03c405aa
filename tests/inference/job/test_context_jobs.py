"""`detect` and `Detector` with a model that takes context."""

import csv
from collections import Counter

import numpy as np
import pytest
from camera_frames import SIDE, scene, with_animal
from helpers import python, two_ranks
from hypothesis import given
from hypothesis import strategies as st
from media_files import detect, entries, write_video
from PIL import Image

import mmrtad
from mmrtad.inference.job.journal import Journal
from mmrtad.inference.job.neighbourhoods import stretches
from mmrtad.inference.predictor import Predictor
from mmrtad.survey.neighbours import WINDOW

COUNT = 3 * WINDOW


@pytest.fixture
def model(fitted_with_context):
    return fitted_with_context / "model.onnx"


def frames(seed, count):
    places = np.random.default_rng(seed).integers(0, 60, (count, 2)).tolist()
    return [with_animal(scene(seed), x, y, 100 + i) for i, (x, y) in enumerate(places)], places


@pytest.fixture
def card(tmp_path):
    (folder := tmp_path / "card").mkdir()
    for index, pixels in enumerate(frames(50, COUNT)[0]):
        Image.fromarray(pixels).save(folder / f"{index}.jpg")
    return folder


@pytest.fixture
def decoded(monkeypatch):
    names, read = [], Predictor.read
    monkeypatch.setattr(Predictor, "read", lambda *a: names.append(a[1]) or read(*a))
    return names


@given(st.sets(st.integers(0, 99), max_size=6))
def test_stretches_hold_just_the_wanted_files_windows(wanted):
    parts = list(stretches(range(100), wanted))
    near = [i for i in range(100) if any(abs(i - own) <= WINDOW for own in wanted)]
    assert [i for part in parts for i in part] == near


def test_cameras_in_one_folder_do_not_mix_and_each_file_is_decoded_once(model, tmp_path, decoded):
    for camera in range(3):
        (tmp_path / f"apart/{camera}").mkdir(parents=True)
        (tmp_path / "mixed").mkdir(exist_ok=True)
        for index, pixels in enumerate(frames(60 + camera, 4)[0]):
            for folder in (f"apart/{camera}", "mixed"):
                Image.fromarray(pixels).save(tmp_path / folder / f"{index}_{camera}.jpg")
    apart, mixed = (detect(model, tmp_path / n, tmp_path / f"{n}.json") for n in ("apart", "mixed"))
    assert mixed == {name[2:]: entry for name, entry in apart.items()}
    assert set(Counter(decoded).values()) == {1}


def test_an_unreadable_neighbour_fails_alone(model, card, tmp_path):
    for path in card.glob("[1-3]?.jpg"):
        path.unlink()
    before = detect(model, card, tmp_path / "before.json")
    (card / "4b.jpg").write_bytes(b"\xff\xd8 no picture")
    after = detect(model, card, tmp_path / "after.json")
    assert "failure" in after.pop("4b.jpg")
    assert all(after[name]["detections"][0]["conf"] > 0.2 for name in before)


@pytest.mark.parametrize("change", ["added", "changed", "removed"])
def test_frames_that_used_a_neighbour_are_looked_at_again(model, card, tmp_path, change):
    out = tmp_path / "r.json"
    before = detect(model, card, out)
    if change == "removed":
        (card / "1.jpg").unlink()
    else:
        Image.fromarray(scene(50)).save(card / ("1b.jpg" if change == "added" else "1.jpg"))
    result = mmrtad.detect(model, card, out=out)
    assert COUNT - WINDOW - 3 <= result.resumed < COUNT - WINDOW
    assert entries(out) == detect(model, card, tmp_path / "fresh.json")
    assert entries(out)["2.jpg"] != before["2.jpg"]


def test_a_broken_job_and_two_ranks_give_one_runs_bytes(model, card, tmp_path, monkeypatch):
    detect(model, card, tmp_path / "one.json")
    python(*two_ranks(), "-m", "mmrtad", "detect", model, card, "--out", tmp_path / "two.json")
    added, add = [], Journal.add

    def interrupt(*arguments):
        if len(added) == 20:
            raise KeyboardInterrupt
        added.append(add(*arguments))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "add", interrupt)
        mmrtad.detect(model, card, out=tmp_path / "broken.json")
    assert mmrtad.detect(model, card, out=tmp_path / "broken.json").resumed == 20
    assert len({(tmp_path / f"{n}.json").read_bytes() for n in ("one", "two", "broken")}) == 1


def test_a_lone_picture_is_never_empty(model, tmp_path):
    (tmp_path / "card").mkdir()
    Image.new("RGB", (128, 96), "grey").save(tmp_path / "card/lone.jpg")
    (entry,) = detect(
        model, tmp_path / "card", tmp_path / "r.json", f"--csv={tmp_path}/r.csv"
    ).values()
    (row,) = csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines())
    detector = mmrtad.Detector(model)
    assert row["status"] == detector(tmp_path / "card/lone.jpg").outcome == "unsure"
    assert entry["detections"][0]["conf"] >= detector._predictor.metadata.empty_threshold


def test_detect_and_eval_count_alike(model, cameras, tmp_path):
    counts = mmrtad.detect(model, cameras / "val", out=tmp_path / "r.json")
    scores = mmrtad.evaluate(model, data=cameras)
    called = Counter(scores.outcomes.total.animal_images)
    called.update(scores.outcomes.total.empty_images)
    assert called == {
        "animal": counts.files["animal"],
        "unsure": counts.unsure,
        "empty": counts.empty,
    }
    assert scores.figures["detections"] == counts.animals["animal"] > 0


def test_a_burst_and_a_video_are_their_own_context(model, tmp_path):
    burst, places = frames(70, 5)
    corners = [result.boxes[0, :2] for result in mmrtad.Detector(model)(burst)]
    np.testing.assert_allclose(corners, places, atol=SIDE / 3)
    write_video(tmp_path / "clip.mp4", burst)
    (entry,) = detect(model, tmp_path / "clip.mp4", tmp_path / "r.json", "--frame-step=1").values()
    best = {d["frame_number"]: d["bbox"][:2] for d in reversed(entry["detections"])}
    seen = np.multiply([best[number] for number in range(5)], (128, 96))
    np.testing.assert_allclose(seen, places, atol=SIDE / 3)
