from datetime import date, datetime, time

import pytest
from label_files import write_table
from openpyxl import load_workbook

from mmrtad.errors import InputError
from mmrtad.utils.dates import parse_times
from mmrtad.utils.tables import NoHeaderError, parse_count, read_table

REQUIRED = {"station": ("station", "site"), "species": ("species",)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", " , "])
def test_text_with_any_delimiter_and_encoding(tmp_path, encoding, delimiter):
    text = '"Spring" survey\r\n\r\nSITE~Species \r\nA~"onça, young"\r\n~\r\nSITE~Species\r\nB\r\n'
    (tmp_path / "a.csv").write_bytes(text.replace("~", delimiter).encode(encoding))
    table = read_table(tmp_path / "a.csv", REQUIRED)
    assert table.rows == [["A", "onça, young"], ["B", ""]] and table.row_numbers == [4, 7]
    assert table.column("station", "site") == ["A", "B"]


def test_workbook_gives_every_sheet_with_the_header_as_text(tmp_path):
    header = (None, "Station", "Species", "Date", "Time")
    rows = [("Title",), header, (None, 7.0, "fox", date(2024, 2, 1), time(17, 5), "a note")]
    path = write_table(tmp_path / "a.xlsx", rows)
    workbook = load_workbook(path)
    workbook.create_sheet("Read me", 0).append(["Our survey"])
    more = workbook.create_sheet("More")
    more.append(header)
    more.append((None, "B", "#N/A", datetime(2024, 2, 2)))
    workbook.save(path)
    table = read_table(path, REQUIRED)
    assert table.column("station") == ["7", "B"]
    assert table.times() == ["2024-02-01 17:05:00", "2024-02-02 00:00:00"]


def test_missing_column_is_named_beside_those_there_are(tmp_path):
    path = write_table(tmp_path / "a.csv", [("Title",), ("Station", "Art"), ("A", "fox")])
    with pytest.raises(NoHeaderError, match=r"`species` column; .* Station, Art"):
        read_table(path, REQUIRED)


def test_workbook_that_unpacks_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("mmrtad.utils.tables.MAX_SET_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more"):
        read_table(write_table(tmp_path / "a.xlsx", [("Station", "Species")]), REQUIRED)


@pytest.mark.parametrize(
    "cell",
    [
        "2024-02-01 17:05:00",
        "2024-02-01T17:05:00.000+02:00",
        "2024-02-01T17:05:00Z",
        "2024:02:01 17:05:00",
        "2024/2/1 17:05",
        "01.02.2024 17.05",
        "01.02.24, 17:05",
        "1-Feb-24 5:05 PM",
        "Thursday, February 1st, 2024 at 5:05 p.m.",
        "20240201_170500",
        "20240201170500",
    ],
)
def test_usual_spellings_of_a_time(cell):
    assert parse_times([cell]) == ["2024-02-01 17:05:00"]


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ("25/01/2024 9:00", "2024-02-01 00:30:00"),
        ("01/25/2024 9:00", "2024-01-02 00:30:00"),
        ("03/04/2024 9:00", None),
        ("2024-01-25 09:00:00", None),
    ],
)
def test_day_and_month_are_told_by_the_column_or_left_out(other, expected):
    assert parse_times(["01/02/2024 12:30 am", other])[0] == expected


def test_what_is_no_time_gives_none():
    cells = ["", "17:05", "123.7", "2024-02-30 10:00:00", "2024-02-01 13:00 pm", "2024-02-01"]
    assert parse_times(cells) == [None] * 6
    assert parse_times(cells, need_clock=False)[-1] == "2024-02-01 00:00:00"


def test_a_spreadsheets_day_numbers():
    assert parse_times(["45323.7", "45323"]) == ["2024-02-01 16:48:00", None]


def test_counts_as_spreadsheets_write_them():
    cells = [
        "3",
        "3.0",
        "3,00",
        "3.000",
        "1,200",
        "1.200",
        "1\xa0200",
        "1.2E+03",
        "2.5",
        "-1",
        "nan",
    ]
    assert [*map(parse_count, cells)] == [3, 3, 3, 3, 1200, 1200, 1200, 1200, None, None, None]
