import json

import numpy as np
import pytest
from label_files import (
    Shot,
    assert_reads_as,
    coco_content,
    edit_json,
    problem,
    save_image,
    small_set,
    write_coco,
    write_voc,
)
from PIL import Image, ImageDraw

from mmrtad.errors import InputError
from mmrtad.labels import loading
from mmrtad.labels.reading import read_labels
from mmrtad.labels.summary import summarise
from mmrtad.utils.images import read_image

SHOTS = small_set()
PATCH = (8, 16, 32, 32)


@pytest.fixture
def edited(tmp_path):
    def read(change, split="train"):
        edit_json(write_coco(tmp_path, SHOTS) / f"{split}.json", change)
        return read_labels(tmp_path)

    return read


def test_classes_match_by_name_whatever_their_ids(edited):
    def renumber(coco):
        coco["categories"] = [{"id": 0, "name": "zebra"}, {"id": 17, "name": "gnu"}]
        for annotation in coco["annotations"]:
            annotation["category_id"] = {1: 17, 2: 0}[annotation["category_id"]]

    assert_reads_as(edited(renumber, "val"), SHOTS)


def test_bare_coco_with_string_ids_and_foreign_paths(edited):
    def strip(coco):
        del coco["info"]
        coco["images"] = [
            {"id": f"p{i['id']}", "file_name": f"C:\\me\\{i['file_name']}"} for i in coco["images"]
        ]
        coco["annotations"] = [
            {
                "image_id": f"p{a['image_id']}",
                "category_id": str(a["category_id"]),
                "bbox": a["bbox"],
            }
            for a in coco["annotations"]
        ]

    labels = edited(strip)
    assert_reads_as(labels, SHOTS)
    assert labels.images("train")[0].areas.tolist() == [600, 1400]


def scale_boxes(coco, factor):
    for annotation in coco["annotations"]:
        annotation["bbox"] = [value * factor for value in annotation["bbox"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["images"][1].update(id=1), "duplicate picture ids: 1"),
        (lambda c: c["annotations"][0].update(image_id=99), "unlisted picture ids: 99"),
        (lambda c: c["annotations"][0].update(category_id=42), "unlisted category ids: 42"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3]), "four numbers"),
        (lambda c: c["images"][1].update(file_name="a.jpg"), "listed twice"),
        (lambda c: c["categories"][0].update(name=None), "class without a name"),
        (lambda c: scale_boxes(c, 1 / 80), "look normalised"),
        (
            lambda c: c["annotations"].extend(
                [c["annotations"][0] | {"bbox": [50, 40, 70, 55]}] * 20
            ),
            "corners",
        ),
    ],
)
def test_inconsistent_coco_is_refused(edited, change, message):
    with pytest.raises(InputError, match=message):
        edited(change)


def test_faulty_boxes_are_counted_by_reason(edited):
    faulty = [[5, 5, 0, 9], [70, -3, 14, 20], [90, 5, 5, 5], [float("nan"), 1, 5, 5]]
    labels = edited(
        lambda c: c["annotations"].extend(
            {"image_id": 2, "category_id": 1, "bbox": b} for b in faulty
        )
    )
    image = labels.images("train")[1]
    assert image.boxes.tolist() == [[5, 5, 25, 45], [70, 0, 80, 17], [0, 0, 80, 60]]
    assert image.ignored.tolist() == [False, False, True]
    assert [
        problem(labels, words).count for words in ("zero-size", "clipped", "outside", "not numbers")
    ] == [1] * 4


@pytest.mark.parametrize("box", [[5, 5, 0, 0], [9, 9, -4, 4], [90, 5, 5, 5], [float("nan")] * 4])
def test_picture_whose_only_box_is_lost_is_not_an_empty_frame(edited, box):
    labels = edited(lambda c: c["annotations"][2].update(bbox=box))
    assert_reads_as(labels, [shot for shot in SHOTS if shot.name != "b.jpg"])
    assert problem(labels, "lost their boxes").count == 1


def test_repeated_boxes_are_used_once_and_counted(edited):
    other_class = {"image_id": 2, "category_id": 2, "bbox": [5, 5, 20, 40]}
    labels = edited(lambda c: c.update(annotations=[*c["annotations"] * 2, other_class]))
    assert [image.labels.tolist() for image in labels.images("train")] == [[1, 0], [0, 1], []]
    assert problem(labels, "duplicate").count == 3


def test_set_of_empty_frames_is_read(tmp_path):
    write_coco(tmp_path, [Shot(f"{i}.jpg", split="val") for i in range(3)], classes=["gnu"])
    summary = summarise(read_labels(tmp_path))
    assert (summary.classes, summary.boxes, summary.splits["val"]["empty_images"]) == ([], 0, 3)


def test_digest_follows_the_boxes(tmp_path):
    before = read_labels(write_coco(tmp_path, SHOTS)).digest()
    edit_json(tmp_path / "val.json", lambda c: c["annotations"][0].update(bbox=[1, 2, 30, 40]))
    assert read_labels(tmp_path).digest() != before


def test_set_in_which_nothing_survives_is_refused(tmp_path):
    with pytest.raises(InputError, match="no usable box: 1 x zero-size"):
        read_labels(write_coco(tmp_path, [Shot("a.jpg", [("gnu", 5, 5, 5, 9)])]))


def test_species_without_a_box_is_not_background(tmp_path):
    def tag(coco):
        coco["categories"].append({"id": 0, "name": "empty"})
        coco["annotations"] += [
            {"image_id": 3, "category_id": 0},
            {"image_id": 4, "category_id": 1},
        ]

    edit_json(
        write_coco(tmp_path, [*SHOTS, Shot("tagged.jpg"), Shot("unseen.jpg")]) / "train.json", tag
    )
    labels = read_labels(tmp_path)
    assert_reads_as(labels, SHOTS)
    assert labels.classes == ["gnu", "zebra"]
    assert problem(labels, "without a box").count == problem(labels, "without labels").count == 1


def test_crowd_and_difficult_regions_are_marked(edited, tmp_path):
    labels = edited(lambda c: c["annotations"][1].update(iscrowd=1))
    assert labels.images("train")[0].ignored.tolist() == [False, True]
    assert problem(labels, "crowd").count == 1
    path = write_voc(tmp_path / "voc", SHOTS) / "train/a.xml"
    path.write_text(path.read_text().replace("<difficult>0", "<difficult>1", 1))
    labels = read_labels(tmp_path / "voc")
    assert labels.images("train")[0].ignored.tolist() == [True, False]
    assert summarise(labels).boxes == 4


def one_image_set(root, stated_size, box, orientation=1, suffix=".jpg", others=(), **info):
    """An 80 x 60 file, black but for a white patch from (8, 16) to (32, 32)."""
    image, exif = Image.new("RGB", (80, 60)), Image.Exif()
    ImageDraw.Draw(image).rectangle((8, 16, 31, 31), "white")
    exif[0x0112] = orientation
    image.save(root / f"a{suffix}", exif=exif)
    save_image(root / "b.jpg")
    shots = [Shot(f"a{suffix}", [("gnu", *b) for b in (box, *others)], size=stated_size), SHOTS[1]]
    (root / "labels.json").write_text(json.dumps(coco_content(shots) | {"info": info}))
    return read_labels(root)


def white_box(path):
    return read_image(str(path)).convert("L").point(lambda value: value > 128).getbbox()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_land_on_the_animal_in_rotated_pictures(tmp_path, orientation, suffix):
    path = tmp_path / f"a{suffix}"
    only_as_stored = [(70, 0, 80, 9)]
    cases = [one_image_set(tmp_path, (80, 60), PATCH, orientation, suffix, only_as_stored)]
    if orientation <= 4 or suffix == ".tif":  # nothing shows which frame the boxes were drawn in
        cases.clear()
    cases.append(
        one_image_set(tmp_path, read_image(str(path)).size, white_box(path), orientation, suffix)
    )
    for labels in cases:
        (image,) = (p for p in labels.images() if p.path == str(path))
        np.testing.assert_allclose(image.boxes[0], white_box(path), atol=1)


@pytest.mark.parametrize("sign", [{"contributor": "Label Studio"}, {"others": [(0, 70, 9, 80)]}])
def test_upright_boxes_stay_though_the_stored_size_is_stated(tmp_path, sign):
    labels = one_image_set(tmp_path, (80, 60), (28, 8, 44, 32), 6, **sign)
    (image,) = (p for p in labels.images() if p.path.endswith("a.jpg"))
    np.testing.assert_allclose(image.boxes[0], white_box(image.path), atol=1)


def test_boxes_that_fit_either_frame_are_not_guessed(tmp_path):
    labels = one_image_set(tmp_path, (80, 60), PATCH, 6)
    assert len(labels.images()) == 1
    assert problem(labels, "swap its width and height").count == 1


def test_swapped_size_without_exif_names_the_conflict(tmp_path):
    labels = one_image_set(tmp_path, (60, 80), (8, 16, 32, 32))
    assert len(labels.images()) == 1
    assert "a.jpg is 80x60, stated 60x80" in problem(labels, "conflicts").examples[0]


def test_boxes_follow_a_picture_that_was_scaled_down(tmp_path):
    labels = one_image_set(tmp_path, (800, 600), (80, 160, 320, 320))
    (image,) = (p for p in labels.images() if p.path.endswith("a.jpg"))
    np.testing.assert_allclose(image.boxes[0], [8, 16, 32, 32])
    assert image.areas[0] == pytest.approx(24 * 16)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b"",
        lambda b: b[: len(b) // 2],
        lambda b: b"text",
        lambda b: b[: len(b) // 2] + b[-2:],
        lambda b: b[:1000] + b[2000:],
    ],
)
def test_unreadable_picture_is_reported_and_left_out(tmp_path, damage):
    path = write_coco(tmp_path, SHOTS) / "train/b.jpg"
    path.write_bytes(damage(path.read_bytes()))
    with (tmp_path / "train/a.jpg").open("ab") as file:
        file.write(bytes(9000))  # as some cameras pad their files
    labels = read_labels(tmp_path)
    assert_reads_as(labels, [shot for shot in SHOTS if shot.name != "b.jpg"])
    assert str(path) in problem(labels, "unreadable").examples[0]


def test_spellings_of_a_class_are_merged_and_reported(tmp_path):
    names = ["Zebra", "zebra", "zebra ", "zebra"]
    labels = read_labels(
        write_voc(tmp_path, [Shot(f"{i}.jpg", [(n, 1, 1, 9, 9)]) for i, n in enumerate(names)])
    )
    assert labels.classes == ["zebra"] and labels.box_counts() == [4]
    assert problem(labels, "merged").examples == ["'Zebra' as 'zebra'"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_worker_processes_give_the_same_reading_and_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_WORTH_PROCESSES", 1)
    assert_reads_as(read_labels(write_voc(tmp_path, SHOTS)), SHOTS)
    (tmp_path / "val/a.xml").write_text("<")
    with pytest.raises(InputError, match="not valid XML"):
        read_labels(tmp_path)
