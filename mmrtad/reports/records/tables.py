"""The record table, and the table of files for a person to look at."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmrtad.reports.records.events import Event
from mmrtad.reports.records.results import File
from mmrtad.reports.records.survey import Survey
from mmrtad.survey.events import from_seconds
from mmrtad.utils.files import atomic_file
from mmrtad.utils.formatting import as_text

# camtrapR's columns, and then ours.
RECORD_HEADER = (
    "Station,Species,DateTimeOriginal,Date,Time,delta.time.secs,delta.time.mins,delta.time.hours,"
    "delta.time.days,Directory,FileName,n_images,DateTimeEnd,Count,IdentifiedBy,Confidence,"
    "LikelyFalseAlarm,ClockSuspect,BestPicture,Files"
)
REVIEW_HEADER = "File,Station,DateTimeOriginal,ReviewReason,Detail"
MAX_CELL = 32_000  # characters; Excel breaks a row at a longer cell


@contextmanager
def csv_file(path: Path, encoding: str = "utf-8") -> Iterator[Any]:
    """A CSV writer, whose file appears only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
        yield csv.writer(text)
        text.detach()


def _write(path: Path, header: str, rows: Iterable[Sequence], survey: Survey) -> None:
    results = survey.results
    names = (*survey.stations, *results.names.all(), str(results.root))
    is_ascii = all(map(str.isascii, names)) and all(f.name.isascii() for f in results.files)
    # Excel needs the mark for accents, and older versions of R trip over it.
    with csv_file(path, "utf-8" if is_ascii else "utf-8-sig") as writer:
        writer.writerow(header.split(","))
        writer.writerows(rows)


def write_records(path: Path, survey: Survey) -> None:
    """Write a row for each event."""
    root = survey.results.root.as_posix().rstrip("/")
    _write(path, RECORD_HEADER, (_row(event, root, survey) for event in survey.events), survey)


def _row(event: Event, root: str, survey: Survey) -> tuple:
    start, waited, files = str(event.start), event.since_last, event.files
    directory, _, name = f"{root}/{files[0].name}".rpartition("/")
    listed = "|".join([file.name for file in files])
    if len(listed) > MAX_CELL:
        listed = listed[:MAX_CELL].rpartition("|")[0] + "|..."
    is_misdated = any(file.is_misdated or file in survey.outside for file in files)
    return (
        as_text(event.station),
        as_text(event.species),
        start,
        start[:10],
        start[11:],
        waited,
        f"{waited / 60:.1f}",
        f"{waited / 3600:.1f}",
        f"{waited / 86400:.1f}",
        directory,
        as_text(name),
        len(files),
        start if len(files) == 1 else event.end,
        event.count,
        "person" if event.by_person else "model",
        event.confidence,
        "TRUE" if event.repeat else "FALSE",
        "TRUE" if is_misdated else "FALSE",
        as_text(event.best.name),
        as_text(listed),
    )


def for_review(survey: Survey) -> Iterator[tuple[File, str, str]]:
    """Each file that a person should look at, with the reason and a detail."""
    boxes = survey.results.boxes
    for files in survey.stations.values():
        for file in files:
            if file.status == "failed":
                yield file, "failed", file.failure or ""
                continue
            if file.status == "unsure":
                has_score = file.end > file.first and not file.by_person
                yield file, "unsure", f"score {boxes.scores[file.first]:.3g}" if has_score else ""
            if file.time is None:
                shown = ", ".join(seen.species for seen in file.sightings)
                yield file, "no time", shown or file.status
            elif file.is_misdated:
                yield file, "clock reset", ""
            elif file in survey.outside:
                yield file, "outside deployment", ""
    for repeat in survey.repeats:
        for file in dict.fromkeys(repeat.files):
            if not file.by_person:
                yield file, "likely false alarm", f"repeated box {repeat.number}"


def write_review(path: Path, survey: Survey) -> None:
    """Write a row for each reason to look at a file."""
    rows = (
        (
            as_text(file.name),
            as_text(file.station),
            None if file.time is None else from_seconds(file.time),
            reason,
            as_text(detail),
        )
        for file, reason, detail in for_review(survey)
    )
    _write(path, REVIEW_HEADER, rows, survey)
