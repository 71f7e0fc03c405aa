"""A Camtrap DP package as labels: the boxes of its observations, and its blank pictures."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from mmrtad.labels.loading import fields_of
from mmrtad.labels.raw import NO_BOX, NO_CLASS, UNLABELLED, RawImage, RawLabels, Renaming, class_key
from mmrtad.structures.categories import may_show_a_person
from mmrtad.survey.camtrap_dp import BOX_COLUMNS, MODEL_BOX_TAG, path_in_package, read_rows
from mmrtad.utils.dates import parse_times
from mmrtad.utils.images import is_image

FORMAT = "Camtrap DP"
_CLASSES = {"animal": "animal", "human": "person", "vehicle": "vehicle"}

_Row = dict[str, str]


def read_camtrap_dp(path: Path, content: dict, renaming: Renaming) -> RawLabels:
    """Read the pictures that are in a package's folder. Nothing is downloaded."""
    raw = RawLabels(path, FORMAT, renaming)
    with fields_of(path, FORMAT):
        places = {
            row["deploymentID"]: row["locationName"] or row["locationID"]
            for row in read_rows(path, content, "deployments")
        }
        observations = _Observations(list(read_rows(path, content, "observations")))
        media = list(read_rows(path, content, "media"))
        labelled = []
        for row, time in zip(media, parse_times([row["timestamp"] for row in media]), strict=True):
            file, own = path_in_package(path.parent, row["filePath"]), observations.of(row)
            if file is None or not os.path.isfile(file):
                raw.problems.add("picture not on disk, left out", row["filePath"])
            elif not is_image(file.name):
                raw.problems.add("video or other file that is no picture, left out", file)
            elif reason := _why_unusable(own):
                raw.problems.add(reason, file)
            else:
                place = places.get(row["deploymentID"]) or row["deploymentID"]
                entry = RawImage(str(file), None, str(path), location=place, time=time)
                entry.sequence = own[0]["eventID"] or None
                entry.has_person = any(may_show_a_person(_name(seen)) for seen in own)
                labelled.append((entry, [seen for seen in own if _has_box(seen)]))
        _add(raw, labelled)
    return raw


class _Observations:
    """Finds the observations of a media file."""

    def __init__(self, rows: Sequence[_Row]) -> None:
        self._by_media: dict[str, list[_Row]] = defaultdict(list)
        self._blank_events: dict[str, list[_Row]] = defaultdict(list)
        for row in rows:
            row["observationType"] = row["observationType"].lower()
            if row["mediaID"]:
                self._by_media[row["mediaID"]].append(row)
            elif row["observationType"] == "blank":
                self._blank_events[row["deploymentID"]].append(row)
        for events in self._blank_events.values():
            events.sort(key=_start)

    def of(self, media: _Row) -> list[_Row]:
        """Its own, and a person's before a model's; or else the blank event that it is in."""
        if own := self._by_media.get(media["mediaID"]):
            by_person = [row for row in own if row["classificationMethod"].lower() == "human"]
            if not by_person or any(map(_has_box, by_person)):
                return by_person or own
            # A person names the species, and only the model draws boxes.
            kinds = {(row["observationType"], row["scientificName"]) for row in by_person}
            kind, name = kinds.pop()
            boxes = [row for row in own if _has_box(row) and row["observationType"] == kind]
            return (
                by_person if kinds or not boxes else [r | {"scientificName": name} for r in boxes]
            )
        if events := self._blank_events.get(media["deploymentID"]):
            moment = _instant(media["timestamp"])
            index = bisect_right(events, moment, key=_start) - 1
            if index >= 0 and moment <= _instant(events[index]["eventEnd"]):
                return [events[index]]
        return []


def _instant(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _start(event: _Row) -> datetime:
    return _instant(event["eventStart"])


def _has_box(row: _Row) -> bool:
    return row["observationType"] != "blank" and all(row[column] for column in BOX_COLUMNS)


def _is_model_made(row: _Row) -> bool:
    is_machine = row["classificationMethod"].lower() == "machine"
    return is_machine or MODEL_BOX_TAG in row["observationTags"]


def _name(row: _Row) -> str:
    """The class of an observation; blank if nobody could say what it shows."""
    kind = _CLASSES.get(row["observationType"], "")
    return (row["scientificName"] or kind) if kind == "animal" else kind


def _why_unusable(rows: Sequence[_Row]) -> str | None:
    seen = [row for row in rows if row["observationType"] != "blank"]
    if not rows or (seen and not any(map(_name, seen))):
        return UNLABELLED
    # An animal that has no box would be learnt as background.
    boxed = {_name(row) for row in seen if _has_box(row)}
    return NO_BOX if any(_name(row) not in boxed for row in seen) else None


def _add(raw: RawLabels, labelled: list[tuple[RawImage, list[_Row]]]) -> None:
    boxes = [row for _, rows in labelled for row in rows]
    names = {name: raw.renaming.apply(name) for name in map(_name, boxes) if name}
    if names.get("animal") == "animal" and set(names.values()) - set(_CLASSES.values()):
        del names["animal"]  # beside species, it means that the species is not known
    in_order = sorted(names, key=lambda name: (class_key(names[name]), name))
    labels = {name: raw.class_index(names[name]) for name in in_order}
    for entry, rows in labelled:
        index = raw.add_image(entry)
        for row in rows:
            x, y, width, height = (float(row[column].replace(",", ".")) for column in BOX_COLUMNS)
            label = labels.get(_name(row), NO_CLASS)
            corners = x, y, x + width, y + height
            raw.add_box(index, label, corners, normalised=True, ignored=label == NO_CLASS)
    if by_model := sum(map(_is_model_made, boxes)):
        raw.notes.append(
            f"{by_model} of the {len(boxes)} boxes are model-labelled, so AP on them measures"
            " agreement with that model."
        )
