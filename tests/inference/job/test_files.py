"""Pictures, videos and folders as people really have them."""

import os
import shutil
import struct
import time
import zlib

import av
import numpy as np
import pytest
from media_files import detect, noise, write_video
from PIL import Image, ImageOps

from mmrtad.errors import InputError
from mmrtad.inference.job.inputs import find_inputs
from mmrtad.inference.video import workers as video
from mmrtad.inference.video.workers import VideoError, VideoWorkers
from mmrtad.utils.images import read_scaled


@pytest.fixture
def scene(drawn):
    return Image.open(drawn / "val/0001.jpg").resize((256, 192))


def oriented(image, orientation):
    """Stored so that Pillow's own reading of the tag restores `picture`."""
    exif = Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    copy = image.copy()
    copy.info["exif"] = exif.tobytes()
    exif[0x0112] = orientation
    return ImageOps.exif_transpose(copy), exif


def test_orientations_and_colour_modes_give_the_upright_rgb_boxes(exported, scene, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    for orientation in range(1, 9):
        stored, exif = oriented(scene, orientation)
        for suffix in ("png", "tif"):
            stored.save(folder / f"colour-{orientation}.{suffix}", exif=exif)
        stored.save(folder / f"jpeg-{orientation}.jpg", exif=exif, quality=100, subsampling=0)
    scene.save(folder / "colour-bad exif.png", exif=b"Exif\0\0nonsense")
    scene.convert("RGBA").save(folder / "colour-rgba.png")
    scene.convert("CMYK").save(folder / "colour-cmyk.tif")
    grey, palette = scene.convert("L"), scene.quantize()
    grey.convert("RGB").save(folder / "grey-1.png")
    grey.save(folder / "grey-8.png")
    Image.fromarray(np.array(grey).astype("u2") * 257).save(folder / "grey-16.png")
    palette.convert("RGB").save(folder / "palette-1.png")
    palette.save(folder / "palette-p.png")
    results = detect(exported, folder, tmp_path / "r.json")
    assert len(results) == 32
    for name, entry in results.items():
        kind = name.partition("-")[0]
        upright = results[f"{kind}-1.{'jpg' if kind == 'jpeg' else 'png'}"]
        assert (entry["width"], entry["height"]) == (256, 192) and entry["detections"]
        if kind == "jpeg":
            best, expected = (e["detections"][0]["bbox"] for e in (entry, upright))
            assert best == pytest.approx(expected, abs=0.01), name
        else:
            assert entry == upright, name


def test_large_jpeg_is_decoded_small_and_keeps_its_size_and_time(scene, tmp_path):
    stored, exif = oriented(scene.resize((2001, 1500)), 6)
    exif.get_ifd(0x8769)[0x9003] = "2021:05:31 08:25:38"
    stored.save(tmp_path / "a.jpg", exif=exif)
    image, size, taken = read_scaled(str(tmp_path / "a.jpg"), 240)
    assert (image.size, size, taken) == ((251, 188), (2001, 1500), "2021-05-31 08:25:38")


def huge_png():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", 13000, 13000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"")


def test_bad_files_fail_and_leave_the_rest_as_it_was(exported, scene, tmp_path, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)  # as some libraries do
    folder = tmp_path / "in"
    folder.mkdir()
    scene.save(folder / "good.jpg")
    write_video(folder / "good.mp4", [np.array(scene)] * 12)
    alone = detect(exported, folder, tmp_path / "alone.json")
    whole = write_video(tmp_path / "whole.avi", noise(40), "mjpeg", "yuvj420p").read_bytes()
    streamed = write_video(tmp_path / "whole.mp4", noise(40), movflags="faststart").read_bytes()
    bad = {
        "zero.jpg": (b"", "not a picture"),
        "text.png": (b"hello", "not a picture"),
        "cut.jpg": ((folder / "good.jpg").read_bytes()[:-900], "truncated"),
        "huge.png": (huge_png(), "more than 150,000,000 pixels"),
        "zero.mp4": (b"", "not a video"),
        "cut.avi": (whole[: len(whole) // 2], "truncated"),
        "cut.mp4": (streamed[: len(streamed) // 2], "truncated"),
        "no frames.avi": (whole[: whole.index(b"movi") + 4], "no frames"),
        "playlist.mp4": (b"ffconcat version 1.0\nfile good.mp4\n", "not a video"),
    }
    for name, (content, _) in bad.items():
        (folder / name).write_bytes(content)
    results = detect(exported, folder, tmp_path / "r.json")
    for name, (_, reason) in bad.items():
        entry = results.pop(name)
        assert entry["detections"] is None and reason in entry["failure"], name
        assert not video.is_video(name) or (entry["frame_rate"], entry["frames_processed"]) == (
            -1,
            [],
        )
    assert results == alone and alone["good.mp4"]["frames_processed"] == [0, 10]


def test_video_frames_follow_the_step_and_a_change_of_pixel_format(exported, scene, tmp_path):
    frames = [np.array(scene)] * 5
    parts = [
        write_video(tmp_path / f"{form}.h264", frames, pixel_format=form).read_bytes()
        for form in ("yuv420p", "yuv444p")
    ]
    (tmp_path / "joined.h264").write_bytes(b"".join(parts))
    with av.open(tmp_path / "joined.h264") as raw, av.open(tmp_path / "v.avi", "w") as joined:
        stream = joined.add_stream_from_template(raw.streams.video[0])
        for number, packet in enumerate(p for p in raw.demux() if p.size):
            packet.stream, packet.dts, packet.pts = stream, number * packet.duration, None
            joined.mux(packet)
    flags = "--frame-step=3", "--threshold=0.02"
    (entry,) = detect(exported, tmp_path / "v.avi", tmp_path / "r.json", *flags).values()
    assert entry["frames_processed"] == [0, 3, 6, 9]
    best = {d["frame_number"]: d["conf"] for d in reversed(entry["detections"])}
    assert best[9] == pytest.approx(best[0], abs=0.03)


def test_video_whose_tags_are_not_utf8_is_read(exported, tmp_path):
    path = write_video(tmp_path / "v.avi", noise(3), "mjpeg", "yuvj420p")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"F\xe9\xff\xfe", 1))
    (entry,) = detect(exported, path, tmp_path / "r.json", "--csv", tmp_path / "r.csv").values()
    assert entry["frames_processed"] == [0]


@pytest.mark.parametrize(("work", "argument"), [(os._exit, 1), (time.sleep, 600)])
def test_decoder_that_crashes_or_stalls_costs_one_file(tmp_path, monkeypatch, work, argument):
    path, workers = str(write_video(tmp_path / "v.mp4", noise(3))), VideoWorkers(1)
    with monkeypatch.context() as patch, pytest.raises(VideoError, match="crashed or stalled"):
        patch.setattr(video, "STALL_SECONDS", 1)
        list(workers.run(work, argument))
    assert [frame.number for frame in workers.frames(path, 64, 1)] == [0, 1, 2]
    workers.close()


def test_each_real_file_is_taken_once(exported, scene, tmp_path):
    folder = tmp_path / "in"
    names = ["site é/IMG_1.JPG", "site é/deep/er/IMG_1.JPG", "相机/IMG_1.JPG", "z.png"]
    for name in (*names, "._z.png", ".thumbs/a.jpg"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        scene.save(folder / name)
    (folder / "notes.txt").touch()
    for link, target in (
        ("相机/up", "."),
        ("a link", "相机"),
        ("a.png", "z.png"),
        ("self", "self"),
    ):
        (folder / link).symlink_to(folder / target)
    assert sorted(detect(exported, folder, tmp_path / "r.json")) == sorted(names)
    assert find_inputs([folder, folder / "相机", folder / "z.png"]).names == sorted(names)
    assert find_inputs([folder / names[0], folder / names[2]]).names == [names[0], names[2]]
    for name in ("site é", "相机"):
        shutil.rmtree(folder / name)
    for name in ("a.png", "z.png"):
        (folder / name).unlink()
    with pytest.raises(InputError, match=r"no pictures or videos, only .*\.txt"):
        find_inputs([folder])
