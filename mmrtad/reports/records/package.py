"""`--camtrap-dp`: a survey as a Camtrap DP package, with copies of its media."""

import hashlib
import mimetypes
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from mmrtad.errors import InputError, list_first
from mmrtad.inference.job.review import folder_name
from mmrtad.inference.video.workers import is_video
from mmrtad.reports.records import copies
from mmrtad.reports.records.options import RecordsOptions
from mmrtad.reports.records.results import File
from mmrtad.reports.records.survey import Survey
from mmrtad.reports.records.tables import csv_file
from mmrtad.reports.records.verdicts import most_in_a_frame
from mmrtad.survey.camtrap_dp import (
    BOX_COLUMNS,
    COLUMNS,
    DESCRIPTOR,
    MISSING,
    MODEL_BOX_TAG,
    STANDARD,
)
from mmrtad.survey.deployments import Deployment
from mmrtad.survey.events import from_seconds
from mmrtad.utils.files import write_json
from mmrtad.utils.formatting import as_text

PURPOSE = "records --camtrap-dp"
_NOT_IN_A_PATH = re.compile(r"\.(?=\.)|[\ud800-\udfff]")  # by the standard, and in UTF-8
_TYPES = {"person": "human", "vehicle": "vehicle"}
_WITHOUT_SPECIES = {"empty": "blank", "unsure": "unknown", "failed": "unclassified"}


class Package:
    """A survey's dated files, by deployment. Refuses what the deployments table leaves open."""

    def __init__(self, survey: Survey, options: RecordsOptions) -> None:
        assert survey.deployments is not None
        self.survey, self.options, table = survey, options, survey.deployments
        dated = [name for name, files in survey.stations.items() if files[0].time is not None]
        if not dated:
            raise InputError(f"No file of {options.results} has a time, which Camtrap DP needs.")
        if absent := [name for name in dated if not table.at(name)]:
            raise InputError(f"{table.path} has no row for the station {list_first(absent)}.")
        self.files: dict[Deployment, list[File]] = defaultdict(list)
        for files in survey.stations.values():
            for file in files:
                if deployment := survey.deployment_of(file):
                    self.files[deployment].append(file)
        for deployment in self.files:
            if gaps := _gaps(deployment):
                raise InputError(
                    f"Row {deployment.row} of {table.path} gives no {' or '.join(gaps)} for"
                    f" {deployment.name}, which Camtrap DP needs."
                )
        # A camera that saw nothing is effort too.
        idle = [own for own in table.all if own.name and own.start and own.end and not _gaps(own)]
        self.deployments = sorted({*self.files, *idle}, key=lambda deployment: deployment.row)
        uses = Counter([*MISSING, *(own.name for own in self.deployments)])
        self.ids = {
            own: own.name if uses[own.name] == 1 else f"{own.name} (row {own.row})"
            for own in self.deployments
        }
        self.periods = {own: self._period(own) for own in self.deployments}
        self.zones = {own: start.tzinfo for own, (start, _) in self.periods.items()}
        self.taxa: set[str] = set()

    def _period(self, deployment: Deployment) -> tuple[datetime, datetime]:
        """In the offset of its first day, since a camera knows nothing of summer time."""
        own = self.files.get(deployment, [])
        trusted = [file for file in own if not file.is_misdated] or own
        times = [from_seconds(file.time or 0) for file in trusted]
        start, end = deployment.start or min(times), deployment.end or max(times)
        offset = start.replace(tzinfo=deployment.zone).utcoffset()
        assert offset is not None
        return start.replace(tzinfo=timezone(offset)), end.replace(tzinfo=timezone(offset))

    def write(self, root: Path) -> None:
        """Write the package. The descriptor comes last, so that half a package has none."""
        copies.claim_folder(root, PURPOSE)
        (root / DESCRIPTOR).unlink(missing_ok=True)
        self._copy_media(root)
        tables: dict[str, Callable[[], Iterable[dict]]] = {
            "deployments": self._deployment_rows,
            "media": self._media_rows,
            "observations": self._observation_rows,
        }
        for name, rows in tables.items():
            with csv_file(root / f"{name}.csv") as writer:
                writer.writerow(columns := COLUMNS[name].split())
                writer.writerows([as_text(row.get(key)) for key in columns] for row in rows())
        write_json(root / DESCRIPTOR, self._descriptor())

    def _each(self) -> Iterator[tuple[Deployment, File]]:
        return ((own, file) for own, files in self.files.items() for file in files)

    def _copy_media(self, root: Path) -> None:
        pending = []
        for _, file in self._each():
            source, target = self.survey.results.root / file.name, root / _media_path(file)
            if file.is_private:
                target.unlink(missing_ok=True)
            elif (signature := copies.signature(source)) and signature != copies.signature(target):
                pending.append((source, target))
        copies.check_space(root, [source for source, _ in pending])
        for source, target in pending:
            copies.copy_file(source, target)

    def _stamp(self, deployment: Deployment, file: File) -> str:
        return from_seconds(file.time or 0).replace(tzinfo=self.zones[deployment]).isoformat()

    def _deployment_rows(self) -> Iterator[dict]:
        for own, (start, end) in self.periods.items():
            files = self.files.get(own, ())
            is_doubted = any(file.is_misdated or file in self.survey.outside for file in files)
            yield {
                "deploymentID": self.ids[own],
                "locationName": own.place,
                "latitude": own.latitude,
                "longitude": own.longitude,
                "deploymentStart": start.isoformat(),
                "deploymentEnd": end.isoformat(),
                "timestampIssues": "true" if is_doubted else None,
            }

    def _media_rows(self) -> Iterator[dict]:
        for deployment, file in self._each():
            kind = "video/" if is_video(file.name) else "image/"
            guess = mimetypes.guess_type(f"file{Path(file.name).suffix}")[0] or ""
            yield {
                "mediaID": _media_id(file),
                "deploymentID": self.ids[deployment],
                "timestamp": self._stamp(deployment, file),
                "filePath": _media_path(file),
                "filePublic": "false" if file.is_private else "true",
                "fileName": file.name.rpartition("/")[2],
                "fileMediatype": guess if guess.startswith(kind) else f"{kind}*",
            }

    def _observation_rows(self) -> Iterator[dict]:
        event_ids: dict[tuple[File, str], str] = {}
        for number, event in enumerate(self.survey.events, 1):
            first, last = event.files[0], event.files[-1]
            deployment = self.survey.deployment_of(first)
            assert deployment is not None
            event_ids.update({(file, event.species): f"event{number}" for file in event.files})
            yield self._identified(event.species, event.by_person, event.repeat) | {
                "observationID": f"event{number}",
                "deploymentID": self.ids[deployment],
                "eventID": f"event{number}",
                "eventStart": self._stamp(deployment, first),
                "eventEnd": self._stamp(deployment, last),
                "observationLevel": "event",
                "count": event.count,
            }
        for deployment, file in self._each():
            media, stamp = _media_id(file), self._stamp(deployment, file)
            for number, (species, row) in enumerate(self._seen_in(file), 1):
                yield row | {
                    "observationID": f"{media}_{number}",
                    "deploymentID": self.ids[deployment],
                    "mediaID": media,
                    "eventID": event_ids.get((file, species)),
                    "eventStart": stamp,
                    "eventEnd": stamp,
                    "observationLevel": "media",
                }

    def _seen_in(self, file: File) -> Iterator[tuple[str, dict]]:
        """A file's observations, each with its species: one for each box, where it has any."""
        boxes = self.survey.results.boxes
        for seen in file.sightings:
            drawn = [(row, box) for row in seen.rows if (box := _inside(boxes.box(row)))]
            if not drawn or is_video(file.name):
                count = seen.stated_count or most_in_a_frame(boxes, seen.rows) or None
                yield (
                    seen.species,
                    self._identified(seen.species, file.by_person) | {"count": count},
                )
                continue
            for row, box in drawn:
                fields = self._identified(seen.species, file.by_person, boxes.repeats[row])
                fields |= {"count": 1, **dict(zip(BOX_COLUMNS, box, strict=True))}
                if file.by_person:
                    fields["observationTags"] = MODEL_BOX_TAG
                else:
                    fields["classificationProbability"] = boxes.scores[row]
                yield seen.species, fields
        if file.status in _WITHOUT_SPECIES:
            method = {} if file.status == "failed" else self._method(file.by_person)
            yield "", method | {"observationType": _WITHOUT_SPECIES[file.status]}

    def _method(self, by_person: bool) -> dict[str, Any]:
        if by_person:
            return {"classificationMethod": "human"}
        return {"classificationMethod": "machine", "classifiedBy": self.survey.results.model}

    def _identified(self, species: str, by_person: bool, repeat: int = 0) -> dict[str, Any]:
        fields = self._method(by_person) | {"observationType": _TYPES.get(species, "animal")}
        if species not in ("animal", "vehicle"):
            name = self.survey.results.names.scientific.get(species, species)
            fields["scientificName"] = name = "Homo sapiens" if species == "person" else name
            self.taxa.add(name)
        if repeat and not by_person:
            fields["observationComments"] = f"likely false alarm: repeated box {repeat}"
        return fields

    def _descriptor(self) -> dict:
        points = [[own.longitude, own.latitude] for own in self.deployments]
        names = self.options.contributor or ["Not stated"]
        return {
            "profile": f"{STANDARD}/camtrap-dp-profile.json",
            "resources": [
                {
                    "name": name,
                    "path": f"{name}.csv",
                    "profile": "tabular-data-resource",
                    "format": "csv",
                    "mediatype": "text/csv",
                    "encoding": "utf-8",
                    "schema": f"{STANDARD}/{name}-table-schema.json",
                }
                for name in COLUMNS
            ],
            "created": f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
            "contributors": [{"title": name, "role": "contributor"} for name in names],
            "sources": [{"title": "mmrtad"}],
            "project": {
                "title": self.options.out.stem,
                "samplingDesign": self.options.sampling_design or "opportunistic",
                "captureMethod": ["activityDetection"],
                "individualAnimals": False,
                "observationLevel": ["media", "event"],
            },
            "spatial": {"type": "MultiPoint", "coordinates": points},
            "temporal": {
                "start": str(min(start.date() for start, _ in self.periods.values())),
                "end": str(max(end.date() for _, end in self.periods.values())),
            },
            "taxonomic": [{"scientificName": name} for name in sorted(self.taxa)],
        }


def _gaps(deployment: Deployment) -> list[str]:
    stated = {
        "latitude": deployment.latitude,
        "longitude": deployment.longitude,
        "time zone": deployment.zone,
    }
    return [name for name, value in stated.items() if value is None]


def _media_id(file: File) -> str:
    return "m" + hashlib.sha256(file.name.encode(errors="backslashreplace")).hexdigest()[:16]


def _media_path(file: File) -> str:
    *folders, name = file.name.split("/")
    path = "/".join([*map(folder_name, folders), copies.safe_name(name)])
    if _NOT_IN_A_PATH.search(path):
        path = _NOT_IN_A_PATH.sub("_", f"{_media_id(file)}/{path}")
    return f"media/{path}"


def _inside(box: list[float]) -> list[float] | None:
    """The part of a box that lies in the image, if any."""
    x, y, width, height = box
    left, top = max(x, 0), max(y, 0)
    size = round(min(x + width, 1) - left, 6), round(min(y + height, 1) - top, 6)
    return [left, top, *size] if min(size) > 0 else None
