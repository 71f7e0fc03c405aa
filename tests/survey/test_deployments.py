from datetime import datetime, timedelta

import pytest
from label_files import write_table

from mmrtad.errors import InputError
from mmrtad.survey.deployments import Deployments

HEADER = ("Station", "Latitude", "Longitude", "Setup_date", "Retrieval_date", "Time zone")
ROW = dict(
    zip(HEADER, ("ST01", "-4.5", "30.25", "2024-03-02", "2024-04-25", "+02:00"), strict=True)
)


def read(path, encoding="utf-8", **changes):
    row = {key: cell for key, cell in (ROW | changes).items() if cell is not None}
    write_table(path, [("Cameras, été",), (), tuple(row), (), tuple(row.values())], encoding)
    (own,) = Deployments(path).at("north/st01")
    return own


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"Latitude": "4,5 S", "Longitude": "30°15'E"},
        {"Latitude": "\u22124.5", "Longitude": "E 30 15 0"},
        {"Setup_date": "02/03/2024", "Retrieval_date": "25/04/2024"},
        {"Setup_date": "3/2/24", "Retrieval_date": "4/25/24"},
        {"Setup_date": "2 Mar 2024", "Retrieval_date": "25.04.2024"},
        {"Setup_date": "45353", "Retrieval_date": "45407", "Latitude": "-4.5E+00"},
        {"Time zone": "africa/kigali"},
        {"Time zone": "UTC+2"},
        {"Time zone": "2"},
        {"Time zone": None, "Setup_date": "2024-03-02T00:00:00+02:00"},
        {"Retrieval_date": "2024-04-25T21:59:59Z"},
        {"Setup time": "00:00"},
        {"Station": None, "deploymentID": "d1", "locationName": "ST01"},
    ],
)
def test_cells_as_people_write_them(tmp_path, changes):
    own = read(tmp_path / "d.csv", **changes)
    assert (own.latitude, own.longitude) == (-4.5, 30.25)
    assert (own.start, own.end) == (datetime(2024, 3, 2), datetime(2024, 4, 25, 23, 59, 59))
    assert own.zone.utcoffset(own.start) == timedelta(hours=2)


@pytest.mark.parametrize(
    ("name", "encoding"), [("d.csv", "cp1252"), ("d.tsv", "utf-16"), ("d.xlsx", None)]
)
def test_files_as_people_save_them(tmp_path, name, encoding):
    assert read(tmp_path / name, encoding).latitude == -4.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Latitude": "604000"}, "as a latitude"),
        ({"Latitude": "4.5 E"}, "as a latitude"),
        ({"Longitude": "-30 W"}, "as a longitude"),
        ({"Time zone": "local"}, "as a time zone"),
        ({"Setup_date": "02/03/2024", "Retrieval_date": "05/04/2024"}, "either of two"),
        ({"Retrieval_date": "2023-01-01"}, "end before its start"),
    ],
)
def test_what_cannot_be_known_is_refused_by_its_row(tmp_path, changes, message):
    with pytest.raises(InputError, match=rf"Row 5 of .*d\.csv .*{message}"):
        read(tmp_path / "d.csv", **changes)
