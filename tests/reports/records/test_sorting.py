"""`--sorted`, and the loop from a person's corrections back to records and labels."""

import errno
import os
import shutil
from types import SimpleNamespace

import pytest
from camera_files import save_frame
from helpers import REPOSITORY
from label_files import boxes_by_file, problem, write_table
from record_files import box, contents, entry, make_records

import mmrtad
from mmrtad.errors import InputError
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.reading import read_labels
from mmrtad.survey.neighbours import labelled_series

FAINT = (0.5, 0.5, 0.25, 0.25)
ENTRIES = [
    entry("A/1.jpg", 0, box()),
    entry("A/2.jpg", 4000, box()),
    entry("A/3.jpg", 8000, box(score=0.3)),
    entry("A/4.jpg", 12000, box(score=0.004, at=FAINT), box(score=0.001)),
    entry("A/5.jpg", 16000),
    entry("B/6.jpg", 0, box(), box("fox", at=FAINT)),
    entry("B/7.jpg", 4000, box(score=0.3)),
]


def sort(folder, entries=ENTRIES, **options):
    columns = "FileName", "Species", "IdentifiedBy"
    pictures = not (folder / "card").exists()
    return make_records(
        folder, entries, *columns, pictures=pictures, sorted=folder / "s", **options
    )


def copies(folder):
    return sorted(name for name in contents(folder / "s") if name.endswith(".jpg"))


def drag(folder, source, target):
    (folder / "s" / target).mkdir(exist_ok=True)
    shutil.move(folder / "s" / source, folder / "s" / target)


def test_copies_are_exact_and_a_rerun_changes_nothing(tmp_path):
    sort(tmp_path)
    card, first = contents(tmp_path / "card"), contents(tmp_path / "s")
    assert copies(tmp_path) == [
        *("A/deer/1.jpg", "A/deer/2.jpg", "A/empty/4.jpg", "A/empty/5.jpg", "A/unsure/3.jpg"),
        *("B/deer/6.jpg", "B/fox/6.jpg", "B/unsure/7.jpg"),
    ]
    assert first["A/deer/1.jpg"] == card["A/1.jpg"]
    original, copy = (tmp_path / "card/A/1.jpg").stat(), (tmp_path / "s/A/deer/1.jpg").stat()
    assert copy.st_mtime == original.st_mtime and copy.st_ino != original.st_ino
    (tmp_path / "s/A/deer/2.jpg").unlink()
    sort(tmp_path)
    assert (contents(tmp_path / "card"), contents(tmp_path / "s")) == (card, first)


def test_moves_are_a_persons_tags_and_are_never_undone(tmp_path):
    sort(tmp_path)
    drag(tmp_path, "A/deer/2.jpg", "A/empty")
    drag(tmp_path, "A/empty/4.jpg", "A/badger")
    (tmp_path / "s/B/fox/6.jpg").unlink()
    corrected = copies(tmp_path)
    for _ in range(2):
        assert sort(tmp_path) == [
            ("4.jpg", "badger", "person"),
            ("1.jpg", "deer", "model"),
            ("6.jpg", "deer", "person"),
        ]
        assert copies(tmp_path) == corrected
    sort(tmp_path, threshold=0.2)
    assert copies(tmp_path) == sorted(name.replace("unsure", "deer") for name in corrected)


def test_corrections_are_learnt_with_the_stored_boxes(tmp_path):
    sort(tmp_path)
    drag(tmp_path, "A/deer/2.jpg", "A/empty")
    drag(tmp_path, "A/unsure/3.jpg", "A/deer")
    drag(tmp_path, "A/empty/4.jpg", "B/fox")
    save_frame(tmp_path / "s/A/deer/new.jpg", 99)
    labels = read_labels(tmp_path / "s")
    assert boxes_by_file(labels, tmp_path / "s") == {
        "A/deer/1.jpg": ["deer"],
        "A/empty/2.jpg": [],
        "A/deer/3.jpg": ["deer"],
        "B/fox/4.jpg": ["fox"],
        "A/empty/5.jpg": [],
    }
    (found,) = [image for image in labels.images() if image.path.endswith("4.jpg")]
    assert found.boxes.tolist() == [[64, 48, 96, 72]] and found.location == "A"
    assert problem(labels, "added or renamed").count == 1


def test_pictures_still_to_be_named_are_no_class_beside_species(tmp_path):
    sort(tmp_path, [entry(f"A/{i}.jpg", 4000 * i, box("animal")) for i in range(4)])
    assert read_labels(tmp_path / "s").classes == ["animal"]
    drag(tmp_path, "A/animal/0.jpg", "A/fox")
    assert boxes_by_file(read_labels(tmp_path / "s"), tmp_path / "s") == {"A/fox/0.jpg": ["fox"]}
    assert len(read_labels(tmp_path / "s", LabelOptions(rename="fox=animal")).images()) == 4


def test_a_repeated_box_is_an_animal_until_its_pictures_are_called_empty(tmp_path):
    entries = [entry(f"A/{i}.jpg", 4000 * i, box(at=FAINT)) for i in range(20)]
    entries[0]["detections"].append(box(score=0.3, at=(0, 0, 0.5, 0.5)))
    sort(tmp_path, entries)

    def objects():
        (image,) = [i for i in read_labels(tmp_path / "s").images() if i.path.endswith("/0.jpg")]
        return image.boxes[~image.ignored].tolist()

    assert objects() == [[64, 48, 96, 72]]
    for i in range(1, 6):
        drag(tmp_path, f"A/deer/{i}.jpg", "A/empty")
    assert objects() == [[0, 0, 64, 48]]


@pytest.mark.parametrize("tool", ["folders", "timelapse"])
def test_detects_own_results_come_back_as_labels(tmp_path, tool):
    card = tmp_path / "ST01"
    shutil.copytree(REPOSITORY / "tests/released/job-v1/card", card)
    model = REPOSITORY / "tests/released/export-v1.onnx"
    mmrtad.detect(model, card, out=card / "results.json")
    result = mmrtad.records(card / "results.json", out=card / "r.csv", sorted=tmp_path / "s")
    assert result.stations == ["ST01"] and result.review["failed"] == 1
    assert (tmp_path / "s/ST01/unsure/b_empty.jpg").exists()
    if tool == "folders":
        data = tmp_path / "s"
        for name, folder in (("b_empty.jpg", "ST01/fox"), ("e.jpg", "ST01/empty")):
            first, *others = data.rglob(name)
            drag(tmp_path, first, folder)
            for other in others:
                other.unlink()
    else:
        data = card
        rows = [("File", "Species"), ("b_empty.jpg", "fox"), ("e.jpg", "empty")]
        write_table(card / "TimelapseData.csv", rows)
    boxes = {os.path.basename(k): v for k, v in boxes_by_file(read_labels(data), data).items()}
    assert boxes["b_empty.jpg"][0] == "fox" and boxes["e.jpg"] == []


def test_namesakes_and_a_second_card_never_replace_a_copy(tmp_path):
    entries = [entry(f"A/DCIM/{n}RECNX/1.jpg", n, box()) for n in (100, 101)]
    sort(tmp_path, entries)
    first = [data for name, data in contents(tmp_path / "card").items() if name.endswith(".jpg")]
    second = save_frame(tmp_path / "card" / entries[0]["file"], 77)
    sort(tmp_path, entries[:1])
    copied = {contents(tmp_path / "s")[name] for name in copies(tmp_path)}
    assert copied == {*first, (tmp_path / second).read_bytes()} and len(copied) == 3
    assert len(read_labels(tmp_path / "s").images()) == 3


@pytest.mark.parametrize(
    "name", ["..", "../../up", "/abs", "a\\b", "C:", ".hidden", "con", "x" * 300]
)
def test_any_name_stays_one_folder_inside(tmp_path, name):
    tags = write_table(tmp_path / "t.csv", [("file", "species", "site"), ("A/2.jpg", "fox", name)])
    sort(tmp_path, [entry("A/1.jpg", 0, box(name)), entry("A/2.jpg", 99, box())], species=tags)
    assert [path.count("/") for path in copies(tmp_path)] == [2, 2]
    assert len(list(tmp_path.rglob("*.jpg"))) == 4


def test_a_full_disk_is_one_sentence_and_a_rerun_finishes(tmp_path, monkeypatch):
    copy = shutil.copyfileobj

    def fills_up(source, target):
        if "fox" in target.name:
            target.write(b"half")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
        with pytest.raises(InputError, match="No space left on device; the copies need"):
            sort(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", fills_up)
        with pytest.raises(InputError, match=r"6\.jpg: No space left"):
            sort(tmp_path)
    assert not [name for name in contents(tmp_path / "s") if "6.jpg" in name]
    assert {by for *_, by in sort(tmp_path)} == {"model"} and len(copies(tmp_path)) == 8


@pytest.mark.parametrize(("folder", "message"), [("card", "original"), ("card/A", "not this")])
def test_a_folder_of_originals_is_refused(tmp_path, folder, message):
    with pytest.raises(InputError, match=message):
        make_records(tmp_path, ENTRIES, pictures=True, sorted=tmp_path / folder)
    assert not (tmp_path / "r.csv").exists()


def test_a_burst_stays_whole_and_in_order_across_the_folders(tmp_path):
    for i in range(6):
        save_frame(tmp_path / f"card/A/{i}.jpg", 1, place=i, grain=i)
    sort(tmp_path, [entry(f"A/{i}.jpg", None, box(score=0.9 * (i % 2))) for i in range(6)])
    images = sorted(read_labels(tmp_path / "s").images(), key=lambda image: image.frame)
    assert [os.path.basename(image.path) for image in images] == [f"{i}.jpg" for i in range(6)]
    assert len({image.sequence for image in images}) == 1
    assert labelled_series(images) == [list(range(6))]
