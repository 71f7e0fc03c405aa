"""What a file is called, in each of the outputs."""

import json

import numpy as np
import pytest
from media_files import detect, entries, paint, table, write_video
from PIL import Image

import mmrtad
from mmrtad.inference.job.records import Animal, Record
from mmrtad.utils.capture import exif_with_time
from mmrtad.utils.images import inspect_image


def test_three_outcomes(model, tmp_path, capsys):
    card = paint(tmp_path / "card", a=(200, 60, 0), b=(60, 100, 0), c=(40, 9, 0), d=(0, 0, 255))
    flags = [f"--csv={tmp_path}/r.csv", f"--annotated={tmp_path}/seen", f"--crops={tmp_path}/cut"]
    results = detect(model.path, card, tmp_path / "r.json", *flags)
    assert [(r["status"], r["species"], r["x"]) for r in table(tmp_path / "r.csv")] == [
        ("animal", "deer", "0"),
        ("unsure", "fox", "20"),
        ("empty", "", ""),
        ("person", "Person", "40"),
    ]
    scores = [[d["conf"] for d in entry["detections"]] for entry in results.values()]
    assert scores == [[0.7843, 0.2353], [0.3922, 0.2353], [0.1569], [1]]
    assert sorted(path.stem for path in tmp_path.glob("seen/*.bmp")) == ["a", "b", "d"]
    assert len(list(tmp_path.glob("cut/*/*.jpg"))) == 2
    printed = " ".join(capsys.readouterr().out.split())
    assert "unsure 1 empty 1 failed 0" in printed and '"empty" means' in printed
    assert "Without a capture time: 4" in printed


SCORE = float(np.float32(1 / 255))  # 0.00392..., which rounds down, and is below the stored boxes


@pytest.mark.parametrize(
    ("empty_threshold", "statuses"),
    [
        (0, ["unsure", "unsure"]),
        (SCORE, ["empty", "unsure"]),
        (SCORE + 1e-9, ["empty", "empty"]),
    ],
)
def test_filtering_the_json_agrees_with_the_table(model, tmp_path, empty_threshold, statuses):
    model.empty_threshold, out = empty_threshold, tmp_path / "r.json"
    card = paint(tmp_path / "card", a=(0, 0, 0), b=(1, 0, 0))
    result = mmrtad.detect(model.path, card, out=out, csv=tmp_path / "r.csv")
    assert [row["status"] for row in table(tmp_path / "r.csv")] == statuses
    assert (result.unsure, result.empty) == (statuses.count("unsure"), statuses.count("empty"))
    stated = json.loads(out.read_text())["info"]["detector_metadata"]
    assert stated["conservative_detection_threshold"] == empty_threshold
    for entry, status in zip(entries(out).values(), statuses, strict=True):
        assert any(d["conf"] >= empty_threshold for d in entry["detections"]) == (status != "empty")


def test_score_that_rounds_up_to_the_threshold_is_not_counted(model, tmp_path):
    card = paint(tmp_path / "card", a=(100, 0, 0))  # 0.39216
    (entry,) = detect(model.path, card, tmp_path / "r.json", "--threshold=0.3922").values()
    result = mmrtad.detect(model.path, card, out=tmp_path / "r.json", threshold=0.3922)
    assert result.unsure == 1 and entry["detections"][0]["conf"] < 0.3922


@pytest.mark.parametrize("second", ["fox", "vehicle"])
def test_detection_categories_are_not_classifications(model, tmp_path, second):
    model.classes, out = ("animal", second, "Person"), tmp_path / "r.json"
    (entry,) = detect(model.path, paint(tmp_path / "card", a=(255, 204, 153)), out).values()
    is_species = second == "fox"
    listed = json.loads(out.read_text()).get("classification_categories")
    assert listed == ({"2": "fox"} if is_species else None)
    guesses = [d.get("classifications") for d in entry["detections"]]
    assert guesses == [None, [["2", 0.8]] if is_species else None, None]


def test_animal_named_differently_in_two_frames_counts_once():
    seen = [(1, 0.9, 10), (2, 0.8, 20), (0, 0.7, 0)]
    animals = [Animal([0, 0, 1, 1], [(label, score)], frame) for label, score, frame in seen]
    assert Record("a.mp4", animals=animals).counts(0.5, ["deer", "fox", "person"]) == {1: 1, 2: 1}


def test_copies_keep_the_capture_time(model, tmp_path):
    (card := tmp_path / "card").mkdir()
    taken, red = "2024-04-23 05:06:07", Image.new("RGB", (64, 48), "red")
    for suffix in ("jpg", "png", "tif", "webp"):
        red.save(card / f"a.{suffix}", exif=exif_with_time(taken))
    avi = write_video(card / "v.avi", [np.array(red)] * 3, "mpeg4", ticks=[0, 1, 12])
    chunk = b"IDIT\x14\0\0\x002024:04:23 05:06:07\0"
    head, _, rest = avi.read_bytes().partition(b"JUNK")
    padding = int.from_bytes(rest[:4], "little") - len(chunk)
    avi.write_bytes(head + chunk + b"JUNK" + padding.to_bytes(4, "little") + rest[4 + len(chunk) :])
    mmrtad.detect(
        model.path,
        card,
        out=tmp_path / "r.csv",
        annotated=tmp_path / "seen",
        crops=tmp_path / "cut",
    )
    crops = [inspect_image(str(path)).taken for path in tmp_path.glob("cut/*/*.jpg")]
    assert crops == [taken] * 6
    mmrtad.detect(model.path, tmp_path / "seen", out=tmp_path / "seen.csv")
    for rows in (table(tmp_path / "r.csv"), table(tmp_path / "seen.csv")):
        assert len({row["file"] for row in rows}) == 5
        assert {row["captured"] for row in rows} == {taken}
