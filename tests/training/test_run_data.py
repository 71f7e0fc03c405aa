"""Which pictures a run learns from and is scored on, and data that grows."""

import json
import shutil

import pytest
from helpers import TINY, command, derived_config, make_runner, random_model_file, tiny_fit
from label_files import Shot, small_set, write_coco

from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels
from mmrtad.models.model_file import read_model_file
from mmrtad.structures.metadata import known_splits_of
from mmrtad.training import compare, levels, summary
from mmrtad.training.configs import load_config


def season(folder, species, count, name="labels.json"):
    """A set without a split, unless its file's name has one."""
    shots = [Shot(f"{i}.jpg", [(species[i % len(species)], 5, 5, 50, 50)]) for i in range(count)]
    return write_coco(folder, shots, name, "pictures") / name


def sides(model):
    return known_splits_of(read_model_file(model))


def sides_in_saved_config(run):
    cfg = load_config(run / "train/config.py")
    cfg.work_dir = str(run.with_name("again"))
    runner = make_runner(cfg)
    datasets = {"train": runner.train_dataloader.dataset, "val": runner.val_dataloader.dataset}
    return {
        dataset.record(index).fingerprint: side
        for side, dataset in datasets.items()
        for index in range(len(dataset))
    }


def test_new_season_forgets_no_class_and_moves_no_picture(tmp_path):
    old = season(tmp_path / "2024", ["gnu", "zebra"], 10, "train.json")
    new = season(tmp_path / "2025", ["zebra", "kudu"], 20)
    tiny_fit(old, tmp_path / "first")
    first = tmp_path / "first/model.pth"
    assert set(sides(first).values()) == {"train", "val"}
    with pytest.raises(InputError, match=r"forget gnu, .*--data OLD NEW.*--forget-classes"):
        tiny_fit(new, tmp_path / "second", init=first)
    metrics = tiny_fit([old, new], tmp_path / "second", init=first)
    assert sorted(metrics["classes"]) == ["gnu", "kudu", "zebra"]
    second = sides_in_saved_config(tmp_path / "second")
    assert second.items() > sides(first).items() and len(second) == 30
    assert second == sides(tmp_path / "second/model.pth")


def test_a_starting_models_sides_come_before_a_fresh_split(drawn, tmp_path):
    data = shutil.copytree(drawn, tmp_path / "data")
    tiny_fit(data, tmp_path / "first")
    unsplit = []
    for number, split in enumerate(("train", "val")):
        content = json.loads((data / f"{split}.json").read_text())
        shutil.copytree(data / split, tmp_path / f"{number}")
        unsplit.append(tmp_path / f"{number}/labels.json")
        unsplit[-1].write_text(json.dumps(content))
    known = sides(tmp_path / "first/model.pth")
    assert {known[image.fingerprint] for image in read_labels(unsplit).images("val")} != {"val"}
    tiny_fit(unsplit, tmp_path / "second", init=tmp_path / "first/model.pth")
    assert sides_in_saved_config(tmp_path / "second") == known


def test_pictures_that_were_all_held_out_are_split_afresh(fitted, drawn, tmp_path):
    tiny_fit(drawn / "val.json", tmp_path / "out", init=fitted / "train/model.pth")
    now = sides_in_saved_config(tmp_path / "out")
    assert len(now) == 9 and set(now.values()) == {"train", "val"}
    assert now.items() <= sides(tmp_path / "out/model.pth").items()


def test_a_model_of_any_animal_may_start_any_data(tmp_path):
    start = random_model_file(tmp_path / "start.pth", classes=["animal"])
    data = write_coco(tmp_path / "data", small_set())
    assert tiny_fit(data, tmp_path / "out", init=start)["classes"] == ["gnu", "zebra"]


def test_a_lone_val_file_is_scored_on_what_the_run_held_out(tmp_path, monkeypatch):
    class Scored(Exception):
        pass

    def measure(files, images, *args):
        raise Scored({image.fingerprint for image in images})

    monkeypatch.setattr(compare, "measure", measure)
    monkeypatch.setattr(levels, "measure", measure)
    data, run = season(tmp_path / "data", ["gnu"], 15, "val.json"), tmp_path / "run"
    tiny_fit(data, run)
    known = sides(run / "model.pth")
    held_out = {fingerprint for fingerprint, side in known.items() if side == "val"}
    assert 0 < len(held_out) < 8 and sides_in_saved_config(run) == known
    for name, *flags in (["compare", "--models", run], ["levels", run / "model.pth", "--epochs=0"]):
        with pytest.raises(Scored) as scored:
            command(name, *flags, "--data", data, "--out", tmp_path / name, "--device=cpu")
        assert scored.value.args == (held_out,)


def test_report_has_the_figures_of_metrics_json(fitted, drawn, tmp_path, monkeypatch):
    reported = []
    monkeypatch.setattr(summary, "write_report", lambda path, scores, *_: reported.append(scores))
    order = dict(metainfo=dict(classes=("plain", "striped", "spotted")))
    config = derived_config(
        tmp_path,
        TINY,
        train_dataloader=dict(dataset=dict(split="val", **order)),
        val_dataloader=dict(dataset=dict(split="train", **order)),
    )
    metrics = tiny_fit(drawn, tmp_path / "out", model=config, init=fitted / "train/model.pth")
    assert metrics["classes"] == ["plain", "striped", "spotted"]
    assert reported[0].summary()["ap"] == pytest.approx(metrics["phases"][0]["ap"])
    assert metrics["phases"][0]["ap"] > 0.5
