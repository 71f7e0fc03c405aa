"""The commands as Python functions."""

import inspect

import pytest
from helpers import command

import mmrtad
from mmrtad.errors import InputError


def test_flags_are_keywords_and_paths_may_be_text(drawn):
    assert mmrtad.check(str(drawn)).images == mmrtad.check([drawn]).images == 41
    assert {"data", "out", "finetune_epochs"} < inspect.signature(mmrtad.fit).parameters.keys()
    assert "json" not in inspect.signature(mmrtad.evaluate).parameters


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(epochs=2.5), "--epochs must be a whole number above 0, not 2.5"),
        (dict(keep=90), "such as 0.9"),
        (dict(size=100), "multiple of 32"),
        (dict(out=None), "--out must be a path"),
        (dict(init="absent.pth"), "absent.pth: No such file"),
    ],
)
def test_bad_input_raises_and_never_exits(drawn, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        mmrtad.fit(**dict(data=drawn, out=tmp_path / "out") | options)


def test_a_second_file_never_replaces_the_first_in_silence(capsys):
    with pytest.raises(SystemExit):
        command("check", ".", "--species", "a.csv", "--species", "b.csv")
    assert "--species takes one path" in capsys.readouterr().err


@pytest.mark.parametrize("foreign", ["m.bin", "m.xml"])
def test_export_replaces_only_its_own_files(fitted, tmp_path, foreign):
    (tmp_path / foreign).write_text("someone's")
    with pytest.raises(InputError, match=f"{foreign} already exists"):
        mmrtad.export(fitted / "model.pth", out=tmp_path / "m.xml")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["someone's"]


def test_a_command_may_replace_what_it_wrote(fitted, exported, drawn, tmp_path):
    for size in (64, 96):
        mmrtad.export(fitted / "model.pth", out=tmp_path / "m.xml", size=size)
        mmrtad.evaluate(exported, data=drawn, size=size, report=tmp_path / "r.html")
    assert mmrtad.Detector(tmp_path / "m.xml").size == 96
    assert "at 96 px" in (tmp_path / "r.html").read_text(encoding="utf-8")
    (tmp_path / "r.html").write_text("<p>Notes</p>")
    with pytest.raises(InputError, match="already exists"):
        mmrtad.evaluate(exported, data=drawn, report=tmp_path / "r.html")
