"""`watch` on video files: its lines, its output file and its refusals."""

import json
import resource
import sys

import numpy as np
import pytest
from helpers import REPOSITORY, command
from PIL import Image
from rtsp_camera import RATE, animal_box, meadow, with_beast, write_clip

import mmrtad
from mmrtad.errors import InputError
from mmrtad.inference.live import feeds
from mmrtad.inference.live.source import parse_source

SIZE = 640, 360
QUICK = dict(arrive_after=0, leave_after=0.1)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """An animal stands there from 0.2 s to 0.8 s."""
    scene = meadow(SIZE)
    images = [scene] * 5 + [with_beast(scene, 0.4)] * 15 + [scene] * 15
    return write_clip(tmp_path_factory.mktemp("live") / "clip.mp4", images)


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 1e-9)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Time passes only in sleep, so a busy machine skips no frames."""
    monkeypatch.setattr(feeds, "time", Clock())
    return feeds.time


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_visit_gives_two_lines_with_snapshots(clip, tmp_path, capsys):
    out = tmp_path / "new/yard.jsonl"
    command("watch", "trap", clip, "--out", out, "--arrive-after", 0, "--leave-after", 0.1)
    _, connected, arrived, left, stopped = lines(out)
    assert connected["size"] == [*SIZE] and stopped["reason"] == "the video ended"
    assert (arrived["position"], left["position"]) == (0.2, 0.88)
    assert (left["arrived"], left["name"], left["count"]) == (arrived["time"], "animal", 1)
    np.testing.assert_allclose(arrived["boxes"], [animal_box(SIZE, 0.4)], atol=25)
    for line in (arrived, left):
        pixels = np.asarray(Image.open(out.parent / line["snapshot"]), int)
        assert np.abs(pixels - with_beast(meadow(SIZE), 0.4)).mean() < 4
    assert "animal arrived" in capsys.readouterr().out


def test_a_file_plays_at_its_own_rate_and_a_slow_reader_skips_frames(clip, clock):
    start, numbers = clock.now, []
    for frame in filter(None, feeds.file_feed(clip, 0)):
        numbers.append(round(frame.clock * RATE))
        assert -1e-6 < clock.now - start - frame.clock < 1 / RATE
        clock.sleep(0.42 if numbers[-1] == 10 else 0)
    assert numbers == [*range(11), *range(20, 35)]


def test_a_model_without_context_and_a_cap_on_the_rate(clip):
    model = REPOSITORY / "tests/released/export-v1.onnx"
    events = list(mmrtad.watch(model, clip, threshold=0, fps=1, arrive_after=0.5))
    arrivals = [event for event in events if event.type == "arrived"]
    assert arrivals and all(event.position == 1 and not event.snapshot for event in arrivals)
    assert arrivals[0].detections.plot().size == SIZE
    with pytest.raises(InputError, match="for models with context"):
        mmrtad.watch(model, clip, still_for=5)


def test_a_break_ends_the_visit_and_a_rerun_adds_to_a_torn_file(clip, tmp_path):
    out = tmp_path / "yard.jsonl"
    for event in mmrtad.watch("trap", clip, out=out, **QUICK):
        if event.type == "arrived":
            with pytest.raises(InputError, match="Another run is writing"):
                next(mmrtad.watch("trap", clip, out=out))
            break
    assert [line["type"] for line in lines(out)][2:] == ["arrived", "left", "stopped"]
    out.write_text(torn := out.read_text()[:-9])
    with mmrtad.watch("trap", clip, out=out) as events:
        next(events)
    added = out.read_text().removeprefix(torn + "\n").splitlines()
    assert [json.loads(line)["type"] for line in added] == ["started", "stopped"]


def test_a_full_disk_costs_first_the_snapshots_and_never_half_a_line(clip, tmp_path):
    out, limits = tmp_path / "yard.jsonl", resource.getrlimit(resource.RLIMIT_FSIZE)
    events = mmrtad.watch("trap", clip, out=out, **QUICK)
    next(events), next(events)
    room = out.stat().st_size + len(str(clip)) + 260
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match=r"yard\.jsonl cannot be added to"):
            list(events)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    arrived = lines(out)[2]
    assert arrived["type"] == "arrived" and "snapshot" not in arrived
    assert out.read_text().endswith("}\n") and not list(tmp_path.glob("*.snapshots/*/*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trap absent.mp4", "absent.mp4 is not a video file"),
        ("trap notes.jsonl", "notes.jsonl cannot be watched: not a video"),
        ("trap {clip} --out notes.jsonl", "already exists"),
        ("trap {clip} --out yard.csv", "must end in .jsonl"),
        ("trap {clip} --timeout 5", "is for cameras"),
        ("trap {clip} --leave-after nan", "must be seconds"),
        ("trap webcam:notes.jsonl", "webcam:notes.jsonl cannot be watched"),
        ("trap rtsp:/me:hunter2@127.0.0.1", "The source is not"),
        ("trap me:hunter2@127.0.0.1", "The source is not"),
        ("trap rtsp://me:hunter2/x@127.0.0.1", "MMRTAD_PASSWORD"),
        ("trap rtsp://me:12#hunter2@127.0.0.1", "MMRTAD_PASSWORD"),
        ("trap rtsp://me:hunter2", "MMRTAD_PASSWORD"),
        ("rtsp://me:hunter2@127.0.0.1 {clip}", "goes after the model"),
        ("trap {clip} --out rtsp://me:hunter2@127.0.0.1", "goes after the model"),
        ("trap {clip} --size rtsp://me:hunter2@127.0.0.1", "--size must be"),
        ("trap {clip} rtsp://me:hunter2@127.0.0.1", "unrecognized arguments"),
    ],
)
def test_bad_input_gives_one_line(clip, tmp_path, monkeypatch, capfd, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.jsonl").write_text('{"type": "mine"}\n')
    with pytest.raises(SystemExit) as stopped:
        command("watch", *(word.format(clip=clip) for word in arguments.split()))
    out, error = capfd.readouterr()
    assert stopped.value.code == 2 and message in error and error.count("\n") == 1
    assert "hunter2" not in out + error
    assert (tmp_path / "notes.jsonl").read_text() == '{"type": "mine"}\n'


@pytest.mark.parametrize(
    ("platform", "source", "opened"),
    [
        ("linux", "2", ("v4l2", "/dev/video2")),
        ("darwin", "0", ("avfoundation", "0:none")),
        ("win32", "webcam:USB Camera", ("dshow", "video=USB Camera")),
    ],
)
def test_webcams_are_named_as_ffmpeg_documents(monkeypatch, platform, source, opened):
    monkeypatch.setattr(sys, "platform", platform)
    camera = parse_source(source)
    assert (camera.format, camera.url) == opened


def test_a_cameras_name_has_neither_its_login_nor_its_path():
    camera = parse_source("rtsp://me:p@ss@[::1]:554/user=me&password=hunter2")
    assert camera.name == "rtsp://[::1]:554" and "hunter2" not in repr(camera)
