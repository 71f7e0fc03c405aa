"""Finding a YOLO set's images and label files, wherever its tools put them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from mmrtad.labels.loading import load_lines
from mmrtad.labels.locate import split_named, splits_by_folder
from mmrtad.labels.raw import NOT_FOUND, UNLABELLED, RawLabels, means_empty
from mmrtad.labels.splits import split_named_in
from mmrtad.utils.files import walk_files
from mmrtad.utils.images import is_image
from mmrtad.utils.paths import (
    base_name,
    find_in_any_case,
    folder_of,
    path_key,
    stem_key,
    tails,
    with_slashes,
)
from mmrtad.utils.text import MAX_SET_BYTES

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
Listing = tuple[str, str | None]  # an image and its split
_IMAGE_FOLDERS = ("jpegimages", "image", "img", "imgs", "pictures", "photos")
_BACKGROUNDS = re.compile(r"backgrounds?|negatives?|bg", re.IGNORECASE)


def find_place(root: Path, base: str, place: str) -> Path | None:
    """Where a folder or list is now that a data file in `root` states, under its `path`."""
    stated = Path(with_slashes(base), with_slashes(place))
    candidates = [root / stated]
    if not base and place.startswith("../"):  # Roboflow's, which means the folder itself
        candidates.insert(0, root / place[3:])
    if path_key(base):  # Ultralytics looks in the current folder, then in `datasets`
        candidates.append(Path.cwd() / stated)
        for home in (Path.cwd(), root, Path.cwd().parent, root.parent):
            candidates.append(home / "datasets" / stated)
    candidates += [root / ending for ending in _endings(stated.as_posix(), place)]
    return next(filter(None, map(find_in_any_case, candidates)), None)


def images_at(place: Path, root: Path, raw: RawLabels) -> Iterator[str]:
    """The images in a folder, or those that a text file lists."""
    if place.is_dir():
        yield from filter(is_image, walk_files(place))
        return
    lines = [line.strip('"') for line in load_lines(place, MAX_SET_BYTES)]
    names = defaultdict(set)
    for line in lines:
        names[folder_of(line)].add(path_key(base_name(line)))
    files_in = cache(_files_in)
    homes = {}
    for folder, own in names.items():
        # The images of one folder have moved together, so one found elsewhere is a namesake.
        endings = _endings(f"{folder}/.", folder)
        starts = dict.fromkeys((place.parent, root))
        candidates = [start / ending for start in starts for ending in (folder, *endings)]
        homes[folder] = max(map(files_in, candidates), key=lambda files: len(own & files.keys()))
    for line in lines:
        if file := homes[folder_of(line)].get(path_key(base_name(line))):
            yield file
        else:
            raw.problems.add(NOT_FOUND, line)


def images_in_lists(root: Path, raw: RawLabels, known: Sequence[str | None] = ()) -> list[Listing]:
    """The images in lists such as `train.txt` and `Validation.txt`, bar the splits `known`."""
    images: list[Listing] = []
    for path in map(Path, walk_files(root, max_depth=0)):
        split = split_named(path.stem) if path.suffix.lower() == ".txt" else None
        if split and split not in known and any(map(is_image, load_lines(path, MAX_SET_BYTES))):
            images += [(file, split) for file in images_at(path, root, raw)]
    return images


def images_without_data_file(root: Path, raw: RawLabels) -> list[Listing]:
    """All images under `root`, split by the lists there, or else by their folders' names."""
    images = list(filter(is_image, walk_files(root)))
    by_folder = splits_by_folder([os.path.dirname(file)[len(str(root)) :] for file in images])
    listed = images_in_lists(root, raw)
    files = {file for file, _ in listed}
    return listed + [pair for pair in zip(images, by_folder, strict=True) if pair[0] not in files]


def with_label_files(
    images: Sequence[Listing], root: Path, raw: RawLabels
) -> list[tuple[str, str | None, str | None]]:
    """Each image, its split, and its label file, which an empty frame may lack.

    Where a folder has no label file at all, they were lost, and its images are left out.
    """
    folders: dict[str, dict[str, str]] = {}
    paired, used = [], set()
    for image, split in images:
        folder, _, name = image.rpartition(os.sep)
        if folder not in folders:
            folders[folder] = _text_files(Path(folder), root)
        files = folders[folder]
        file = files.get(f"{stem_key(name)}.txt") or files.get(f"{path_key(name)}.txt")
        paired.append((image, split, file))
        used.add(file)
    for file in sorted({file for found in folders.values() for file in found.values()} - used):
        name = os.path.basename(file).lower()
        if name not in NAME_LISTS and not name.startswith("readme") and not split_named(name[:-4]):
            raw.problems.add("label file without a listed picture", file)
    trusted = {
        folder
        for folder, files in folders.items()
        if not used.isdisjoint(files.values())
        or _BACKGROUNDS.fullmatch(base_name(folder))
        or means_empty(base_name(folder))
    }
    kept = []
    for image, split, file in paired:
        if file is None:
            stem = os.path.splitext(image)[0]
            in_other_format = os.path.exists(f"{stem}.xml") or os.path.exists(f"{stem}.json")
            if in_other_format or os.path.dirname(image) not in trusted:
                raw.problems.add(UNLABELLED, image)
                continue
            raw.problems.add("picture without a label file, taken as empty", image)
        kept.append((image, split, file))
    return kept


def _endings(stated: str, place: str) -> list[str]:
    """A path's endings, but none that has lost the split's name and could be any split's."""
    endings = [ending for ending in tails(stated) if not ending.startswith(("..", "/"))]
    return [ending for ending in endings if split_named_in(ending) == split_named_in(place)]


def _files_in(folder: Path, suffix: str = "") -> dict[str, str]:
    """A folder's files by `path_key`; none if it does not exist."""
    found = find_in_any_case(folder)
    if found is None or not found.is_dir():
        return {}
    entries = (entry for entry in os.scandir(found) if entry.name.lower().endswith(suffix))
    return {path_key(entry.name): entry.path for entry in entries if entry.name[0] != "."}


def _text_files(folder: Path, root: Path) -> dict[str, str]:
    """Those beside a folder's images, and those in the folder of labels that parallels it."""
    parts = [part.lower() for part in folder.parts]
    depths = [depth for depth, part in enumerate(parts) if part == "images"]
    if folder.is_relative_to(root):
        depths += [d for d in range(len(root.parts), len(parts)) if parts[d] in _IMAGE_FOLDERS]
    places = [folder]
    if depths:
        depth = max(depths)
        places.append(Path(*folder.parts[:depth], "labels", *folder.parts[depth + 1 :]))
    files = {key: file for place in places for key, file in _files_in(place, ".txt").items()}
    return files or _files_in(folder / "labels", ".txt")
