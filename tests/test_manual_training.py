"""The manual's blocks that train, from a wheel. Each command is given a short schedule."""

import csv
import json
import os
import re
import shutil

import pytest
from helpers import block, free_port, run, weights
from label_files import Shot, save_image, write_coco

pytestmark = pytest.mark.skipif(
    "MMRTAD_SLOW_TESTS" not in os.environ, reason="MMRTAD_SLOW_TESTS is not set"
)

SHORT = {
    r"mmrtad (fit|compare)": "--epochs 1 --size 128 --batch 4",
    "mmrtad compare": "--finetune-epochs 1",
    "mmrtad levels": "--epochs 1",
    "mim train": "--cfg-options train_cfg.max_epochs=1 train_dataloader.batch_size=1",
}


@pytest.fixture
def follow(installed, drawn, tmp_path):
    shutil.copytree(drawn, tmp_path / "PATH")
    shutil.copytree(drawn / "val", tmp_path / "CARD")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").touch()  # `installed` has done its work
    on_loopback = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(free_port())}

    def follow(page, holding):
        shell = re.sub(r" +#.*|\\\n", "", block(page, "bash", holding))
        for start, options in SHORT.items():
            shell = re.sub(f"{start} .*", rf"\g<0> {options}", shell)
        return run("bash", "-ec", shell, cwd=tmp_path, env=installed | on_loopback).stdout

    yield follow
    shutil.rmtree(tmp_path)  # gigabytes


def phases(folder):
    return [phase["name"] for phase in json.loads((folder / "metrics.json").read_text())["phases"]]


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_from_labels_to_results(follow, tmp_path):
    follow("README.md", "mmrtad fit")
    assert phases(tmp_path / "runs/first") == ["train", "prune", "finetune"]
    assert len({row["file"] for row in table(tmp_path / "results.csv")}) == 9
    assert "finetune: finished earlier" in follow("docs/training.md", "mmrtad eval")


def test_two_ranks(follow, tmp_path):
    follow("docs/training.md", "torchrun")
    assert phases(tmp_path / "runs/two") == ["train", "prune", "finetune"]


def test_species_tags(follow, tmp_path):
    names = [f"{species}/{i}.jpg" for species in ("gnu", "zebra") for i in range(6)]
    animal = {"category": "1", "conf": 0.9, "bbox": [0.2, 0.2, 0.5, 0.5]}
    for name in names:
        save_image(tmp_path / "cards" / name)
    images = [{"file": name, "detections": [animal]} for name in names]
    results = {"images": images, "detection_categories": {"1": "animal"}}
    (tmp_path / "cards/md_results.json").write_text(json.dumps(results))
    tags = (f"{name},{('hare', 'fox')[i % 2]}\n" for i, name in enumerate(names))
    (tmp_path / "tags.csv").write_text("file,species\n" + "".join(tags))
    follow("docs/data.md", "--species")
    classes = [json.loads(p.read_text())["classes"] for p in tmp_path.glob("runs/*/metrics.json")]
    assert sorted(classes) == [["fox", "hare"], ["gnu", "zebra"]]


def test_levels(follow):
    assert "(chosen)" in follow("docs/pruning.md", "levels")


def test_comparing(follow, tmp_path):
    follow("docs/compare.md", "PATH")
    assert len(table(tmp_path / "runs/compare/comparison.csv")) == 5


def test_the_papers_tables_on_the_ap10k_sample(follow, real_data, tmp_path):
    labels = shutil.copytree(real_data / "samples/ap10k", tmp_path / "data/ap-10k") / "annotations"
    sample = json.loads((labels / "test_ap10k.json").read_text())
    for part, rows in dict(train=slice(2), val=slice(1), test=slice(1, 2)).items():
        ids = [image["id"] for image in sample["images"][rows]]
        boxes = [box for box in sample["annotations"] if box["image_id"] in ids]
        own = sample | {"images": sample["images"][rows], "annotations": boxes}
        (labels / f"ap10k-{part}-split1.json").write_text(json.dumps(own))
    follow("docs/compare.md", "ap-10k")
    rows = table(tmp_path / "runs/paper/comparison.csv")
    assert len(rows) == 11
    fractions = [float(row["gmacs"]) / float(rows[0]["gmacs"]) for row in rows[1:5]]
    assert fractions == pytest.approx([1, 0.9, 0.8, 0.7], abs=0.015)


def test_the_papers_run_through_mim(follow, tmp_path):
    shots = [Shot(f"{i}.jpg", [(f"species {i}", 5, 5, 50, 50)]) for i in range(50)]
    shots += [Shot(f"{part}.jpg", shots[0].boxes, part) for part in ("val", "test")]
    write_coco(tmp_path / "data/ap-10k", shots, "annotations/ap10k-{split}-split1.json", "data")
    assert re.search(r"Epoch\(test\).* ap: \d", follow("docs/mmdet.md", "mim test"))


def test_own_config(follow, tmp_path):
    follow("docs/mmdet.md", "mine.py")
    assert "backbone.patch_embed1.norm.weight" in weights(tmp_path / "work_dirs/mine/model.pth")
