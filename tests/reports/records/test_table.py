"""The record table and the review list."""

import json
import random
from datetime import timedelta
from fractions import Fraction

import pytest
from camera_files import save_frame
from helpers import python
from label_files import write_table
from PIL import Image
from record_files import START, box, entry, make_records, read_rows, review, write_results

import mmrtad
from mmrtad.errors import InputError
from mmrtad.inference.video.frames import video_writer
from mmrtad.reports.records import json_stream

ROCK = (0.7, 0.7, 0.1, 0.1)
KEY = ("Station", "Species", "DateTimeOriginal")


@pytest.mark.parametrize("gap", [30, 60])
def test_camtraprs_own_sample(real_data, tmp_path, gap):
    root = real_data / "samples/stations"
    entries = [
        entry(path.relative_to(root).as_posix(), None, box(path.parent.name))
        for path in root.rglob("*.JPG")
    ]
    rows = make_records(tmp_path, entries, *KEY, images=root, gap=gap)
    assert len(rows) == 39 and rows == read_rows(real_data / "samples/stations_expected.csv", *KEY)


@pytest.mark.parametrize("gap_from", ["end", "start"])
@pytest.mark.parametrize("gap", [0, 1, 7, 30])
def test_records_agree_with_a_plain_rule(tmp_path, gap, gap_from):
    rng = random.Random(gap)
    minutes = {"deer": range(0, 400, 2), "fox": range(1, 400, 2)}
    seen = [(f"ST{rng.randrange(3)}", name, rng.choice(minutes[name])) for name in [*minutes] * 100]
    expected = []
    for *where, minute in sorted(set(seen)):
        earlier = expected if gap_from == "start" else seen
        if all(not 0 < minute - other < gap for *there, other in earlier if there == where):
            expected.append((*where, minute))
    entries = [entry(f"{s}/{i}.jpg", 60 * m, box(name)) for i, (s, name, m) in enumerate(seen)]
    rows = make_records(tmp_path, entries, *KEY, gap=gap, gap_from=gap_from)
    assert rows == [(s, name, str(START + timedelta(minutes=m))) for s, name, m in expected]


def test_a_rows_columns(tmp_path):
    entries = [
        entry("ST01/DCIM/100RECNX/1.jpg", 0, box(score=0.6)),
        entry("ST01/DCIM/100RECNX/2.jpg", 90, box(), box(score=0.5), box(score=0.4)),
        entry("ST01/DCIM/100RECNX/3.mp4", 5490, *(box(frame_number=n) for n in (0, 5, 5, 5, 9))),
    ]
    first, second = make_records(tmp_path, entries)
    folder = "ST01/DCIM/100RECNX"
    assert list(first.values()) == [
        *("ST01", "deer", "2024-05-01 00:00:00", "2024-05-01", "00:00:00", "0", *["0.0"] * 3),
        *((tmp_path / "card" / folder).as_posix(), "1.jpg", "2", "2024-05-01 00:01:30", "2"),
        *("model", "0.9", "FALSE", "FALSE", f"{folder}/2.jpg", f"{folder}/1.jpg|{folder}/2.jpg"),
    ]
    assert (second["delta.time.secs"], second["delta.time.hours"]) == ("5400", "1.5")
    assert second["Count"] == "3"


def test_a_burst_votes_and_a_later_animal_does_not(tmp_path):
    names = {0: "deer", 1: "fox", 2: "deer", 3: "animal", 4: "person", 40: "badger"}
    entries = [entry(f"A/{second}.jpg", second, box(name)) for second, name in names.items()]
    rows = make_records(tmp_path, entries, "Species", "n_images")
    assert rows == [("badger", "1"), ("deer", "4"), ("person", "1")]


def test_no_file_is_dropped_in_silence(tmp_path):
    entries = [
        entry("A/empty.jpg", 0, box(score=0.09)),
        entry("A/faint.jpg", 100, box(score=0.1)),
        entry("A/unknown.jpg", 200, box("UNID")),
        entry("A/broken.jpg", 300, failure="cut short", detections=None),
        entry("A/timeless.jpg", None, box()),
    ]
    assert make_records(tmp_path, entries) == []
    assert review(tmp_path) == [
        ("A/faint.jpg", "unsure"),
        ("A/unknown.jpg", "unsure"),
        ("A/broken.jpg", "failed"),
        ("A/timeless.jpg", "no time"),
    ]
    assert make_records(tmp_path, entries, "FileName", threshold=0.1) == [("faint.jpg",)]


def test_a_persons_tags_outrank_the_models(tmp_path):
    seconds = {"1": 0, "2": 1, "3": 9000, "5": 30000}
    entries = [entry(f"a/{name}.jpg", second, box()) for name, second in seconds.items()]
    entries.append(entry("a/4.jpg", 20005))
    rows = [
        ("File", "RelativePath", "Species", "Count", "Site", "DateTime"),
        ("1.JPG", "a", "Fox", "", "Oak ridge", "2024-06-01 00:00:00"),
        ("2.JPG", "a", "", "", "Oak ridge", "45445.5"),
        ("3.JPG", "a", "empty", "", "Oak ridge", ""),
        ("4.JPG", "a", "DEER", "1,200", "Oak ridge", "2024-05-01 05:33"),
    ]
    tags = write_table(tmp_path / "tags.csv", rows)
    assert make_records(tmp_path, entries, *KEY, "Count", "IdentifiedBy", species=tags) == [
        ("Oak ridge", "Fox", "2024-06-01 00:00:00", "1", "person"),
        ("Oak ridge", "deer", "2024-05-01 05:33:25", "1200", "person"),
        ("Oak ridge", "deer", "2024-05-01 08:20:00", "1", "model"),
        ("Oak ridge", "deer", "2024-06-02 12:00:00", "1", "model"),
    ]
    write_table(tags, [("file", "species"), ("a/1.jpg", "fox")])
    rows = make_records(tmp_path, entries[:2], "Species", "n_images", species=tags)
    assert rows == [("fox", "2")]


def test_species_are_renamed_and_dropped(tmp_path):
    names = ["roe", "red", "cow"]
    entries = [entry(f"A/{name}/1.jpg", 60 * i, box("animal")) for i, name in enumerate(names)]
    options = dict(species_level=1, rename={"roe": "deer", "red": "deer"})
    assert make_records(tmp_path, entries, *KEY[:2], drop="Cow", **options) == [("A", "deer")]
    with pytest.raises(InputError, match="--drop names 'elk'"):
        make_records(tmp_path, entries, drop="elk", **options)


def test_a_rock_is_marked_and_neither_lost_nor_counted_beside_an_animal(tmp_path):
    entries = [entry(f"A/{i}.jpg", 7200 * i, box(at=ROCK)) for i in range(30)]
    entries[5]["detections"].append(box(score=0.6))
    tags = write_table(tmp_path / "tags.csv", [("file", "species"), ("A/6.jpg", "deer")])
    rows = make_records(tmp_path, entries, "LikelyFalseAlarm", "Count", species=tags)
    assert rows == [("FALSE" if i in (5, 6) else "TRUE", "1") for i in range(30)]
    assert [reason for _, reason in review(tmp_path)] == ["likely false alarm"] * 29


@pytest.mark.parametrize(("seconds", "stations"), [(30, 1), (7200, 2)])
def test_one_long_visit_or_several_stations_make_no_rock(tmp_path, seconds, stations):
    entries = [entry(f"ST{i % stations}/{i}.jpg", seconds * i, box(at=ROCK)) for i in range(30)]
    assert set(make_records(tmp_path, entries, "LikelyFalseAlarm")) == {("FALSE",)}


def test_few_true_boxes_are_taken_for_rocks(real_data, tmp_path):
    entries = {}
    for split in ("train", "val"):
        labels = json.loads((real_data / f"missouri/{split}.json").read_text())
        images = {image["id"]: image for image in labels["images"]}
        for true in labels["annotations"]:
            image = images[true["image_id"]]
            sides = [image["width"], image["height"]] * 2
            at = [value / side for value, side in zip(true["bbox"], sides, strict=True)]
            own = entries.setdefault(image["file_name"], entry(image["file_name"], None))
            own["detections"].append(box("animal", at=at))
    make_records(tmp_path, list(entries.values()), images=real_data / "missouri")
    marked = [file for file, reason in review(tmp_path) if reason == "likely false alarm"]
    assert len(entries) > 700 and len(marked) <= len(entries) / 100


def test_a_reset_clock_is_pointed_out(tmp_path):
    days = [0, 1, -400, -399]
    entries = [entry(f"A/IMG_{i}.jpg", day * 86400, box()) for i, day in enumerate(days)]
    rows = make_records(tmp_path, entries, "FileName", "ClockSuspect")
    assert [name for name, is_suspect in rows if is_suspect == "TRUE"] == ["IMG_2.jpg", "IMG_3.jpg"]
    assert review(tmp_path) == [("A/IMG_2.jpg", "clock reset"), ("A/IMG_3.jpg", "clock reset")]


def test_speciesnets_own_output_from_another_computer(tmp_path):
    fox, blank = "a1;mammalia;carnivora;canidae;vulpes;vulpes;red fox", "b2;;;;;;blank"
    cases = [(fox, [box("animal", 0.3)]), (fox, []), (blank, []), (blank, [box("animal")])]
    predictions = [
        {"filepath": f"D:\\cards\\ST01\\{i}.jpg", "prediction": name, "detections": boxes}
        | {"prediction_score": 0.8}
        for i, (name, boxes) in enumerate(cases)
    ]
    predictions.append({"filepath": "D:\\cards\\ST01\\4.jpg", "failures": ["DETECTOR"]})
    for i in range(5):
        save_frame(tmp_path / f"ST01/{i}.jpg", 1, second=3600 * i)
    (tmp_path / "s.json").write_text(json.dumps({"predictions": predictions}), "utf-16")
    events = mmrtad.records(tmp_path / "s.json", out=tmp_path / "r.csv").events
    assert [(e.station, e.species, e.start.hour) for e in events] == [
        ("ST01", "red fox", 0),
        ("ST01", "red fox", 1),
    ]
    assert review(tmp_path) == [("ST01/3.jpg", "unsure"), ("ST01/4.jpg", "failed")]


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    entries = [entry("=A/+1.jpg", 0, box("@rådjur")), entry("-2.jpg", None, box("=1+1"))]
    columns = "Station", "Species", "FileName", "BestPicture", "Files"
    assert make_records(tmp_path, entries, *columns) == [
        ("'=A", "'@rådjur", "'+1.jpg", "'=A/+1.jpg", "'=A/+1.jpg")
    ]
    assert read_rows(tmp_path / "r.review.csv", "File", "Detail") == [("'-2.jpg", "'=1+1")]
    assert (tmp_path / "r.csv").read_bytes().startswith(b"\xef\xbb\xbf")


@pytest.mark.parametrize("chunk", [1, 7, 100])
def test_json_is_read_whole_wherever_a_chunk_ends(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(json_stream, "_CHUNK", chunk)
    content = {"n": 12345.678e-3, "images": [{"a": ["é", 1.5]}, 7] * 20, "none": [], "z": True}
    (tmp_path / "a.json").write_text(json.dumps(content, indent=1), "utf-8-sig")
    assert list(json_stream.stream_object(tmp_path / "a.json", ("images", "none"))) == [
        ("n", content["n"]),
        *(("images", item) for item in content["images"]),
        ("z", True),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "ends too early"),
        ('{"images": [{"file": "a.jpg", "detections": []}', "ends too early"),
        ('{"images": [{"file": "a.jpg", "dete', "unterminated string"),
        ('{"images": []} {}', "more after its end"),
        ('{"images": [' + "[" * 100_000, "nested too deeply"),
        ("[]", "expecting '{'"),
        ("{}", "lists no files"),
        ('{"images": [{"file_name": "a.jpg"}]}', "'file' is missing"),
        ('{"images": [{"file": 7}]}', "wrong kind"),
        ([entry("a.jpg", 0, box(at=(5, 5, 90, 90)))], "boxes in pixels"),
        ([entry("a.jpg", 0, box(score=float("nan")))], "no number"),
        ([entry("a.jpg", 0), entry("a.jpg", 0)], "lists a.jpg twice"),
        ([entry("a.jpg", None, box())], "--images"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_results_get_one_sentence_and_no_output(tmp_path, content, message):
    path = tmp_path / "results.json"
    path.write_text(content) if isinstance(content, str) else write_results(tmp_path, content)
    with pytest.raises(InputError, match=rf"results\.json.*{message}"):
        mmrtad.records(path, out=tmp_path / "r.csv")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["r.csv", "r.review.csv", "r.html"])
def test_someone_elses_file_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("notes")
    with pytest.raises(InputError, match=f"{name} already exists"):
        make_records(tmp_path, [entry("a.jpg", 0)])


def test_the_command_needs_no_torch(tmp_path):
    path = write_results(tmp_path, [entry("A/1.jpg", 0, box())], pictures=True)
    arguments = ["records", str(path), "--out", str(tmp_path / "r.csv")]
    script = f"from mmrtad.commands.main import main; main({arguments}); import sys"
    printed = python("-c", f"{script}; print({{'torch', 'mmdet'}} & set(sys.modules))").stdout
    assert printed.startswith("1 independent records") and printed.endswith("set()\n")


def test_times_are_read_from_the_files_where_the_results_have_none(tmp_path):
    save_frame(tmp_path / "card/A/1.jpg", 1, second=5)
    with video_writer(
        tmp_path / "card/A/2.mp4", (32, 32), Fraction(5), "2024-06-01 02:03:04"
    ) as add:
        add(Image.new("RGB", (32, 32)), 0)
    (tmp_path / "card/A/3.mp4").write_text("damaged")
    entries = [entry(f"A/{name}", None, box()) for name in ("1.jpg", "2.mp4", "3.mp4")]
    entries.append(entry("A/4.jpg", None, box(), datetime="2024:07:01 08:00:00"))
    rows = make_records(tmp_path, entries, "DateTimeOriginal")
    assert rows == [("2024-05-01 00:00:05",), ("2024-06-01 02:03:04",), ("2024-07-01 08:00:00",)]
    assert review(tmp_path) == [("A/3.mp4", "no time")]
