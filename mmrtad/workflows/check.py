"""`mmrtad check`."""

from pathlib import Path

from mmrtad.errors import InputError
from mmrtad.labels.reading import read_labels
from mmrtad.labels.summary import summarise


def check(data: Path, species: Path | None = None, sheet: Path | None = None) -> dict:
    if sheet is not None and sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise InputError(f"The sheet {sheet} must be a .jpg or .png file.")
    if sheet is not None and sheet.exists():
        raise InputError(f"{sheet} already exists; give the sheet another name.")
    labels = read_labels(data, species)
    if sheet is not None:
        from mmrtad.reports.annotate import contact_sheet

        sheet.parent.mkdir(parents=True, exist_ok=True)
        contact_sheet(labels).save(sheet)
    return summarise(labels)
