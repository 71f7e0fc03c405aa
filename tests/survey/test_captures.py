import numpy as np
import pytest
from camera_files import frame, save_frame
from PIL import ImageEnhance

from mmrtad.survey import appearance, groups
from mmrtad.survey.appearance import appearances
from mmrtad.survey.captures import Capture, look_at, survey
from mmrtad.survey.stations import station_of


def survey_files(paths, root, species=()):
    """Survey image files that have no labels. Unreadable ones are left out."""
    captures, thumbnails = [], []
    for path in paths:
        if not isinstance(seen := look_at(path), str):
            header, thumbnail = seen
            captures.append(Capture(path, root, time=header.taken, camera=header.camera))
            thumbnails.append(thumbnail)
    survey(captures, appearances(thumbnails), species)
    return captures


@pytest.mark.parametrize(
    ("path", "station"),
    [
        ("north/cam03/DCIM/100RECNX", "north/cam03"),
        ("oak/DCIM/100_BTCF", "oak"),
        ("2023/oak/2023-05-01/Zebras", "oak"),
        ("season2/images/train/gnu/ST01", "ST01"),
        ("StationB/PBE", "StationB"),
        ("stag/PBE", "stag/PBE"),
        ("10412", "10412"),
        ("DCIM/100MEDIA", None),
        ("zebra", None),
        ("../elsewhere", None),
    ],
)
def test_station_of_a_path(path, station):
    assert station_of(f"card/{path}/1.jpg", "card", ["zebra", "Gnu"]) == station


def test_bursts_follow_the_clock_across_species_folders(tmp_path):
    seconds = {"gnu/b": 0, "empty/c": 2, "gnu/a": 62, "gnu/d": 123, "gnu/e": 500, "gnu/f": 501}
    paths = [save_frame(tmp_path / f"oak/{n}.jpg", 1, s, s) for n, s in seconds.items()]
    captures = survey_files(paths, str(tmp_path), ["gnu"])
    assert {capture.station for capture in captures} == {"oak"}
    assert [c.burst for c in captures] == [*["oak/gnu/b.jpg"] * 3, None, *["oak/gnu/e.jpg"] * 2]
    assert [c.frame for c in captures] == [0, 1, 2, None, 0, 1]
    assert captures[2].time == "2024-05-01 00:01:02"


def test_bursts_without_a_clock_follow_the_scene(tmp_path):
    scenes = [1, 1, 1, 2, 1, 4, 4]
    paths = [save_frame(tmp_path / f"{i}.jpg", s, i) for i, s in enumerate(scenes, 8)]
    captures = survey_files([*paths, str(tmp_path / "gone.jpg")], str(tmp_path))
    assert [c.burst for c in captures] == [*["8.jpg"] * 3, None, None, "13.jpg", "13.jpg"]


def test_photographs_stamped_with_one_time_are_no_station_and_no_burst(tmp_path):
    paths = [save_frame(tmp_path / f"holiday/{i}.jpg", i, i, second=0) for i in range(40)]
    captures = survey_files(paths, str(tmp_path))
    assert {(c.station, c.burst, c.is_fixed) for c in captures} == {(None, None, False)}


def looks_of(images):
    return appearance.appearances([appearance.grey_thumbnail(np.asarray(i)) for i in images])


def test_likeness_ignores_size_exposure_and_the_animal():
    dark = ImageEnhance.Brightness(frame(1, 0)).enhance(0.5).resize((64, 48))
    looks = looks_of([frame(1, 0), dark, frame(1, 7), frame(2, 0)])
    _, copy, moved, other = appearance.likeness(looks, looks)[0]
    assert copy > 0.95 > moved > appearance.SAME_SCENE > 0.3 > other


def test_large_sets_are_grouped_without_comparing_all_pairs(monkeypatch):
    monkeypatch.setattr(appearance, "_COMPARE_ALL", 0)
    monkeypatch.setattr(appearance, "_BLOCK", 20)
    looks = looks_of(frame(i % 300, 3, grain=i) for i in range(600))
    assert sum(len(block) ** 2 for block in appearance.blocks_to_compare(looks)) < 600**2 / 3
    numbers = groups.connect(600, groups.link_scenes(looks))
    assert len(set(numbers)) == 300 and (numbers[:300] == numbers[300:]).all()


def test_real_stations(real_data):
    root = real_data / "samples/stations"
    captures = survey_files(map(str, root.rglob("*.JPG")), str(root))
    assert len(captures) == 68 and sum(capture.is_fixed for capture in captures) > 40
    assert all(f"{c.station}__{c.time[:10]}" in c.path for c in captures)
