import json

import pytest
from label_files import problem, save_image

from mmrtad.errors import InputError
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.reading import read_labels

BOX = [0.25, 0.5, 0.5, 0.25]
FOUND = {
    "gnu/1.jpg": [("1", 0.9), ("1", 0.3), ("1", 0.05), ("2", 0.9)],
    "gnu/2.jpg": [("1", 0.3)],
    "zebra/1.jpg": [("1", 0.8)],
    "empty/3.jpg": [("1", 0.1)],
    "empty/4.jpg": [("1", 0.95)],
}
ROWS = [(name, name.partition("/")[0]) for name in FOUND]


def write_results(root, found=FOUND):
    images = [
        {
            "file": name.replace("/", "\\"),
            "detections": [{"category": c, "conf": p, "bbox": BOX} for c, p in boxes],
        }
        for name, boxes in found.items()
    ]
    for name in found:
        save_image(root / name)
    content = {"images": images, "detection_categories": {"1": "animal", "2": "person"}}
    (root / "md.json").write_text(json.dumps(content))
    return root / "md.json"


def assert_expected(labels):
    by_name = {"/".join(p.path.replace("\\", "/").split("/")[-2:]): p for p in labels.images()}
    assert by_name.keys() == {"gnu/1.jpg", "zebra/1.jpg", "empty/3.jpg"}
    assert labels.classes == ["gnu", "zebra"]
    assert by_name["gnu/1.jpg"].boxes.tolist() == [[20, 30, 60, 45]] * 2
    assert by_name["gnu/1.jpg"].ignored.tolist() == [False, True]
    assert by_name["zebra/1.jpg"].labels.tolist() == [1]
    assert problem(labels, "without a box").count == problem(labels, "tagged empty").count == 1
    assert "model-labelled" in labels.notes[0]


def test_species_from_folders(tmp_path):
    assert_expected(read_labels(write_results(tmp_path)))
    assert_expected(read_labels(tmp_path))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("file,species", "{file},{species}"),
        (
            "\ufeffsep=;\r\nSurvey 2026;\r\n\r\nCommon Name;File Name\r",
            " {species} ;D:\\cards\\{file}\r\n;\r",
        ),
        ("File\tRelativePath\tSpecies", '"{name}"\t{species}\t{species}'),
    ],
)
def test_species_from_tables_as_people_save_them(tmp_path, header, row):
    lines = [
        row.format(file=file, name=file.partition("/")[2], species=species)
        for file, species in ROWS
    ]
    (tmp_path / "tags.csv").write_bytes("\n".join([header, *lines]).encode())
    assert_expected(
        read_labels(write_results(tmp_path), LabelOptions(species=tmp_path / "tags.csv"))
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,species\n1.jpg,gnu\n", "give each file's folder"),
        (b"a,b\n1.jpg,gnu\n", "no header row"),
        (b"file,species\ngnu/1.jpg,gn\xfa\n", "not UTF-8"),
        (b"file,species\ngnu/1.jpg,gnu, blue\n", "more cells"),
        (b"file,species\nother.jpg,gnu\n", "No file"),
    ],
)
def test_ambiguous_table_says_why(tmp_path, content, message):
    (tmp_path / "tags.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_labels(write_results(tmp_path), LabelOptions(species=tmp_path / "tags.csv"))


def test_two_species_in_one_picture_are_not_guessed_at(tmp_path):
    (tmp_path / "tags.csv").write_text(
        "file,species\ngnu/1.jpg,gnu\ngnu/1.jpg,zebra\nzebra/1.jpg,zebra\n"
    )
    labels = read_labels(write_results(tmp_path), LabelOptions(species=tmp_path / "tags.csv"))
    assert labels.classes == ["zebra"] and problem(labels, "several species").count == 1


def test_camera_folders_are_not_species(tmp_path):
    with pytest.raises(InputError, match="--species"):
        read_labels(write_results(tmp_path, {"DCIM/100RECNX/1.jpg": [("1", 0.9)]}))


def test_table_beside_the_results_is_used_unasked(tmp_path):
    (tmp_path / "cameras.csv").write_text("camera,latitude\nA,1.5\n")
    assert_expected(read_labels(write_results(tmp_path)))
    (tmp_path / "tags.csv").write_text("file,species\ngnu/1.jpg,wildebeest\n")
    labels = read_labels(tmp_path)
    assert labels.classes == ["wildebeest"] and "tags.csv" in labels.notes[0]


def test_unknown_is_not_a_species(tmp_path):
    labels = read_labels(write_results(tmp_path, FOUND | {"Unknown/5.jpg": [("1", 0.9)]}))
    assert_expected(labels)
