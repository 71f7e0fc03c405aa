import struct

import pytest
from PIL import Image

from mmrtad.utils.capture import parse_time, shift_time
from mmrtad.utils.images import inspect_image, read_scaled

TIME = "2024-04-23 05:06:07"


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("2024:04:23 05:06:07\0", TIME),
        (b"Tue Apr 23 05:06:07 2024\n\0", TIME),
        ("TUE APR 23 5:06:07 2024", TIME),
        ("2024/ 4/23  5:06:07", TIME),
        ("2024-04-23T05:06:07.000000Z", TIME),
        ("2024/04/23/ 05:06", "2024-04-23 05:06:00"),
        ("2024:04:23 24:06:07", "2024-04-23 00:06:07"),
        ("2024:04:23", None),
        ("0000:00:00 00:00:00", None),
        ("1970-01-01T00:00:00.000000Z", None),
        (None, None),
    ],
)
def test_spellings_of_a_time(stated, expected):
    assert parse_time(stated) == expected


def test_utc_becomes_the_clocks_time():
    assert shift_time(TIME, "-0530") == "2024-04-22 23:36:07"


def note(signature, fields):
    content = bytearray(signature.ljust(200, b"\0"))
    for start, value in fields.items():
        content[start : start + len(value)] = value
    return {0x927C: bytes(content)}


SERIAL = "P800".encode("utf-16-le")


@pytest.mark.parametrize(
    ("main", "details", "expected"),
    [
        (
            {271: "Acme ", 272: "X1", 306: "2025:01:01 00:00:00"},
            {0x9003: "2024:04:23 05:06:07", 0xA431: "77"},
            (TIME, "Acme X1 77"),
        ),
        (
            {306: "2025:01:01 00:00:00"},
            note(b"\x01\xf1", {22: struct.pack("<6H", 7, 6, 5, 4, 23, 2024), 42: SERIAL}),
            (TIME, "P800"),
        ),
        (
            {},
            note(b"RECONYXH2", {62: struct.pack("<6H", 7, 6, 5, 23, 4, 2024), 104: b"North"}),
            (TIME, "North"),
        ),
        ({}, note(b"RECONYXUF", {59: struct.pack("<5BH", 7, 6, 5, 23, 4, 2024)}), (TIME, None)),
        ({306: "2024:04:23 05:06:07"}, {0x927C: b"\x01\xf1"}, (TIME, None)),
        ({306: "2024:04:23 05:06:07", 305: "GIMP 2.10"}, {}, (None, None)),
    ],
)
def test_time_and_camera_of_an_image(tmp_path, main, details, expected):
    exif, path = Image.Exif(), str(tmp_path / "a.jpg")
    exif.update(main | {0x8769: details})
    Image.new("RGB", (16, 16)).save(path, exif=exif)
    header = inspect_image(path)
    assert (header.taken, header.camera) == expected and read_scaled(path, 8)[2] == expected[0]


def test_real_reconyx_frames(real_data):
    bear = inspect_image(str(real_data / "samples/field/american_black_bear.jpg"))
    assert (bear.taken, bear.camera) == ("2010-11-06 04:04:00", "P800BD05003063")
