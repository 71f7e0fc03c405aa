from pathlib import Path

import pytest

from mmrtad.utils.files import atomic_file, walk_files


def test_copies_and_timelapses_folders_are_passed_over(tmp_path):
    kept = ["Backups/a.jpg", "project/T.tdb", "project/north/a.jpg"]
    others = ["project/Backups/a.jpg", "project/DeletedFiles/a.jpg", "crops/deer/a.jpg"]
    for name in (*kept, *others, "crops/.mmrtad-output"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert [Path(path).relative_to(tmp_path).as_posix() for path in walk_files(tmp_path)] == kept
    assert len(list(walk_files(tmp_path / "crops"))) == 1  # named outright


def test_a_write_that_fails_leaves_the_old_file_alone(tmp_path):
    (path := tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_file(path) as file:
        file.write(b"new")
        raise OSError(28, "full")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
