import csv
import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from camera_files import write_frames
from hypothesis import given, settings
from hypothesis import strategies as st
from label_files import problem
from PIL import Image

import mmrtad
from mmrtad.errors import InputError
from mmrtad.labels.checks import check_labels
from mmrtad.labels.formats import megadetector
from mmrtad.labels.raw import RawImage, RawLabels
from mmrtad.labels.reading import read_labels
from mmrtad.labels.splits import (
    split_named_in,
    with_known_splits,
    with_split_of_0_2,
    with_validation,
)


def sides(labels):
    return {Path(p.path).stem: split for split, images in labels.splits.items() for p in images}


def fingerprints(labels):
    return {p.fingerprint: split for split, images in labels.splits.items() for p in images}


def photos(numbers, folder="."):
    return [dict(file=f"{folder}/{i}.jpg", scene=i, place=i) for i in numbers]


def cameras(numbers, bursts=range(2), folder="cam{}"):
    return [
        dict(
            file=f"{folder.format(n)}/{n}_{b}_{i}.jpg",
            scene=n,
            place=3 * b + i,
            second=3600 * b + i,
        )
        for n in numbers
        for b in bursts
        for i in range(3)
    ]


GROUPS = {  # a file's name starts with its group
    "numbered folder": lambda g, i: dict(file=f"cam{g}/DCIM/{g}_{i}.jpg", scene=9 * g + i),
    "named folder": lambda g, i: dict(file=f"hill {g}/{g}_{i}.jpg", scene=g),
    "location": lambda g, i: dict(file=f"{g}_{i}.jpg", scene=9 * g + i, location=f"x{g}"),
    "sequence": lambda g, i: dict(file=f"{g}_{i}.jpg", scene=9 * g + i, seq_id=g, location=1),
    "clock": lambda g, i: dict(file=f"{g}_{i}.jpg", scene=9 * g + i, second=600 * g + i),
    "scene": lambda g, i: dict(file=f"{g}_{i}.jpg", scene=g),
}


@pytest.mark.parametrize("kind", GROUPS)
@settings(max_examples=5)
@given(seed=st.integers(0, 10_000))
def test_groups_stay_whole_and_stay_put_as_pictures_are_added(tmp_path_factory, kind, seed):
    rng, root = random.Random(seed), tmp_path_factory.mktemp("set")
    numbers = rng.sample(range(1, 1000), 45)
    make = lambda g, i: GROUPS[kind](g, i) | {"place": g + 4 * i}
    old = [make(g, i) for g in numbers[:35] for i in range(2)]
    before = sides(read_labels(write_frames(root, old)))
    new = old + [make(g, i) for g in numbers[25:] for i in (2, 3)]
    after = sides(read_labels(write_frames(root, rng.sample(new, len(new)))))
    assert before.items() <= after.items() and len(after) == len(new)
    assert len({(name.split("_")[0], side) for name, side in after.items()}) == 45
    assert 0 < list(after.values()).count("val") < len(after) / 2


@pytest.mark.parametrize(
    ("numbers", "held"),
    [((1, 2), {2}), (range(1, 6), {2}), (range(1, 11), {2, 7, 10}), ((3, 4), {4})],
)
def test_few_cameras_give_a_validation_split(tmp_path, numbers, held):
    labels = read_labels(write_frames(tmp_path, cameras(numbers)))
    assert {p.location for p in labels.images("val")} == {f"cam{n}" for n in held}
    assert labels.made_split and labels.fixed_cameras and "by station" in labels.notes[0]


def test_camera_with_most_of_the_pictures_is_trained_on(tmp_path):
    labels = read_labels(write_frames(tmp_path, cameras([1], [0]) + cameras([2], range(4))))
    assert {p.location for p in labels.images("val")} == {"cam1"}


def test_one_camera_is_split_by_burst(tmp_path):
    labels = read_labels(write_frames(tmp_path, cameras([1], range(5))))
    train, val = ({p.sequence for p in labels.images(split)} for split in ("train", "val"))
    assert len(train) + len(val) == 5 and "by burst" in labels.notes[0]


@pytest.mark.parametrize("videos", [2, 5, 20])
def test_shuffled_and_renamed_frames_stay_together(tmp_path, videos):
    scenes = random.Random(0).sample(list(range(videos)) * (80 // videos), 80)
    frames = [dict(file=f"{i}.jpg", scene=s, place=i) for i, s in enumerate(scenes)]
    labels = read_labels(write_frames(tmp_path / "one", frames))
    assert len({(scenes[int(name)], side) for name, side in sides(labels).items()}) == videos
    assert list(labels.splits) == ["train", "val"]
    moved = shutil.copytree(tmp_path / "one", tmp_path / "moved")
    assert read_labels(moved).digest() == labels.digest()


def test_photographs_with_a_location_are_not_from_fixed_cameras(tmp_path):
    frames = [photo | {"location": photo["scene"] % 2} for photo in photos(range(12))]
    assert not read_labels(write_frames(tmp_path, frames)).fixed_cameras


def test_copies_and_twins_are_left_out_of_a_declared_split(tmp_path):
    train = [*photos(range(4), "a"), dict(file="a/empty.jpg", scene=9)]
    write_frames(tmp_path, train, "train.json")
    (tmp_path / "b").mkdir()
    shutil.copyfile(tmp_path / "a/0.jpg", tmp_path / "b/copy.jpg")
    Image.open(tmp_path / "a/1.jpg").resize((126, 95)).save(tmp_path / "b/saved.jpg", quality=40)
    val = [
        dict(file="b/copy.jpg", scene=0, place=8),
        dict(file="b/saved.jpg", scene=1, place=1),
        dict(file="b/still.jpg", scene=9),
        dict(file="b/moved.jpg", scene=2, place=9),
        dict(file="b/gone.jpg", scene=3),
        dict(file="b/other.jpg", scene=7, place=3),
    ]
    labels = read_labels(write_frames(tmp_path, val, "val.json"))
    assert [Path(p.path).stem for p in labels.images("val")] == ["moved", "gone", "other"]
    assert problem(labels, "train and val").count == 3 and not labels.made_split


def test_copy_filed_under_another_station_is_not_scored(tmp_path):
    stray = dict(file="cam2/stray.jpg", scene=1, place=0)
    labels = read_labels(write_frames(tmp_path, [*cameras([1, 2, 3]), stray]))
    assert len(labels.images("val")) == 6 and problem(labels, "train and val").count == 1


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_lone_file_is_taken_as_declared_until_training_needs_both(tmp_path, split):
    labels = read_labels(write_frames(tmp_path, cameras([1, 2, 3]), f"{split}.json"))
    assert list(labels.splits) == [split] and len(labels.images(split)) == 18
    assert (labels.held_out, labels.made_split) == (split != "train", False)
    trained = with_validation(labels)
    assert [len(images) for images in trained.splits.values()] == [12, 6]
    assert trained.made_split and not trained.held_out and not labels.notes


def test_test_split_serves_as_val(tmp_path):
    write_frames(tmp_path, photos([1]), "train.json")
    labels = read_labels(write_frames(tmp_path, photos([2]), "test.json"))
    assert sides(labels) == {"1": "train", "2": "val"} and with_validation(labels) is labels


def test_the_last_split_word_counts():
    assert split_named_in("test_site/valid/a") == "val"


def test_pictures_without_a_split_follow_their_declared_station(tmp_path):
    write_frames(tmp_path, cameras([1, 2, 3, 7]))
    declared = {"1_0_0": "val", "2_0_0": "train", "3_0_0": "unlisted"}
    raw = RawLabels(tmp_path, "COCO")
    for path in sorted(tmp_path.glob("*/*.jpg")):
        image = raw.add_image(RawImage(str(path), declared.get(path.stem), "labels"))
        raw.add_box(image, raw.class_index("gnu"), (image, 5, image + 9, 20))
    labels = check_labels(raw)
    assert {p.location for p in labels.images("val")} == {"cam1", "cam7"}
    assert len(labels.images()) == 23 and problem(labels, "no split").count == 1


def test_each_source_may_be_a_station(tmp_path):
    sources = [write_frames(tmp_path / f"cam{n}", cameras([n], folder=".")) for n in (1, 2)]
    assert {p.location for p in read_labels(sources).images("val")} == {"cam2"}


def test_new_season_keeps_a_models_stations_on_their_sides(tmp_path):
    known = fingerprints(read_labels(write_frames(tmp_path, cameras([3, 4]))))
    grown = read_labels(write_frames(tmp_path, cameras([2, 3, 4], range(4))))
    assert {p.location for p in grown.images("val")} == {"cam2"}
    labels = with_known_splits(grown, known)
    assert {p.location for p in labels.images("val")} == {"cam2", "cam4"}
    assert {p.location for p in labels.images("train")} == {"cam3"} and len(labels.notes) == 1


def test_trained_pictures_are_never_scored(tmp_path):
    labels = read_labels(write_frames(tmp_path, cameras([1, 2, 3]), "val.json"))
    trained = with_validation(labels)
    scored = with_known_splits(labels, fingerprints(trained))
    assert scored.images() == trained.images("val")
    assert problem(scored, "trained on").count == 12 and not labels.problems
    for again in (with_validation(scored), with_known_splits(trained, fingerprints(trained))):
        assert again.digest() == trained.digest() and not again.problems


def test_list_and_sheet_replace_only_their_own_files(tmp_path):
    data = write_frames(tmp_path / "data", cameras([1, 2], [0], folder="=hill{}"))
    outputs = dict(list=tmp_path / "out/list.csv", sheet=tmp_path / "out/sheet.jpg")
    for _ in range(2):
        mmrtad.check(data, **outputs)
    rows = sorted(csv.DictReader(outputs["list"].open(encoding="utf-8-sig")), key=str)
    assert len(rows) == 6 and {rows[0].pop("split"), rows[5].pop("split")} == {"train", "val"}
    assert rows[5] == {
        "file": "'=hill2/2_0_2.jpg",
        "station": "'=hill2",
        "burst": "'=hill2/2_0_0.jpg",
        "time": "2024-05-01 00:00:02",
    }
    for flag, path in outputs.items():
        path.write_text("file,split,station,burst,time,my notes\r\n")
        with pytest.raises(InputError, match="already exists"):
            mmrtad.check(data, **{flag: path})


def write_bitmaps(root, name, keys, count=30):
    """Files whose bytes no library's version can change. One box is there twice, one is lost."""
    images = []
    for i in range(count):
        pixels = random.Random(f"{name}{i}").randbytes(32 * 24 * 3)
        Image.frombytes("RGB", (32, 24), pixels).save(root / f"{name}{i}.bmp")
        images.append({"id": i, "file_name": f"{name}{i}.bmp", **keys(i)})
    boxes = [{"image_id": i, "category_id": 1, "bbox": [1, 2, 9, 9]} for i in range(count - 6)]
    if name == "faulty":
        boxes += [boxes[0], boxes[0] | {"image_id": count - 1, "bbox": [1, 2, 0, 0]}]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "gnu"}]}
    (root / f"{name}.json").write_text(json.dumps(content))


RELEASED = [  # the files, their images' keys, and the digest and val images that 0.2.0 gave
    (["all"], lambda i: {}, "e2f7ff24c22d", [8, 12, 15, 21, 23, 25]),
    (["all"], lambda i: {"location": i % 7}, "02a9adc00a91", [4, 11, 18, 25]),
    (["val"], lambda i: {"seq_id": i // 3}, "11a1767d548b", [9, 10, 11, 12, 13, 14]),
    (["faulty"], lambda i: {}, "4706c5f5c0d6", [3, 4, 5, 14, 17, 24]),
    (["train", "test"], lambda i: {}, "b104754db045", range(30)),
]


@pytest.mark.parametrize(("names", "keys", "digest", "val"), RELEASED)
def test_split_of_0_2(tmp_path, names, keys, digest, val):
    for name in names:
        write_bitmaps(tmp_path, name, keys)
    labels = read_labels(tmp_path)
    released = with_split_of_0_2(labels)
    assert released.digest()[:12] == digest
    assert [Path(p.path).stem for p in released.images("val")] == [f"{names[-1]}{i}" for i in val]
    assert (labels.digest() == released.digest()) == (len(names) == 2)
    assert released.box_counts() == labels.box_counts()


def test_split_of_0_2_spells_a_tag_tables_stations_as_it_did(tmp_path):
    write_bitmaps(tmp_path, "all", lambda i: {"location": f"oak {i % 7}"})
    expected = sides(with_split_of_0_2(read_labels(tmp_path)))
    write_bitmaps(tmp_path, "all", lambda i: {"location": f"Oak {i % 7}"})
    labels = read_labels(tmp_path)
    assert sides(with_split_of_0_2(labels)) != expected
    assert sides(with_split_of_0_2(replace(labels, format=megadetector.FORMAT))) == expected


@pytest.mark.parametrize(
    ("name", "val", "fixed"),
    [("african_wildlife", 446, False), ("aquarium", 190, False), ("missouri", 301, True)],
)
def test_benchmark_sets_keep_their_validation_pictures(real_data, name, val, fixed):
    labels = read_labels(real_data / name)
    assert (len(labels.images("val")), labels.fixed_cameras) == (val, fixed)


def test_real_cameras_are_found_without_their_keys(real_data, tmp_path):
    content = json.loads((real_data / "missouri/val.json").read_text())
    sequences = {}
    for image in content["images"]:
        name = f"{image['id']}.jpg"
        shutil.copyfile(real_data / "missouri" / image["file_name"], tmp_path / name)
        sequences[str(image["id"])] = image["seq_id"]
        image.update(file_name=name, location=None, seq_id=None, frame_num=None)
    (tmp_path / "labels.json").write_text(json.dumps(content))
    labels = read_labels(tmp_path)
    assert labels.fixed_cameras
    trained = {sequences[Path(p.path).stem] for p in labels.images("train")}
    held = {sequences[Path(p.path).stem] for p in labels.images("val")}
    assert len(held - trained) >= 3
    assert len(held & trained) <= 2  # by looks alone, a sequence can fall into two scenes
