import csv
import json
import os
import shutil
import sys
import tracemalloc

import av
import numpy as np
import pytest
from helpers import command, python, two_ranks
from media_files import detect, entries, refused, snapshot, write_video
from megadetector.postprocessing import validate_batch_results as validator
from PIL import Image
from pycocotools.coco import COCO

from mmrtad.inference.job import work as detecting
from mmrtad.inference.job.journal import Journal, open_journal
from mmrtad.models.model_file import read_model_file, save_tensors

LOW = "--threshold=0.05"


@pytest.fixture
def card(drawn, tmp_path):
    folder = shutil.copytree(drawn / "val", tmp_path / "card")
    scene = np.array(Image.open(folder / "0001.jpg").resize((128, 96)))
    write_video(folder / "clip.mp4", [scene] * 11)
    (folder / "broken.jpg").write_bytes(b"")
    return folder


def validate(out, folder):
    options = validator.ValidateBatchResultsOptions()
    options.check_image_existence, options.relative_path_base = True, str(folder)
    verdict = validator.validate_batch_results(str(out), options)["validation_results"]
    assert not verdict["errors"] and not verdict["warnings"]
    for entry in entries(out).values():  # what the validator lets pass
        scores = [detection["conf"] for detection in entry["detections"] or ()]
        assert scores == sorted(scores, reverse=True) and all(s >= 0.01 for s in scores[1:])
        for x, y, width, height in (d["bbox"] for d in entry["detections"] or ()):
            assert min(x, y, width, height) >= 0 and max(x + width, y + height) <= 1 + 1e-9


def test_field_sample(exported, real_data, tmp_path):
    results = detect(exported, real_data / "samples/field", tmp_path / "r.json")
    validate(tmp_path / "r.json", real_data / "samples/field")
    assert len(results) == 13
    failed = [name for name, entry in results.items() if "failure" in entry]
    assert failed == ["african_elephants_truncated_file.jpg"]


def test_all_outputs_agree_and_inputs_are_untouched(exported, card, tmp_path, capsys):
    before, out = snapshot(card), tmp_path / "out"
    extras = [f"--csv={out}/t.csv", f"--annotated={out}/seen", f"--crops={out}/crops"]
    results = detect(exported, card, out / "r.json", LOW, *extras)
    validate(out / "r.json", card)
    assert snapshot(card) == before
    names = json.loads((out / "r.json").read_text())["classification_categories"]
    everything = [(file, d) for file, entry in results.items() for d in entry["detections"] or ()]
    confident = [(f, names[d["classifications"][0][0]]) for f, d in everything if d["conf"] >= 0.05]
    assert 0 < len(confident) < len(everything)
    rows = list(csv.DictReader((out / "t.csv").read_text("utf-8-sig").splitlines()))
    counted = [(row["file"], row["species"]) for row in rows if row["status"] == "animal"]
    assert sorted(counted) == sorted(confident)
    assert {row["file"] for row in rows} == set(results)
    assert [row["file"] for row in rows if row["status"] == "failed"] == ["broken.jpg"]
    crops = [path.parent.name for path in (out / "crops").rglob("*.jpg")]
    assert sorted(crops) == sorted(species for _, species in confident)
    seen = {path.name.replace("mp4.mp4", "mp4") for path in (out / "seen").glob("[!.]*")}
    assert seen == {row["file"] for row in rows if row["status"] in ("animal", "unsure")}
    with av.open(out / "seen/clip.mp4.mp4") as video:
        assert len(list(video.decode())) == 11
    table = {words[0]: words[1:] for words in map(str.split, capsys.readouterr().out.splitlines())}
    species = confident[0][1]
    assert table["failed"] == ["1"]
    assert table[species][0] == str(len({file for file, name in confident if name == species}))


def test_coco_results_load_against_the_labels(exported, drawn, tmp_path):
    flags = [f"--coco={tmp_path}/c.json", f"--coco-ids={drawn}/val.json"]
    results = detect(exported, drawn / "val", tmp_path / "r.json", *flags)
    ground_truth = COCO(drawn / "val.json")
    found = ground_truth.loadRes(str(tmp_path / "c.json"))
    for annotation in found.anns.values():
        assert ground_truth.imgs[annotation["image_id"]]["file_name"] == annotation["file_name"]
        assert ground_truth.cats[annotation["category_id"]]["name"] == annotation["category_name"]
    x, _, width, _ = found.imgToAnns[1][0]["bbox"]
    best = results["0001.jpg"]["detections"][0]["bbox"]
    assert [x, width] == pytest.approx([64 * best[0], 64 * best[2]], abs=0.01)


def test_names_stay_text_and_outputs_stay_in_their_folders(fitted, drawn, tmp_path):
    content = read_model_file(fitted / "model.pth")
    content["meta"]["dataset_meta"]["classes"] = ("=1+1", "../../<b>", "/")
    save_tensors(tmp_path / "model.pth", content)
    (tmp_path / "in").mkdir()
    for name in ("=1+1.jpg", '<b>,"x".jpg', "n" * 250 + ".jpg", os.fsdecode(b"\xe9.jpg")):
        shutil.copy(drawn / "val/0001.jpg", tmp_path / "in" / name)
    out, before = tmp_path / "a/b", snapshot(tmp_path)
    flags = ["--threshold=0.01", f"--crops={out}/crops", f"--annotated={out}/seen"]
    command("detect", tmp_path / "model.pth", tmp_path / "in", "--out", out / "r.csv", *flags)
    rows = list(csv.DictReader((out / "r.csv").read_text("utf-8-sig").splitlines()))
    assert {row["file"] for row in rows} >= {"'=1+1.jpg", '<b>,"x".jpg'}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert all(path.parts[:2] == ("a", "b") for path in snapshot(tmp_path).keys() - before)
    assert len(list(out.glob("crops/*/*.jpg"))) == len(rows)


KILL = """
import os, sys
from mmrtad.commands.main import main
from mmrtad.inference.job import journal, writers
journal._SAVE_SECONDS = 0
owner, name = {"detecting": (journal.Journal, "add"), "writing": (writers, "_megadetector_entry")}[
    sys.argv[1]
]
calls, original = [], getattr(owner, name)
def counted(*arguments):
    calls.append(1)
    if len(calls) == 6:
        assert not {"torch", "mmdet", "cv2", "openvino_telemetry"} & set(sys.modules)
        os._exit(9)
    return original(*arguments)
setattr(owner, name, counted)
main(sys.argv[2:])
"""


@pytest.mark.parametrize(("moment", "redone"), [("detecting", 6), ("writing", 1)])
def test_killed_job_resumes(exported, card, tmp_path, monkeypatch, capsys, moment, redone):
    out = tmp_path / "r.json"
    detect(exported, card, tmp_path / "unbroken.json")
    killed = python("-c", KILL, moment, "detect", exported, card, "--out", out, check=False)
    assert killed.returncode == 9 and not out.exists()
    refused(capsys, "another size", exported, card, "--out", out, "--size=96")
    other = tmp_path / "other.onnx"
    other.write_bytes(exported.read_bytes().replace(b"striped", b"stripes"))
    refused(capsys, "another model", other, card, "--out", out)
    seen, examine = [], detecting._read
    monkeypatch.setattr(detecting, "_read", lambda *a: seen.append(a) or examine(*a))
    detect(exported, card, out)
    assert out.read_bytes() == (tmp_path / "unbroken.json").read_bytes()
    assert len(seen) == redone


def test_rerun_follows_the_folder_and_loses_nothing(exported, card, tmp_path, capsys):
    out, seen = card / "r.json", f"--annotated={card}/seen"
    first = detect(exported, card, out, LOW, seen)
    shutil.copy(card / "0001.jpg", card / "broken.jpg")
    shutil.copy(card / "0001.jpg", card / "new.jpg")
    second = detect(exported, card, out, LOW, seen)
    assert second == first | dict.fromkeys(("broken.jpg", "new.jpg"), first["0001.jpg"])
    assert not list(card.glob("*earlier*"))
    out.write_text(reviewed := out.read_text() + " ")
    assert detect(exported, card, out, LOW) == second
    assert (card / "r.earlier-1.json").read_text() == reviewed
    (card / "0000.jpg").unlink()
    assert "0000.jpg" not in detect(exported, card, out, LOW)
    assert entries(card / "r.earlier-2.json") == second
    refused(capsys, "other files", exported, card / "seen", "--out", out, LOW)
    refused(capsys, "another size", exported, card, "--out", out, "--size=96")
    out.unlink()
    assert "new.jpg" in detect(exported, card, out, "--size=96")


def test_other_peoples_files_are_not_overwritten(exported, card, tmp_path, capsys):
    (tmp_path / "labels.json").write_text("{}")
    before, start = snapshot(card), (exported, card, "--out")
    refused(capsys, "already exists", *start, tmp_path / "labels.json")
    refused(capsys, "already exists", *start, tmp_path / "r.csv", f"--coco={tmp_path}/labels.json")
    refused(capsys, "name a new folder", *start, tmp_path / "r.json", "--annotated", card)
    refused(capsys, "must end in", *start, card / "0001.jpg")
    assert snapshot(card) == before and (tmp_path / "labels.json").read_text() == "{}"


def test_two_ranks_leave_the_result_of_one(exported, card, tmp_path):
    out = tmp_path / "two/r.json"
    python(*two_ranks(), "-m", "mmrtad", "detect", exported, card, "--out", out)
    assert entries(out) == detect(exported, card, tmp_path / "one.json")
    assert [path.name for path in out.parent.glob("[!.]*")] == ["r.json"]


@pytest.mark.skipif(sys.platform != "linux", reason="counts open files in /proc")
def test_memory_and_open_files_stay_flat(exported, drawn, tmp_path, monkeypatch):
    open_files, add = [], Journal.add

    def counting(*arguments):
        open_files.append(len(os.listdir("/proc/self/fd")))
        add(*arguments)

    monkeypatch.setattr(Journal, "add", counting)
    monkeypatch.setattr("mmrtad.inference.job.journal._SAVE_SECONDS", 0.05)
    peaks = []
    for count in (60, 600):
        (folder := tmp_path / str(count)).mkdir()
        for index in range(count):
            shutil.copy(drawn / "val/0001.jpg", folder / f"{index}.jpg")
        tracemalloc.start()
        command("detect", exported, folder, "--out", tmp_path / f"{count}.json", "--threshold=0.01")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    with open_journal(tmp_path / "600.json") as journal:
        assert len(journal) == 600
    assert peaks[1] - peaks[0] < (tmp_path / "600.json").stat().st_size / 4
    assert max(open_files) - min(open_files) < 20
