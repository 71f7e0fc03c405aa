"""Finding each file on disk, and its time and station."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePosixPath, PureWindowsPath

from mmrtad.errors import InputError
from mmrtad.inference.video.workers import VideoError, VideoWorkers, is_video
from mmrtad.labels.loading import map_files
from mmrtad.labels.raw import tidy_name
from mmrtad.labels.species_tags import Tags
from mmrtad.reports.records.results import File, Results, seconds_of
from mmrtad.survey.clocks import factory_dates, steps_back
from mmrtad.survey.stations import station_of
from mmrtad.utils.images import inspect_image, is_image

_SAMPLE = 50


def locate_files(results: Results, images: Path | None) -> bool:
    """Set the results' root, and make the names start from it. Return whether files are there.

    The names may begin with folders that they had on another computer.
    """
    if images is not None and not images.is_dir():
        raise InputError(f"{images} is not a folder.")
    files, root = results.files, Path(os.path.abspath(images or results.path.parent))
    ends = [extreme(file.name for file in files).split("/")[:-1] for extreme in (min, max)]
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(*ends, strict=False))
    shared = "/".join(folder for folder, _ in pairs)
    is_absolute = bool(PureWindowsPath(shared).anchor)
    cuts = [i + 1 for i, letter in enumerate(f"{shared}/") if letter == "/" and shared]
    choices = [(root, cut) for cut in ([] if is_absolute else [0]) + cuts]
    fallback = (Path(os.path.abspath(shared)), cuts[-1]) if is_absolute else (root, 0)
    if is_absolute:
        choices.insert(len(choices) if images else 0, fallback)
    sample = [file.name for file in files[:: max(1, len(files) // _SAMPLE)]]
    found = (
        (folder, cut)
        for folder, cut in choices
        if any(os.path.isfile(folder / name[cut:]) for name in sample)
    )
    results.root, cut = (place := next(found, None)) or fallback
    if images is not None and place is None:
        raise InputError(f"{images} does not hold the files of {results.path}, as {sample[0]}.")
    for file in files if cut else ():
        file.name = file.name[cut:]
    return place is not None


def refuse_duplicates(files: list[File], path: Path) -> None:
    """Refuse results that list a file twice, as merged ones may."""
    names: set[str] = set()
    for file in files:
        if file.name in names:
            raise InputError(f"{path} lists {file.name} twice.")
        names.add(file.name)


def read_missing_times(results: Results) -> None:
    """Read the camera's time from each file for which the results state none."""
    undated = [file for file in results.files if file.time is None]
    images = [file for file in undated if is_image(file.name)]
    paths = [os.path.join(results.root, file.name) for file in images]
    for file, time in zip(images, map_files(_image_time, paths), strict=True):
        file.time = time
    with closing(VideoWorkers(1)) as workers:
        for file in undated:
            if is_video(file.name) and os.path.isfile(path := results.root / file.name):
                with suppress(VideoError):
                    file.time = seconds_of(*workers.run(_video_time, str(path)))


def _image_time(path: str) -> int | None:
    header = inspect_image(path) if os.path.isfile(path) else ""
    return None if isinstance(header, str) else seconds_of(header.taken)


def _video_time(path: str) -> Iterator[str]:
    from mmrtad.inference.video import frames  # only the workers load FFmpeg

    with frames.open_video(path) as stream:
        yield frames.capture_time(stream) or ""


def by_station(
    results: Results, tags: Mapping[File, Tags], species: Collection[str]
) -> dict[str, list[File]]:
    """Name each file's station, and list each station's files by time, the undated ones last."""
    root = results.root
    own_name = station_of(root / "file", root.anchor, species) or root.name or "station"

    @cache
    def named_by(folder: str) -> str:
        station = station_of(root / folder / "file", root, species)
        return tidy_name(station or PurePosixPath(own_name).name)

    stated: dict[str, set[str]] = defaultdict(set)
    for file, own in tags.items():
        if own.location:
            file.station = tidy_name(own.location)
            stated[named_by(_folder(file))].add(file.station)
    # A table that names the station of a folder's tagged files names that of its others too.
    renamed = {folder: names.pop() for folder, names in stated.items() if len(names) == 1}
    stations: dict[str, list[File]] = defaultdict(list)
    for file in results.files:
        if not file.station:
            station = named_by(_folder(file))
            file.station = renamed.get(station, station)
        stations[file.station].append(file)
    for files in stations.values():
        files.sort(key=lambda file: (file.time is None, file.time, file.name))
    return dict(sorted(stations.items()))


def _folder(file: File) -> str:
    return file.name.rpartition("/")[0]


def dated(files: Sequence[File]) -> tuple[Sequence[File], list[int]]:
    """Those of a station's ordered files that have a time, and their times."""
    times = [file.time for file in files if file.time is not None]
    return files[: len(times)], times


def mark_reset_clocks(stations: Mapping[str, Sequence[File]]) -> None:
    """Mark the files whose camera's clock seems to have been reset."""
    everywhere = sorted(time for files in stations.values() for time in dated(files)[1])
    usual = everywhere[len(everywhere) // 2] if everywhere else 0
    for files, times in map(dated, stations.values()):
        runs = [files[run] for run in factory_dates(times, usual)]
        runs.append([files[i] for i in steps_back([file.name for file in files], times)])
        for run in runs:
            for file in run:
                file.is_misdated = True
