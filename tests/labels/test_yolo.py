import re

import pytest
from label_files import Shot, assert_reads_as, problem, save_image, small_set, write_yolo

from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels

SHOTS = small_set()
NAMES = "\nnames: [gnu, zebra]"


@pytest.fixture
def root(tmp_path):
    return write_yolo(tmp_path / "set", SHOTS, "{kind}/{split}")


@pytest.mark.parametrize(
    "places",
    [
        "train: images/train\nvalidation: images/val",
        "Train: Images/Train\nValidation: IMAGES/val",
        "train: images/train\nval: images/val\nvalid: images/val",
    ],
)
def test_split_keys_and_paths_in_any_spelling(root, places):
    (root / "data.yaml").write_text(places + NAMES)
    assert_reads_as(read_labels(root), SHOTS)


@pytest.mark.parametrize(
    ("old", "new"), [("labels", "Labels"), ("labels/train", "labels/Train"), ("images", "Images")]
)
def test_folders_in_any_letter_case(root, old, new):
    (root / old).rename(root / new)
    assert_reads_as(read_labels(root), SHOTS)


@pytest.mark.parametrize("home", ["work", "work/datasets", "datasets"])
def test_path_from_the_current_or_datasets_folder(tmp_path, monkeypatch, home):
    write_yolo(tmp_path / home / "herd", SHOTS)
    (configs := tmp_path / "work/configs").mkdir(parents=True)
    (configs / "a.yaml").write_text("path: herd\ntrain: train/images\nval: val/images" + NAMES)
    monkeypatch.chdir(tmp_path / "work")
    assert_reads_as(read_labels(configs / "a.yaml"), SHOTS)


@pytest.mark.parametrize(
    "data_file", [None, "Train: Train.txt\nValidation: Validation.txt", "train: Train.txt"]
)
def test_split_from_lists_of_pictures(tmp_path, data_file):
    shots = [Shot(f"{i}.jpg", shot.boxes, shot.split) for i, shot in enumerate(SHOTS)]
    (write_yolo(tmp_path, shots, "obj") / "data.yaml").unlink()
    for name, split in (("Train", "train"), ("Validation", "val")):
        lines = [f"data/obj/{shot.name}\n" for shot in shots if shot.split == split]
        (tmp_path / f"{name}.txt").write_text("".join(lines))
    if data_file:
        (tmp_path / "data.yaml").write_text(data_file + NAMES)
    else:
        (tmp_path / "obj.names").write_text("gnu\nzebra\n")
    assert_reads_as(read_labels(tmp_path), shots)


def test_a_folder_whose_labels_are_lost_is_not_background(root):
    for folder in ("lake", "backgrounds"):
        save_image(root / "images/train" / folder / f"{folder}.jpg")
    (root / "labels/train/empty.txt").unlink()
    (root / "labels/train/b.txt").rename(root / "labels/train/b.jpg.txt")
    labels = read_labels(root)
    assert_reads_as(labels, [*SHOTS, Shot("backgrounds.jpg")])
    assert problem(labels, "without labels").examples == [str(root / "images/train/lake/lake.jpg")]


def test_a_picture_labelled_in_another_format_is_not_background(root):
    (root / "labels/train/b.txt").rename(root / "images/train/b.json")
    assert_reads_as(read_labels(root), [shot for shot in SHOTS if shot.name != "b.jpg"])


def test_blank_line_among_the_classes_is_settled_by_the_rows_or_refused(root):
    (root / "data.yaml").unlink()
    (root / "classes.txt").write_text("gnu\n\nzebra\n\n")
    assert_reads_as(read_labels(root), SHOTS)
    for path in root.glob("labels/*/*.txt"):
        path.write_text(re.sub(r"(?m)^1 ", "2 ", path.read_text()))
    assert_reads_as(read_labels(root), SHOTS)
    (root / "classes.txt").write_text("gnu\n\nzebra\nlion\n")
    with pytest.raises(InputError, match="blank line"):
        read_labels(root)


@pytest.mark.parametrize(
    "row",
    [
        "0 0.5 0.5 1 1 0.93 17",
        "0 0.5 0.5 1 1 17 0.93",
        "0 0,5 0,5 1 1",
        "0;0,5;0,5;1;1",
        "0,0.5,0.5,1,1",
        "0, 0.5, 0.5, 1, 1",
        "0 0.5 0.5 1 1 0.2 0.2 2 0.3 0.3 2",
        "0 0 0 1 0.5 0.5 1.0",
    ],
)
def test_rows_as_tools_write_them(root, row):
    (root / "labels/val/c.txt").write_text(row)
    assert_reads_as(read_labels(root), SHOTS)


def test_track_1_is_told_from_a_triangle_by_the_other_rows(root):
    (root / "labels/val/c.txt").write_text("0 0.5 0.5 1 1 0.93 1")
    path = root / "labels/val/a.txt"
    path.write_text(path.read_text().strip() + " 0.8 2")
    assert_reads_as(read_labels(root), SHOTS)
