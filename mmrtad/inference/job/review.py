"""Annotated copies and crops of the files that hold animals, for people to look through."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from PIL import Image

from mmrtad.errors import InputError
from mmrtad.inference.job.records import Animal, Record
from mmrtad.inference.video.workers import VideoError, VideoWorkers, is_video
from mmrtad.structures.drawing import draw_marks, scored_mark
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.files import OUTPUT_MARKER, atomic_file
from mmrtad.utils.images import READ_ERRORS, is_image, read_image

_ANNOTATED_SIDE = 1280
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)$)', re.I)
_MAX_NAME_BYTES = 200


def claim_folder(folder: Path, job: str) -> None:
    """Mark a folder as this job's, which also keeps later jobs from taking it for input."""
    marker = folder / OUTPUT_MARKER
    folder.mkdir(parents=True, exist_ok=True)
    if any(not entry.name.startswith(".") for entry in folder.iterdir()):
        if not marker.exists() or marker.read_text() != job:
            raise InputError(f"{folder} holds files that are not this job's; name a new folder.")
    elif not marker.exists() or marker.read_text() != job:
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


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        image.save(file, Image.registered_extensions()[path.suffix.lower()], quality=90)


@dataclass(frozen=True)
class Review:
    """Writes annotated copies and crops, in folders that mirror the input's."""

    metadata: ModelMetadata
    annotated: Path | None
    crops: Path | None

    def write(self, path: str, record: Record, videos: VideoWorkers, is_new: bool) -> str | None:
        """Write one file's copies, and return what kept it from being read again, if anything."""
        animals = record.confident(self.metadata.threshold)
        if not animals or not (is_new or any(not p.exists() for p in self._paths(record))):
            return None
        try:
            if is_video(path):
                list(videos.run(self._from_video, path, record))
                return None
            image = read_image(path, None if self.crops else _ANNOTATED_SIDE)
        except (VideoError, *READ_ERRORS) as error:
            return f"{record.file}: {error}"
        self._crop(image, record, None)
        if self.annotated:
            _save(self._marked(image, animals), self._annotated_path(record))
        return None

    def _paths(self, record: Record) -> Iterator[Path]:
        if self.annotated:
            yield self._annotated_path(record)
        for number, animal in enumerate(self._to_crop(record)):
            yield self._crop_path(record, animal, number)

    def _to_crop(self, record: Record) -> list[Animal]:
        return record.confident(self.metadata.threshold) if self.crops else []

    def _annotated_path(self, record: Record) -> Path:
        assert self.annotated is not None
        source = Path(record.file)
        name = _fitted(source.stem) + source.suffix
        if not is_image(name):  # added, not swapped: a.avi and a.mp4 may lie side by side
            name = _fitted(source.name) + (".mp4" if is_video(name) else ".jpg")
        return self.annotated / source.parent / name

    def _crop_path(self, record: Record, animal: Animal, number: int) -> Path:
        assert self.crops is not None
        source, frame = Path(record.file), "" if animal.frame is None else f"_frame{animal.frame}"
        folder = self.crops / folder_name(self.metadata.classes[animal.label]) / source.parent
        return folder / f"{_fitted(source.name)}{frame}_{number + 1}.jpg"

    def _crop(self, image: Image.Image, record: Record, frame: int | None) -> None:
        for number, animal in enumerate(self._to_crop(record)):
            if animal.frame == frame:
                x1, y1, x2, y2 = animal.corners(image.size).round().tolist()
                crop = image.crop((x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)))
                _save(crop, self._crop_path(record, animal, number))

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
        from mmrtad.inference.video.frames import (
            decoded_frames,
            open_video,
            upright_image,
            upright_size,
            video_writer,
        )

        by_frame: dict[int | None, list[Animal]] = {number: [] for number in record.frames}
        for animal in record.confident(self.metadata.threshold):
            by_frame[animal.frame].append(animal)
        scaled = Letterbox((record.size[0], record.size[1]), _shown_side(record.size)).scaled
        size = scaled[0] + scaled[0] % 2, scaled[1] + scaled[1] % 2  # H.264 needs even sides
        target = self._annotated_path(record) if self.annotated else None
        rate, shown = Fraction(record.frame_rate).limit_denominator(1001), by_frame[0]
        with open_video(path) as stream, video_writer(target, size, rate) as write:
            for number, frame in enumerate(decoded_frames(stream)):
                shown = by_frame.get(number, shown)
                if self.crops and by_frame.get(number):
                    self._crop(upright_image(frame, upright_size(frame)), record, number)
                if write is not None:
                    write(self._marked(upright_image(frame, size), shown))
                yield None


def _shown_side(size: Sequence[int]) -> int:
    return min(max(size), _ANNOTATED_SIDE)
