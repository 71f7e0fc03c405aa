"""`mmrtad train` and `mmrtad test`."""

import shutil

import pytest
from helpers import TINY, command, derived_config


def test_what_is_set_aside_is_logged_and_users_files_are_spared(fitted, drawn, tmp_path, capsys):
    data = shutil.copytree(drawn, tmp_path / "data")
    (data / "val/0001.jpg").write_bytes(b"")
    derived_config(tmp_path, TINY, input_size=64, test_dataloader=dict(num_workers=0))
    config, out = tmp_path / "config.py", tmp_path / "out.pkl"
    text = config.read_text()
    arguments = ["test", config, fitted / "model.pth", "--data", data, "--work-dir", tmp_path]
    for _ in range(2):  # it replaces its own files
        command(*arguments, "--out", out, "--device=cpu")
    assert all("0001.jpg" in log.read_text() for log in tmp_path.glob("*/*.log"))
    assert "0001.jpg" in capsys.readouterr().out and config.read_text() == text
    out.write_bytes(b"someone's")
    with pytest.raises(SystemExit):
        command(*arguments, "--out", out, "--device=cpu")
    assert "already exists" in capsys.readouterr().err and out.read_bytes() == b"someone's"
