import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_files import (
    WRITERS,
    Shot,
    assert_reads_as,
    edit_json,
    problem,
    save_image,
    small_set,
    voc_text,
    write_coco,
    write_voc,
    write_yolo,
)

from mmrtad.errors import InputError
from mmrtad.labels.formats.coco import read_coco_file
from mmrtad.labels.raw import Renaming
from mmrtad.labels.reading import read_labels
from mmrtad.labels.summary import summarise

SHOTS = small_set()


@st.composite
def label_sets(draw):
    names = draw(
        st.lists(
            st.sampled_from(["no", "007", "gnú", "<b>&", "斑马", "a b"]), min_size=1, unique=True
        )
    )
    shots = []
    for index in range(draw(st.integers(2, 5))):
        width, height = draw(st.integers(20, 200)), draw(st.integers(20, 200))
        boxes = []
        for _ in range(draw(st.integers(index < 2, 3))):
            x, y = draw(st.floats(0, width - 5)), draw(st.floats(0, height - 5))
            far = draw(st.floats(x + 3, width)), draw(st.floats(y + 3, height))
            boxes.append((draw(st.sampled_from(names)), x, y, *far))
        shots.append(
            Shot(f"é {index // 2}.v1.jpg", boxes, ("train", "val")[index % 2], (width, height))
        )
    return shots


@pytest.mark.parametrize("form", WRITERS)
@given(shots=label_sets())
def test_any_set_survives_each_format(tmp_path_factory, form, shots):
    assert_reads_as(read_labels(WRITERS[form](tmp_path_factory.mktemp(form), shots)), shots)


@pytest.mark.parametrize("form", WRITERS)
def test_african_wildlife_reads_the_same_in_each_format(real_data, tmp_path, form):
    root, shots = real_data / "african_wildlife", {}
    for split in ("train", "val"):
        coco = json.loads((root / f"{split}.json").read_text())
        names = {category["id"]: category["name"] for category in coco["categories"]}
        for i in coco["images"]:
            size = i["width"], i["height"]
            shots[split, i["id"]] = Shot(
                i["file_name"], [], split, size, root / split / i["file_name"]
            )
        for a in coco["annotations"]:
            x, y, w, h = a["bbox"]
            shots[split, a["image_id"]].boxes.append((names[a["category_id"]], x, y, x + w, y + h))
    labels = read_labels(WRITERS[form](tmp_path, list(shots.values())))
    assert_reads_as(labels, shots.values(), tolerance=0.5)


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{split}2017.json", "{split}2017"),
        ("annotations/{split}.json", "images/{split}"),
        ("{split}/_annotations.coco.json", "{split}"),
        ("{split}/labels.json", "{split}/data"),
    ],
)
def test_usual_coco_layouts(tmp_path, labels, images):
    assert_reads_as(read_labels(write_coco(tmp_path, SHOTS, labels, images)), SHOTS)


def test_one_coco_file_takes_its_own_splits_pictures(tmp_path):
    labels = read_labels(write_coco(tmp_path, SHOTS) / "val.json")
    assert labels.held_out
    assert {p.path for p in labels.images()} == {
        str(tmp_path / "val" / n) for n in ("a.jpg", "c.jpg")
    }


def test_missing_picture_is_not_replaced_by_a_namesake(tmp_path):
    (write_coco(tmp_path, SHOTS) / "val/a.jpg").unlink()
    labels = read_labels(tmp_path)
    assert [p.path for p in labels.images("val")] == [str(tmp_path / "val/c.jpg")]
    assert problem(labels, "not found").examples == ["a.jpg"]


def test_absent_camera_folder_does_not_borrow_anothers_pictures(tmp_path):
    shots = [Shot(f"{site}/IMG_{i}.jpg", SHOTS[1].boxes) for site in "abc" for i in range(3)]
    write_coco(tmp_path, shots, "labels.json", "images")
    for site in "bc":
        shutil.rmtree(tmp_path / "images" / site)
    labels = read_labels(tmp_path)
    assert len(labels.images()) == 3 and problem(labels, "not found").count == 6


def test_ap10k_is_split_1s_train_against_val_and_test(tmp_path):
    shots = [
        Shot(f"{i}.jpg", SHOTS[0].boxes, s) for i, s in enumerate(["train", "train", "val", "test"])
    ]
    for number in (1, 2, 3):
        name = f"annotations/ap10k-{{split}}-split{number}.json"
        write_coco(tmp_path, shots, name, "data", classes=["zebra", "bat", "gnu"])
    labels = read_labels(tmp_path)
    assert {split: len(images) for split, images in labels.splits.items()} == {
        "train": 2,
        "val": 2,
    }
    assert (labels.classes, labels.declared_classes) == (["zebra", "gnu"], ["zebra", "bat", "gnu"])


@pytest.mark.parametrize("folder", ["{split}/{kind}", "{kind}/{split}"])
def test_yolo_layouts_by_folder_or_by_file(tmp_path, folder):
    write_yolo(tmp_path, SHOTS, folder)
    assert_reads_as(read_labels(tmp_path / "data.yaml"), SHOTS)
    (tmp_path / "data.yaml").unlink()
    (tmp_path / "classes.txt").write_text("gnu\nzebra\n")
    assert_reads_as(read_labels(tmp_path), SHOTS)


def test_yolo_with_picture_lists_and_paths_from_windows(tmp_path):
    write_yolo(tmp_path, SHOTS)
    (tmp_path / "val.txt").write_text("D:\\set\\val\\images\\a.jpg\r\n./val/images/c.jpg\r\n")
    text = "path: C:\\Users\\me\\set\ntrain: train\\images\nval: val.txt\ntest:\n"
    text += "names:\n  0: gnu\n  1: zebra\n"
    (tmp_path / "data.yaml").write_text(text)
    assert_reads_as(read_labels(tmp_path), SHOTS)


def test_missing_picture_in_a_yolo_list_is_not_replaced_by_a_namesake(tmp_path):
    for name in ("site/a", "site/b", "c"):
        save_image(tmp_path / f"{name}.jpg")
        (tmp_path / f"{name}.txt").write_text("0 0.5 0.5 0.5 0.5")
    (tmp_path / "list.txt").write_text("site/a.jpg\nsite/b.jpg\nsite/c.jpg")
    (tmp_path / "data.yaml").write_text("train: list.txt\nnames: [gnu]")
    labels = read_labels(tmp_path)
    assert len(labels.images()) == 2 and problem(labels, "not found").examples == ["site/c.jpg"]


def test_yolo_polygons_and_keypoints_give_boxes(tmp_path):
    label = write_yolo(tmp_path, SHOTS) / "val/labels/c.txt"
    label.write_text("0 0 0.5 0.5 0 1 0.5 0.5 1\n")
    assert_reads_as(read_labels(tmp_path), SHOTS)
    label.write_text("0 0.5 0.5 1 1 0.2 0.2 2 0.3 0.3 2\n")
    with (tmp_path / "data.yaml").open("a") as file:
        file.write("kpt_shape: [2, 3]\n")
    assert_reads_as(read_labels(tmp_path), SHOTS)


def test_voc_devkit_with_image_sets(tmp_path):
    shots = [Shot(f"{i}.jpg", s.boxes, s.split) for i, s in enumerate(SHOTS)]
    year = tmp_path / "VOC2007"
    for folder in ("Annotations", "ImageSets/Main"):
        (year / folder).mkdir(parents=True)
    for i, shot in enumerate(shots):
        save_image(year / "JPEGImages" / shot.name)
        (year / f"Annotations/{i}.xml").write_text(voc_text(shot))
    for name, text in (("train", "0\n1\n2\n"), ("val", "3\n4\n"), ("trainval", "0\n1\n2\n3\n4\n")):
        (year / f"ImageSets/Main/{name}.txt").write_text(text)
    assert_reads_as(read_labels(tmp_path), shots)
    assert_reads_as(read_labels(year), shots)


SAVED_AS = {
    "bom": lambda text: b"\xef\xbb\xbf" + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_files_as_editors_save_them(tmp_path, caplog, form, saved_as):
    for path in list(WRITERS[form](tmp_path, SHOTS).rglob("*.*")):
        if path.suffix == ".jpg":
            path.with_name(f"._{path.name}").write_bytes(b"resource fork")
            path.rename(path.with_suffix(".JPG"))
        else:
            path.write_bytes(SAVED_AS[saved_as](path.read_text()))
    labels = read_labels(tmp_path)
    assert_reads_as(labels, SHOTS)
    assert not labels.problems and not caplog.records


@pytest.mark.parametrize(
    ("form", "file", "content", "message"),
    [
        ("coco", "val.json", b'{"images": [', "not valid JSON"),
        ("coco", "val.json", b"[" * 100_000, "nested too deeply"),
        ("coco", "val.json", b'{"images": [], "annotations": []}', "'categories' is missing"),
        ("yolo", "data.yaml", b"names: [a\n", "not valid YAML"),
        ("yolo", "data.yaml", b"nc: 3\nnames: [a, b]\n", "nc"),
        ("yolo", "val/labels/a.txt", b"gnu .5 .5 .1 .1", "Line 1 .* not a class number"),
        ("yolo", "val/labels/a.txt", b"0 .5 .5 .1 .1 .9 1", "triangle"),
        ("yolo", "val/labels/a.txt", b"\n0 40 30 20 20", "Line 2 .* pixels"),
        ("yolo", "val/labels/a.txt", b"2 .5 .5 .1 .1", "class 2"),
        ("voc", "val/a.xml", b"<annotation><object>", "not valid XML"),
        ("voc", "val/a.xml", b" " * (2**24 + 1), "limit of 16 MiB"),
        (
            "voc",
            "val/a.xml",
            voc_text(Shot("a.jpg", [("gnu", 0.1, 0.1, 0.8, 0.9)])).encode(),
            "normalised",
        ),
        ("voc", "val/a.xml", voc_text(Shot("a.jpg", [("gnu", "1,5", 1, 8, 9)])).encode(), "1,5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file_is_named_with_its_cause(tmp_path, form, file, content, message):
    (WRITERS[form](tmp_path, SHOTS) / file).write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        read_labels(tmp_path)
    assert str(tmp_path / file) in str(caught.value)


def test_download_script_is_never_run(tmp_path):
    with (write_yolo(tmp_path, SHOTS) / "data.yaml").open("a") as file:
        file.write(f"download: |\n  open(r'{tmp_path}/ran', 'w')\n")
        file.write(f"extra: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n")
    assert_reads_as(read_labels(tmp_path), SHOTS)
    assert not (tmp_path / "ran").exists()


def test_xml_entities_are_never_expanded(tmp_path):
    (tmp_path / "secret").write_text("hidden words")
    prologue = f'<!DOCTYPE annotation [<!ENTITY e SYSTEM "{(tmp_path / "secret").as_uri()}">]>'
    (write_voc(tmp_path, SHOTS) / "val/a.xml").write_text(
        prologue + voc_text(SHOTS[3]).replace("zebra", "&e;")
    )
    with pytest.raises(InputError, match="entities") as caught:
        read_labels(tmp_path)
    assert "hidden words" not in str(caught.value)


@pytest.mark.parametrize(
    ("folder", "images", "boxes", "classes", "declared"),
    [
        ("ap10k", 2, 2, ["antelope", "jaguar"], 54),
        ("camera_traps", 4, 4, ["hippopotamus"], None),
        ("yolo", 13, 116, ["fish", "puffin", "shark", "starfish", "stingray"], 7),
        ("voc", 16, 17, ["raccoon"], 1),
    ],
)
def test_real_samples(real_data, folder, images, boxes, classes, declared):
    summary = vars(summarise(read_labels(real_data / "samples" / folder)))
    assert (summary["images"], summary["boxes"], summary["classes"]) == (images, boxes, classes)
    assert declared in (None, len(summary["declared_classes"]))


def test_stated_yolo_path_wins_over_a_namesake_beside_the_file(tmp_path):
    write_yolo(tmp_path / "v2", SHOTS)
    path = write_yolo(tmp_path / "v1", SHOTS[1:]) / "data.yaml"
    path.write_text("path: ../v2\ntrain: train/images\nval: val/images\nnames: [gnu, zebra]")
    assert_reads_as(read_labels(path), SHOTS)


def test_coco_ignore_flag_and_relative_boxes(tmp_path):
    def change(coco):
        del coco["annotations"][0]["bbox"]
        coco["annotations"][0]["bbox_relative"] = [1 / 8, 1 / 6, 3 / 8, 1 / 3]
        coco["annotations"][1]["ignore"] = 1

    edit_json(write_coco(tmp_path, SHOTS) / "train.json", change)
    labels = read_labels(tmp_path)
    assert_reads_as(labels, SHOTS)
    assert labels.images("train")[0].ignored.tolist() == [False, True]


def test_stray_xml_does_not_take_a_picture_that_has_its_own(tmp_path):
    (write_voc(tmp_path, SHOTS) / "val/copy.xml").write_text(voc_text(SHOTS[0]))
    labels = read_labels(tmp_path)
    assert_reads_as(labels, SHOTS)
    assert problem(labels, "not found").examples == [str(tmp_path / "val/copy.xml")]


def test_accents_match_as_macos_stores_them(tmp_path):
    write_coco(tmp_path, [*SHOTS, Shot("\u00e9.jpg")])
    (tmp_path / "train/\u00e9.jpg").rename(tmp_path / "train/e\u0301.jpg")
    assert len(read_labels(tmp_path).images()) == 6


def test_two_folders_that_fit_equally_are_refused(tmp_path):
    write_coco(tmp_path, SHOTS[:3], "labels.json", "one")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    with pytest.raises(InputError, match="could be those in"):
        read_labels(tmp_path)


@pytest.mark.parametrize(
    ("degrees", "box"), [(90, (30, 10, 50, 50)), (-45, (18.79, 8.79, 61.21, 51.21))]
)
def test_cvats_rotated_box_gives_the_box_around_it(tmp_path, degrees, box):
    shots = [Shot("r.jpg", [("gnu", 20, 20, 60, 40)]), SHOTS[4]]
    edit_json(
        write_coco(tmp_path / "coco", shots) / "train.json",
        lambda coco: coco["annotations"][0].update(attributes={"rotation": degrees}),
    )
    angle = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute>"
    path = write_voc(tmp_path / "voc", shots) / "train/r.xml"
    path.write_text(path.read_text().replace("</object>", f"{angle}</attributes></object>"))
    for form in ("coco", "voc"):
        assert_reads_as(read_labels(tmp_path / form), [Shot("r.jpg", [("gnu", *box)]), SHOTS[4]])


def test_a_second_animal_without_a_box_is_not_background(tmp_path):
    lost = {"image_id": 2, "category_id": 1, "bbox": []}
    edit_json(write_coco(tmp_path, SHOTS) / "train.json", lambda c: c["annotations"].append(lost))
    assert_reads_as(read_labels(tmp_path), [shot for shot in SHOTS if shot.name != "b.jpg"])


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_windows_1252(tmp_path, form):
    shots = [Shot(f"{split}.jpg", [("rådjur", 1, 1, 9, 9)], split) for split in ("train", "val")]
    for path in WRITERS[form](tmp_path, shots).glob("*.*"):
        path.write_bytes(path.read_text().replace("\\u00e5", "å").encode("cp1252"))
    assert_reads_as(read_labels(tmp_path), shots)


@pytest.mark.parametrize(
    ("info", "times"),
    [({}, ["2010-08-07 01:04:14", None]), ({"description": "From roboflow.com"}, [None, None])],
)
def test_coco_gives_frames_and_the_cameras_times(tmp_path, info, times):
    path = write_coco(tmp_path, SHOTS) / "val.json"
    coco = json.loads(path.read_text()) | {"info": info}
    coco["images"][0] |= {"frame_num": 0, "date_captured": "2010:08:07 01:04:14"}
    coco["images"][1] |= {"frame_num": "2", "datetime": "07/08/2010 01:04:15"}
    entries = read_coco_file(path, coco, Renaming()).entries
    assert [entry.frame for entry in entries] == [0, 2]
    assert [entry.time for entry in entries] == times


@pytest.mark.parametrize("folder", ["crops", "DeletedFiles"])
def test_copies_that_programs_made_are_not_labelled_pictures(tmp_path, folder):
    write_yolo(tmp_path, SHOTS)
    copy = save_image(tmp_path / "train/images" / folder / "copy.jpg")
    if folder == "crops":
        copy.with_name(".mmrtad-output").touch()
    labels = read_labels(tmp_path)
    assert_reads_as(labels, SHOTS)
    assert not labels.problems
