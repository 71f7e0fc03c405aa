import pytest
from label_files import (
    WRITERS,
    Shot,
    assert_reads_as,
    boxes_by_file,
    problem,
    small_set,
    write_coco,
    write_voc,
    write_yolo,
)

import mmrtad
from mmrtad.errors import InputError
from mmrtad.labels.merging import merge_sources
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.raw import RawImage, RawLabels
from mmrtad.labels.reading import read_labels

SHOTS = small_set()
LATER = [Shot("x.jpg", [("aardvark", 1, 2, 30, 40)]), Shot("y.jpg", [("zebra", 5, 5, 9, 9)], "val")]


@pytest.mark.parametrize("form", WRITERS)
def test_sources_of_any_format_keep_their_splits_and_share_classes(tmp_path, form):
    labels = read_labels([write_yolo(tmp_path / "a", SHOTS), WRITERS[form](tmp_path / "b", LATER)])
    assert_reads_as(labels, SHOTS + LATER)
    assert labels.classes == ["gnu", "zebra", "aardvark"]


@pytest.mark.parametrize("labels", ["{split}.json", "{split}/labels.json"])
def test_each_split_given_as_a_source(tmp_path, labels):
    write_coco(tmp_path, SHOTS, labels)
    files = [tmp_path / labels.format(split=split) for split in ("train", "val")]
    assert_reads_as(read_labels(files), SHOTS)


def test_a_picture_in_two_sources_is_taken_once(tmp_path):
    first = write_coco(tmp_path / "a", SHOTS)
    assert_reads_as(read_labels([first, first / "val.json"]), SHOTS)
    copy = Shot("copy.jpg", [("lion", 40, 5, 60, 45)], "val", source=first / "train/b.jpg")
    labels = read_labels([first, write_voc(tmp_path / "b", [copy, *LATER])])
    boxes = boxes_by_file(labels, tmp_path)
    assert len(boxes) == 7 and boxes["a/train/b.jpg"] == ["gnu", None]
    assert boxes["b/train/x.jpg"] == ["aardvark"] and "lion" not in labels.classes
    assert problem(labels, "taken once").count == 1


def source(folder, *entries):
    raw = RawLabels(folder, "COCO")
    for i, (split, location, sequence) in enumerate(entries):
        raw.add_image(RawImage(str(folder / f"{i}.jpg"), split, "", None, location, sequence))
    return raw


def test_only_real_names_are_shared_between_sources(tmp_path):
    first = source(tmp_path / "a", (None, "1", "seq_7"), (None, "Oak ridge", "ASG0003041"))
    second = source(tmp_path / "b", (None, "1", "seq_7"), (None, "oak Ridge", "ASG0003041"))
    assert [(e.location, e.sequence) for e in merge_sources([first, second]).entries] == [
        ("1", "seq_7"),
        ("Oak ridge", "ASG0003041"),
        ("1 (source 2)", "seq_7 (source 2)"),
        ("Oak ridge", "ASG0003041"),
    ]


def test_only_a_source_without_splits_gets_a_made_one(tmp_path):
    declared = source(tmp_path / "a", ("train", None, None), (None, None, None))
    merged = merge_sources([declared, source(tmp_path / "b", (None, None, None))])
    assert [entry.split for entry in merged.entries] == ["train", "unlisted", None]


def test_a_place_named_like_a_split_loses_no_picture(tmp_path):
    shots = [
        Shot(f"{i}.jpg", SHOTS[1].boxes, f) for i, f in enumerate(["test site", "lake", "hill"])
    ]
    assert len(read_labels(write_voc(tmp_path, shots)).images()) == 3


@pytest.mark.parametrize("form", WRITERS)
def test_classes_are_renamed_merged_and_swapped(tmp_path, form):
    WRITERS[form](tmp_path, SHOTS)
    merged = mmrtad.check(tmp_path, rename={"Zebra": "animal", "gnu": "animal"})
    assert (merged.classes, merged.boxes) == (["animal"], 5)
    labels = read_labels(tmp_path, LabelOptions(rename=["zebra=gnu", "gnu=zebra"]))
    assert dict(zip(labels.classes, labels.box_counts(), strict=True)) == {"zebra": 3, "gnu": 2}


@pytest.mark.parametrize("options", [{"drop": "Human"}, {"rename": "human=other"}])
def test_a_person_is_known_of_under_any_name(tmp_path, options):
    write_coco(tmp_path, [*SHOTS, Shot("me.jpg", [("Human", 1, 1, 9, 9)])])
    images = read_labels(tmp_path, LabelOptions(**options)).images()
    assert [image.path for image in images if image.has_person] == [str(tmp_path / "train/me.jpg")]


def test_a_dropped_class_leaves_ignored_regions(tmp_path):
    labels = read_labels(write_voc(tmp_path, SHOTS), LabelOptions(drop="GNU"))
    boxes = boxes_by_file(labels, tmp_path)
    assert labels.classes == labels.declared_classes == ["zebra"]
    assert (boxes["train/a.jpg"], boxes["train/b.jpg"]) == (["zebra", None], [None])
    assert problem(labels, "dropped class").count == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "lion"}, "--drop names 'lion', but the classes .* are gnu, zebra"),
        ({"rename": "lion=cat"}, "--rename names 'lion'"),
        ({"rename": "gnu"}, "OLD=NEW"),
        ({"rename": ["gnu=a", "Gnu=b"]}, "two new names"),
        ({"rename": "gnu=a", "drop": "gnu"}, "both"),
        ({"drop": ["gnu", "zebra"]}, "not dropped"),
        ({"species_level": 1}, "--species-level is for MegaDetector results"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        mmrtad.check(write_coco(tmp_path, SHOTS), **options)
