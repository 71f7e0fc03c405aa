"""Annotated copies and crops of the files that are not empty, for people to look through."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path, PurePosixPath

from PIL import Image

from mmrtad.errors import InputError
from mmrtad.inference.job.journal import Journal
from mmrtad.inference.job.records import Animal, Record
from mmrtad.inference.video.workers import VideoError, VideoWorkers, is_video
from mmrtad.structures.drawing import draw_marks, scored_mark
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.capture import exif_with_time
from mmrtad.utils.files import OUTPUT_MARKER, write_image
from mmrtad.utils.images import READ_ERRORS, is_image, read_image, why_unreadable

_ANNOTATED_SIDE = 1280
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)$)', re.I)
_MAX_NAME_BYTES = 200


def claim_folder(folder: Path, job: str, hold: Callable[[Path], None]) -> None:
    """Mark a folder as this job's, which also keeps later jobs from taking it for input."""
    marker = folder / OUTPUT_MARKER
    folder.mkdir(parents=True, exist_ok=True)
    is_own = marker.exists() and marker.read_text() == job
    if not is_own and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise InputError(f"{folder} holds files that are not this job's; name a new folder.")
    hold(folder)
    if not is_own:
        marker.write_text(job)


def _fitted(name: str) -> str:
    """Short enough for a suffix, and still unlike every other name."""
    content = name.encode(errors="surrogateescape")
    if len(content) <= _MAX_NAME_BYTES:
        return name
    start = content[:_MAX_NAME_BYTES].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(content).hexdigest()[:8]}"


def folder_name(species: str) -> str:
    """A class name as one folder's name, on any system."""
    safe = _UNSAFE.sub("_", species)
    if safe and safe == species:
        return _fitted(safe)
    return _fitted(f"{safe}~{hashlib.sha256(species.encode(errors='replace')).hexdigest()[:8]}")


def _save(image: Image.Image, path: Path, taken: str | None) -> None:
    kind = Image.registered_extensions()[path.suffix.lower()]
    quality = {} if kind == "TIFF" else {"quality": 90}
    write_image(path, image, kind, exif=exif_with_time(taken), **quality)


def _remove(folder: Path, name: str) -> None:
    path = folder / name
    if path.resolve().is_relative_to(folder.resolve()):  # the name comes from a file on disk
        path.unlink(missing_ok=True)


def _annotated_name(record: Record) -> str:
    source = PurePosixPath(record.file)
    name = _fitted(source.stem) + source.suffix
    if not is_image(name):  # added, not swapped: a.avi and a.mp4 may lie side by side
        name = _fitted(source.name) + (".mp4" if is_video(name) else ".jpg")
    return str(source.parent / name)


def _crop_names(record: Record, metadata: ModelMetadata) -> dict[str, Animal]:
    source, names = PurePosixPath(record.file), {}
    for number, animal in enumerate(record.confident(metadata.threshold), 1):
        frame = "" if animal.frame is None else f"_frame{animal.frame}"
        folder = folder_name(metadata.classes[animal.label]) / source.parent
        names[str(folder / f"{_fitted(source.name)}{frame}_{number}.jpg")] = animal
    return names


def _names(record: Record, metadata: ModelMetadata) -> dict[str, list[str]]:
    """The copies that a file should have, relative to the folder for each kind."""
    is_shown = record.outcome(metadata) != "empty"
    annotated = [_annotated_name(record)] if is_shown else []
    return {"annotated": annotated, "crops": list(_crop_names(record, metadata))}


def track_older_copies(journal: Journal, metadata: ModelMetadata) -> None:
    """Note the copies that 0.2.0 may have made, so that they too go when they are outdated."""
    threshold = journal.fact("threshold of untracked copies")
    if threshold is None:
        return
    metadata = replace(metadata, threshold=threshold)
    for record in journal.records():
        if record.confident(threshold):
            names = _names(record, metadata)
            journal.set_copies(record.file, {kind: ["", names[kind]] for kind in names})
    journal.set_fact("threshold of untracked copies", None)


class CopyError(Exception):
    """A file that has a result could not be read again for its copies."""


@dataclass(frozen=True)
class Review:
    """Writes annotated copies and crops, in folders that mirror the input's."""

    metadata: ModelMetadata
    annotated: Path | None
    crops: Path | None

    def update(
        self, path: str, record: Record, checksum: str, earlier: dict, videos: VideoWorkers
    ) -> dict:
        """Make a file's missing or outdated copies, and delete those that it should not have.

        Args:
            earlier: What this returned for the file last time: for each kind of copy, a digest
                of all that went into it, and the names.
        """
        if record.failure is not None:  # its copies may be all that is left of it
            return earlier
        wanted, copies, outdated = _names(record, self.metadata), dict(earlier), {}
        for kind, folder in (("annotated", self.annotated), ("crops", self.crops)):
            if folder is not None and wanted[kind]:
                recipe = json.dumps([str(folder.absolute()), checksum, record.shown(self.metadata)])
                copies[kind] = [hashlib.sha256(recipe.encode()).hexdigest()[:16], wanted[kind]]
                is_whole = all((folder / name).exists() for name in wanted[kind])
                if copies[kind] != earlier.get(kind) or not is_whole:
                    outdated[kind] = folder
            elif folder is not None:
                copies.pop(kind, None)
        if outdated:
            only_those = Review(self.metadata, outdated.get("annotated"), outdated.get("crops"))
            only_those._write(path, record, videos)
        for kind, (_, names) in earlier.items():
            if (folder := self.crops if kind == "crops" else self.annotated) is not None:
                for name in set(names) - set(wanted[kind]):
                    _remove(folder, name)
        return copies

    def _write(self, path: str, record: Record, videos: VideoWorkers) -> None:
        try:
            if is_video(path):
                list(videos.run(self._from_video, path, record))
                return
            image = read_image(path, None if self.crops else _ANNOTATED_SIDE)
        except (VideoError, *READ_ERRORS) as error:
            raise CopyError(f"{record.file}: {why_unreadable(error)}") from error
        self._crop(image, _crop_names(record, self.metadata), record.taken)
        if self.annotated:
            marked = self._marked(image, record.shown(self.metadata))
            _save(marked, self.annotated / _annotated_name(record), record.taken)

    def _crop(self, image: Image.Image, animals: dict[str, Animal], taken: str | None) -> None:
        if self.crops is None:
            return
        for name, animal in animals.items():
            x1, y1, x2, y2 = animal.corners(image.size).round().tolist()
            _save(image.crop((x1, y1, max(x2, x1 + 1), max(y2, y1 + 1))), self.crops / name, taken)

    def _marked(self, image: Image.Image, animals: Sequence[Animal]) -> Image.Image:
        marks = [
            scored_mark(
                animal.corners(image.size), animal.label, animal.score, self.metadata.classes
            )
            for animal in reversed(animals)
        ]
        return draw_marks(image, marks, Letterbox(image.size, _shown_side(image.size)))

    def _from_video(self, path: str, record: Record) -> Iterator[None]:
        """Runs in a worker. A frame that was passed over shows the last boxes found."""
        from mmrtad.inference.video import frames

        by_frame: dict[int | None, dict[str, Animal]] = {number: {} for number in record.frames}
        marks: dict[int | None, list[Animal]] = {number: [] for number in record.frames}
        for name, animal in _crop_names(record, self.metadata).items():
            by_frame[animal.frame][name] = animal
        for animal in record.shown(self.metadata):
            marks[animal.frame].append(animal)
        scaled = Letterbox((record.size[0], record.size[1]), _shown_side(record.size)).scaled
        size = scaled[0] + scaled[0] % 2, scaled[1] + scaled[1] % 2  # H.264 needs even sides
        target = self.annotated / _annotated_name(record) if self.annotated else None
        rate, shown, last = Fraction(record.frame_rate).limit_denominator(1001), marks[0], None
        with (
            frames.open_video(path) as stream,
            frames.video_writer(target, size, rate, record.taken) as write,
        ):
            for number, frame in frames.numbered_frames(stream):
                if number == last:
                    continue
                shown, last = marks.get(number, shown), number
                if self.crops and by_frame.get(number):
                    image = frames.upright_image(frame, frames.upright_size(frame, stream))
                    self._crop(image, by_frame[number], record.taken)
                if write is not None:
                    write(self._marked(frames.upright_image(frame, size), shown), number)
                yield None


def _shown_side(size: Sequence[int]) -> int:
    return min(max(size), _ANNOTATED_SIDE)
