"""Camtrap DP, out and in."""

import json
import re
from datetime import datetime

import pytest
from helpers import block, command
from label_files import boxes_by_file, problem, write_table
from record_files import box, contents, entry, make_records, read_rows, review, write_results

from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels
from mmrtad.survey import camtrap_dp

HEADER = ("Station", "Latitude", "Longitude", "Start", "End", "Time zone")
ROWS = [
    ("A", "51.5", "-4.25", "2024-03-01", "2024-05-01 12:00", "Europe/Berlin"),
    ("A", "51.5", "-4.25", "2024-05-01 12:00", "2024-06-01", "Europe/Berlin"),
    ("=B", "-3", "20", "", "", "-03:30"),
    ("idle", "1", "2", "2024-05-01", "2024-05-02", "UTC"),
]
ENTRIES = [
    entry("A/1.jpg", 0, box("Vulpes vulpes"), box("Vulpes vulpes", at=(0.75, 0.5, 0.3, 0.25))),
    entry("A/2..jpg", 90, box("Vulpes vulpes")),
    entry("A/3.jpg", 50000),
    entry("A/4.jpg", 60000, box("person")),
    entry("A/5.jpg", 70000, box(score=0.3)),
    entry("A/6.jpg", 80000, failure="cut short", detections=None),
    entry("A/7.jpg", None, box()),
    entry("=B/1.jpg", 7200, box("=cat")),
]


def write_package(folder, rows=ROWS, entries=ENTRIES):
    table = write_table(folder / "d.csv", [HEADER, *rows])
    make_records(folder, entries, pictures=True, camtrap_dp=folder / "p", deployments=table)
    return folder / "p"


def read_back(package, table, *columns):
    path = package / "datapackage.json"
    rows = camtrap_dp.read_rows(path, json.loads(path.read_text()), table)
    return [tuple(row[column] for column in columns) for row in rows]


def test_a_package_reads_back_as_it_was_written(tmp_path):
    package = write_package(tmp_path)
    assert read_back(package, "deployments", "deploymentID", "longitude", "deploymentStart") == [
        ("A (row 2)", "-4.25", "2024-03-01T00:00:00+01:00"),
        ("A (row 3)", "-4.25", "2024-05-01T12:00:00+02:00"),
        ("=B", "20.0", "2024-05-01T02:00:00-03:30"),
        ("idle", "2.0", "2024-05-01T00:00:00+00:00"),
    ]
    columns = "observationLevel", "observationType", "scientificName", "count", "eventEnd"
    assert read_back(package, "observations", *columns) == [
        ("event", "animal", "=cat", "1", "2024-05-01T02:00:00-03:30"),
        ("event", "animal", "Vulpes vulpes", "2", "2024-05-01T00:01:30+01:00"),
        ("event", "human", "Homo sapiens", "1", "2024-05-01T16:40:00+02:00"),
        ("media", "animal", "=cat", "1", "2024-05-01T02:00:00-03:30"),
        *[("media", "animal", "Vulpes vulpes", "1", "2024-05-01T00:00:00+01:00")] * 2,
        ("media", "animal", "Vulpes vulpes", "1", "2024-05-01T00:01:30+01:00"),
        ("media", "blank", "", "", "2024-05-01T13:53:20+02:00"),
        ("media", "human", "Homo sapiens", "1", "2024-05-01T16:40:00+02:00"),
        ("media", "unknown", "", "", "2024-05-01T19:26:40+02:00"),
        ("media", "unclassified", "", "", "2024-05-01T22:13:20+02:00"),
    ]
    assert read_rows(package / "observations.csv", "scientificName")[0] == ("'=cat",)
    labels = read_labels(package)
    assert sorted(boxes_by_file(labels, package).values()) == [
        *([], ["=cat"], ["Vulpes vulpes"], ["Vulpes vulpes"] * 2)
    ]
    (pair,) = [image for image in labels.images() if len(image.boxes) == 2]
    assert pair.boxes[1].tolist() == [96, 48, 128, 72] and pair.location == "A"
    assert problem(labels, "not on disk").count == 1
    assert contents(tmp_path / "card")["A/4.jpg"] not in contents(package).values()


def test_the_tables_meet_the_standards_own_schemas(tmp_path, real_data):
    package, tables = write_package(tmp_path), {}
    for name in camtrap_dp.COLUMNS:
        path = real_data / f"samples/camtrap_dp/schemas/{name}-table-schema.json"
        schema, tables[name] = json.loads(path.read_text()), read_rows(package / f"{name}.csv")
        assert list(tables[name][0]) == [field["name"] for field in schema["fields"]]
        for field in schema["fields"]:
            rules = field.get("constraints", {})
            cells = [row[field["name"]] for row in tables[name]]
            assert all(cells) or not rules.get("required")
            assert len(set(cells)) == len(cells) or not rules.get("unique")
            for cell in filter(None, cells):
                assert cell in rules.get("enum", [cell]) and re.match(
                    rules.get("pattern", ""), cell
                )
                if field["type"] in ("number", "integer"):
                    assert rules.get("minimum", -1e9) <= float(cell) <= rules.get("maximum", 1e9)
                if field["type"] == "datetime":
                    datetime.strptime(cell, field["format"])
        for key in schema.get("foreignKeys", ()):
            known = {row[key["fields"]] for row in tables[key["reference"]["resource"]]}
            assert {row[key["fields"]] for row in tables[name]} <= {*known, ""}


def test_the_standards_example(real_data):
    labels = read_labels(real_data / "samples/camtrap_dp")
    assert (
        labels.classes == ["Ardea"] and [len(image.boxes) for image in labels.images()] == [1] * 10
    )
    assert problem(labels, "not on disk").count == 413


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("C", "1", "2", "", "", "UTC"), "no row for the station =B"),
        (("=B", "1", "2", "2024-05-01", "2024-05-02", ""), "gives no time zone for =B"),
        (("=B", "", "2", "", "", "UTC"), "gives no latitude for =B"),
    ],
)
def test_no_place_or_zone_is_invented(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        write_package(tmp_path, [*ROWS[:2], row])
    assert not (tmp_path / "p").exists() and not (tmp_path / "r.csv").exists()


def test_a_file_outside_its_deployments_is_kept_and_marked(tmp_path):
    package = write_package(tmp_path, ROWS[:1], ENTRIES[:3])
    assert review(tmp_path) == [("A/3.jpg", "outside deployment")]
    assert read_back(package, "deployments", "timestampIssues") == [("true",)]
    assert len(read_back(package, "media", "mediaID")) == 3


def test_what_other_programs_packages_hold(tmp_path):
    package = write_package(tmp_path, entries=[entry(f"A/{i}.jpg", 60 * i) for i in range(5)])
    media = [
        (str(i), "d", path, f"2024-05-01T00:0{i}:00+02:00")
        for i, path in enumerate([*(f"media/A/{i}.jpg" for i in range(5)), "../card/A/0.jpg"])
    ]
    write_table(
        package / "media.csv", [("mediaID", "deploymentID", "filePath", "timestamp"), *media]
    )
    header = "mediaID deploymentID observationType scientificName classificationMethod"
    at, period = ("0.1", "0.1", "0.5", "0.5"), ("2024-04-30T22:03:00Z", "2024-04-30T22:03:30Z")
    observations = [
        (*header.split(), *camtrap_dp.BOX_COLUMNS, "eventStart", "eventEnd"),
        ("0", "d", "animal", "Aves", "machine", *at),
        ("0", "d", "animal", "Ardea", "human"),
        ("1", "d", "animal", "Aves", "machine", *at),
        ("1", "d", "blank", "NA", "human"),
        ("2", "d", "animal", "Ardea", "human"),
        ("", "d", "blank", "", "human", *[""] * 4, *period),
        ("5", "d", "animal", "Ardea", "human", *at),
    ]
    write_table(package / "observations.csv", observations)
    labels = read_labels(package / "datapackage.json")
    boxes = boxes_by_file(labels, package / "media/A")
    assert boxes == {"0.jpg": ["Ardea"], "1.jpg": [], "3.jpg": []}
    assert {problem(labels, words).count for words in ("a box", "without labels", "disk")} == {1}


def test_the_manuals_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_results(tmp_path / "cards", ENTRIES, pictures=True)
    write_table(tmp_path / "deployments.csv", [HEADER, *ROWS])
    for holding in ("records", "detect trap", "--camtrap-dp"):
        command(*block("docs/records.md", "bash", holding).splitlines()[-1].split()[1:])
        assert capsys.readouterr().out.startswith("3 independent records in 8 files")
    assert read_labels("sorted").classes and read_labels("package").classes
