"""The summary page: one file that needs no other and runs no script."""

import heapq
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files as package_files
from io import BytesIO
from itertools import islice
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from mmrtad.reports.records.events import Event
from mmrtad.reports.records.options import RecordsOptions
from mmrtad.reports.records.results import File, Results
from mmrtad.reports.records.survey import Survey
from mmrtad.reports.records.verdicts import Repeat
from mmrtad.structures.drawing import COLOURS, Mark, draw_marks
from mmrtad.structures.letterbox import Letterbox
from mmrtad.survey.events import DAY, HOUR, from_seconds
from mmrtad.utils.files import write_atomically
from mmrtad.utils.images import READ_ERRORS, is_image, read_image

SIGNATURE = b'<meta name="generator" content="mmrtad records">'
_SIDE = 320
_EACH_SPECIES, _ALL_SPECIES, _UNSURE, _REPEATS = 12, 600, 48, 100  # pictures at most
_SPARE = 4  # times as many are tried, as some may be gone


@dataclass
class _Picture:
    source: str
    file: File
    caption: str


def write_page(
    path: Path, survey: Survey, options: RecordsOptions, reasons: Mapping[str, int]
) -> None:
    """Write the page. `reasons` counts the files that are listed for review."""
    results = survey.results
    by_species: dict[str, list[Event]] = defaultdict(list)
    by_station: dict[str, Counter[str]] = defaultdict(Counter)
    for event in survey.events:
        by_species[event.species].append(event)
        by_station[event.station][event.species] += 1
    ranked = sorted(by_species.values(), key=len, reverse=True)
    each = min(_EACH_SPECIES, max(1, _ALL_SPECIES // max(1, len(ranked))))
    unsure = [file for file in results.files if file.status == "unsure"]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = package_files("mmrtad.reports").joinpath("records.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=options.out.stem,
        options=options,
        files=len(results.files),
        records=len(survey.events),
        reasons=reasons,
        stations=[_station(survey, name, by_station[name]) for name in survey.stations],
        species=[_species(results, events, each) for events in ranked],
        unsure=_pictures(results, _best_unsure(results, unsure), _UNSURE),
        unsure_count=len(unsure),
        repeats=[(repeat, _crop(results, repeat)) for repeat in survey.repeats[:_REPEATS]],
        repeat_count=len(survey.repeats),
        knows_people=any(file.is_private for file in results.files),
    )
    write_atomically(path, page.encode(errors="replace"))


def _station(survey: Survey, name: str, records: Counter[str]) -> dict:
    files = survey.stations[name]
    times = [file.time for file in files if file.time is not None and not file.is_misdated]
    deployments = survey.deployments.at(name) if survey.deployments else ()
    periods = [(own.start, own.end) for own in deployments if own.start and own.end]
    is_stated = bool(periods) and len(periods) == len(deployments)
    if not is_stated:
        periods = [(from_seconds(times[0]), from_seconds(times[-1]))] if times else []
    return {
        "name": name,
        "first": min((start.date() for start, _ in periods), default=""),
        "last": max((end.date() for _, end in periods), default=""),
        "days": sum((end - start).total_seconds() for start, end in periods) / DAY,
        "is_stated": is_stated,
        "files": len(files),
        "records": records,
        "misdated": [file.name for file in files if file.is_misdated or file in survey.outside],
    }


def _species(results: Results, events: Sequence[Event], limit: int) -> dict:
    hours = Counter((e.files[0].time or 0) // HOUR % 24 for e in events if not e.best.is_misdated)
    best = heapq.nlargest(
        limit * _SPARE,
        (event for event in events if _may_be_shown(event.best)),
        key=lambda event: (not event.repeat, event.confidence or 1),
    )
    return {
        "name": events[0].species,
        "records": len(events),
        "by_person": sum(event.by_person for event in events),
        "false_alarms": sum(event.repeat > 0 for event in events),
        "stations": len({event.station for event in events}),
        "most": max(event.count for event in events),
        "hours": [hours[hour] for hour in range(24)],
        "pictures": _pictures(results, ((event.best, event.best_row) for event in best), limit),
    }


def _best_unsure(results: Results, files: Iterable[File]) -> list[tuple[File, int | None]]:
    def score(file: File) -> float:
        return results.boxes.scores[file.first] if file.end > file.first else 0

    best = heapq.nlargest(_UNSURE * _SPARE, filter(_may_be_shown, files), key=score)
    return [(file, file.first if file.end > file.first else None) for file in best]


def _may_be_shown(file: File) -> bool:
    return not file.is_private and is_image(file.name)


def _readable(
    results: Results, choices: Iterable[tuple[File, int | None]], side: int | None
) -> Iterator[tuple[File, Image.Image, np.ndarray]]:
    """The images that can be read, each with its box, if it has one, as (0 or 1, 4) pixels."""
    for file, row in choices:
        path = results.root / file.name
        try:
            if not path.is_file():
                continue
            image = read_image(str(path), side)
        except READ_ERRORS:
            continue
        boxes = results.boxes.corners([] if row is None else [row]).clip(0, 1) * (image.size * 2)
        yield file, image, boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]


def _pictures(
    results: Results, choices: Iterable[tuple[File, int | None]], limit: int
) -> list[_Picture]:
    pictures = []
    for file, image, boxes in islice(_readable(results, choices, _SIDE), limit):
        marks = [Mark(box, "", COLOURS[1]) for box in boxes]
        pictures.append(_picture(file, draw_marks(image, marks, Letterbox(image.size, _SIDE))))
    return pictures


def _crop(results: Results, repeat: Repeat) -> _Picture | None:
    """The repeated box, with as much again around it."""
    pairs = zip(repeat.files, repeat.rows, strict=True)
    choices = islice(((file, row) for file, row in pairs if _may_be_shown(file)), _SPARE)
    for file, image, boxes in _readable(results, choices, None):
        for box in boxes:
            margin = (box[2:] - box[:2]).max() / 2 + 1
            around = (box + np.array([-1, -1, 1, 1]) * margin).clip(0, image.size * 2).astype(int)
            crop = image.crop(tuple(around.tolist()))
            mark = Mark(box - np.tile(around[:2], 2), "", COLOURS[1])
            return _picture(file, draw_marks(crop, [mark], Letterbox(crop.size, _SIDE)))
    return None


def _picture(file: File, image: Image.Image) -> _Picture:
    encoded = BytesIO()
    image.save(encoded, "JPEG", quality=75)
    time = "no time" if file.time is None else from_seconds(file.time)
    source = f"data:image/jpeg;base64,{b64encode(encoded.getvalue()).decode()}"
    return _Picture(source, file, f"{file.station}, {time}")
