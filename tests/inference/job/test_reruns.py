"""One job never spoils another, and a rerun follows the files and the options."""

import errno
import os
import shutil

import pytest
from media_files import detect, entries, paint, refused, snapshot, table

import mmrtad
from mmrtad.errors import InputError, UnreadFilesError
from mmrtad.inference.job import records
from mmrtad.inference.job.journal import open_journal
from mmrtad.inference.job.locks import Membership

DEER, FOX, FAINT, NOTHING = (255, 0, 0), (0, 255, 0), (100, 0, 0), (0, 0, 0)


@pytest.fixture
def card(tmp_path):
    return paint(tmp_path / "card", a=DEER, b=FAINT, c=NOTHING)


@pytest.fixture
def job(model, card, tmp_path):
    """Runs the same command, and returns how many images the network saw."""

    def run(**options):
        before = model.network.calls
        outputs = {"out": tmp_path / "r.csv", "crops": tmp_path / "cut"}
        mmrtad.detect(model.path, card, **outputs | options)
        return model.network.calls - before

    return run


def crops(tmp_path):
    return sorted(f"{path.parent.name}/{path.name}" for path in tmp_path.glob("cut/*/*.jpg"))


def statuses(tmp_path):
    return [row["status"] for row in table(tmp_path / "r.csv")]


@pytest.mark.parametrize("shared", ["out", "csv", "crops"])
def test_second_run_on_one_output_is_refused(model, card, tmp_path, shared):
    names = {"out": "r.json", "csv": "t.csv", "crops": "cut"}
    first = {option: tmp_path / name for option, name in names.items()}
    second = {"out": tmp_path / "other.json", shared: first[shared]}
    other_card = paint(tmp_path / "other", a=NOTHING)

    def intrude():
        model.network.before_call = lambda: None
        with pytest.raises(InputError, match=r"Another run is writing|not this job"):
            mmrtad.detect(model.path, other_card, **second)

    model.network.before_call = intrude
    assert mmrtad.detect(model.path, card, **first).animals == {"deer": 1}


def as_rank(monkeypatch, rank, **others):
    variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "MASTER_PORT": 1, **others}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


@pytest.mark.parametrize("rank", [0, 1, "", 7])
def test_a_schedulers_variables_do_not_split_the_job(job, tmp_path, monkeypatch, rank):
    as_rank(monkeypatch, rank)
    assert job() == 3 and statuses(tmp_path) == ["animal", "unsure", "empty"]


def test_the_last_rank_writes_and_outsiders_wait_for_it(job, tmp_path, monkeypatch):
    for expected in ((2, 1), (0, 0)):  # torchrun may give two runs one id
        as_rank(monkeypatch, 0, TORCHELASTIC_RUN_ID="none")
        assert job() == expected[0] and not (tmp_path / "r.csv").exists()
        as_rank(monkeypatch, 1)
        assert job() == expected[1] and len(statuses(tmp_path)) == 3
        (tmp_path / "r.csv").unlink()
    with Membership() as second_rank:
        with open_journal(tmp_path / "r.csv") as journal:
            second_rank.join(journal, tmp_path / "r.csv", [])
        monkeypatch.delenv("TORCHELASTIC_RUN_ID")
        with pytest.raises(InputError, match="Another run is writing"):
            job()


@pytest.mark.parametrize("option", ["crops", "annotated", "csv"])
def test_swapped_card_spares_the_first_ones_outputs(model, card, job, tmp_path, option):
    (folder := tmp_path / "out").mkdir()
    options = {"crops": None, option: folder / ("t.csv" if option == "csv" else "copies")}
    job(**options)
    before = snapshot(folder)
    paint(card, a=(200, 0, 0), b=FOX, c=FOX)
    with pytest.raises(InputError, match="results of other files"):
        job(**options)
    (tmp_path / "r.csv").rename(tmp_path / "first.csv")
    for _ in range(2):
        with pytest.raises(InputError, match=r"not this (job|command)'s"):
            job(**options)
    assert snapshot(folder) == before
    assert job(crops=tmp_path / "new") == 3 and statuses(tmp_path) == ["animal"] * 3


def test_file_replaced_by_one_of_equal_size_and_time(card, job, tmp_path):
    job(annotated=tmp_path / "seen")
    before, path = (card / "a.bmp").stat(), card / "a.bmp"
    last_row = bytes([0, 255, 0]) * 64  # the top one, far from the middle of the file
    path.write_bytes(path.read_bytes()[: -len(last_row)] + last_row)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    drawn = (tmp_path / "seen/a.bmp").read_bytes()
    assert job() == 1 and crops(tmp_path) == ["fox/a.bmp_1.jpg"]
    assert job(annotated=tmp_path / "seen") == 0 and (tmp_path / "seen/a.bmp").read_bytes() != drawn


def test_copied_card_is_not_looked_at_again(card, job, tmp_path):
    job()
    shutil.copytree(card.rename(tmp_path / "old"), card, copy_function=shutil.copy)
    assert job() == 0 and not list(tmp_path.glob("*earlier*"))


def test_other_arithmetic_is_looked_at_again(job):
    assert [job(), job(precision="fp32"), job(precision="fp32"), job()] == [3, 3, 0, 3]


def test_other_threshold_needs_no_network(job, tmp_path):
    job()
    (tmp_path / "cut/deer/mine.jpg").touch()
    assert job(threshold=0.3) == 0 and statuses(tmp_path) == ["animal", "animal", "empty"]
    assert crops(tmp_path) == ["deer/a.bmp_1.jpg", "deer/b.bmp_1.jpg", "deer/mine.jpg"]
    assert job() == 0 and crops(tmp_path) == ["deer/a.bmp_1.jpg", "deer/mine.jpg"]
    assert job(threshold=0.001) == 3  # below the boxes that are stored


def test_threshold_below_capped_boxes_needs_the_network(job, card, monkeypatch):
    monkeypatch.setattr(records, "_MAY_BE_CAPPED", 3)
    paint(card, a=(255, 100, 100))
    assert [job(), job(threshold=0.45), job(threshold=0.3)] == [3, 0, 1]


def test_pulled_card_gives_results_and_status_3(model, card, tmp_path, capsys):
    paint(card, **dict.fromkeys("defgh", DEER))
    out, away = tmp_path / "r.json", tmp_path / "away"
    model.network.before_call = lambda: model.network.calls == 1 and card.rename(away)
    printed = refused(capsys, "could not be read", model.path, card, "--out", out, status=3)
    assert "8 files" in printed and entries(out)["h.bmp"]["detections"] is None
    away.rename(card)
    assert not any("failure" in entry for entry in detect(model.path, card, out).values())


def test_card_pulled_during_a_second_look_loses_no_result(model, card, job, tmp_path):
    paint(card, **dict.fromkeys("defgh", DEER))
    job()
    first = (tmp_path / "r.csv").read_bytes()
    model.network.before_call = lambda: model.network.calls == 9 and card.rename(tmp_path / "away")
    with pytest.raises(UnreadFilesError):
        job(precision="fp32")
    assert (tmp_path / "r.earlier-1.csv").read_bytes() == first


def test_io_errors_raise_but_damage_does_not(card, job, tmp_path, monkeypatch):
    (card / "c.bmp").write_bytes(b"BM")
    job()
    (card / "deep").mkdir()
    scandir = os.scandir

    def failing(path):
        if str(path).endswith("deep"):
            raise OSError(errno.EIO, "Input/output error")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    with pytest.raises(UnreadFilesError, match="deep"):
        job()
    assert statuses(tmp_path) == ["animal", "unsure", "failed"]
