"""YOLO: a text file of normalised boxes for each image, and a list of class names."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from mmrtad.errors import InputError, list_first
from mmrtad.labels.loading import MAX_SET_BYTES, load_bytes, load_lines, load_text, map_files
from mmrtad.labels.raw import NOT_FOUND, RawImage, RawLabels
from mmrtad.labels.splits import split_named_in
from mmrtad.utils.files import walk_files
from mmrtad.utils.images import is_image
from mmrtad.utils.paths import folder_of, path_key, stem_key, tails, with_slashes

NAME_LISTS = ("classes.txt", "obj.names", "classes.names")
_SPLIT_KEYS = {"train": "train", "val": "val", "valid": "val", "test": "test"}
_LAST_IMAGES_FOLDER = re.compile(r"(?:^|(?<=/))images(?=/)(?!.*/images/)")
_LARGEST_FRACTION = 2.0


def load_yaml(path: Path) -> Any:
    """Parse YAML with every scalar as text, so a class named `no` or `007` keeps its name."""
    try:
        return yaml.load(load_bytes(path), yaml.BaseLoader)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a label file.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error


def is_data_yaml(content: Any) -> bool:
    """Whether parsed YAML describes a YOLO set."""
    return isinstance(content, dict) and "names" in content


def read_data_yaml(path: Path, content: dict) -> RawLabels:
    """Read the set that a YAML file describes. Its `download` script is never looked at."""
    raw = RawLabels(path.parent, "YOLO")
    images: list[tuple[str, str | None]] = []
    for key, split in _SPLIT_KEYS.items():
        places = content.get(key) or []
        for place in places if isinstance(places, list) else [places]:
            if not isinstance(place, str):
                raise InputError(f"{path} must give {key} as a path or a list of paths.")
            if place in ("null", "~", "None"):
                continue
            if found := _find_place(path.parent, str(content.get("path", "")), place):
                images += [(file, split) for file in _images_at(found, path.parent, raw)]
            elif split == "train":
                raise InputError(f"{path} names the training pictures {place}, which do not exist.")
            else:
                raw.problems.add("split not found, left out", f"{key}: {place}")
    if not images:
        images = _images_by_folder(path.parent)
    _add_images(raw, images, _class_names(path, content), "kpt_shape" in content)
    return raw


def read_with_name_lists(root: Path, name_lists: list[Path]) -> RawLabels:
    """Read Darknet's or labelImg's layout, which has no YAML file."""
    raw, names = RawLabels(root, "YOLO"), load_lines(name_lists[0])
    for other in name_lists[1:]:
        if load_lines(other) != names:
            raise InputError(f"{name_lists[0]} and {other} list different classes.")
    _add_images(raw, _images_by_folder(root), dict(enumerate(names)), is_pose=False)
    return raw


def _class_names(path: Path, content: dict) -> dict[int, str]:
    stated = content["names"]
    pairs = list(stated.items() if isinstance(stated, dict) else enumerate(stated))
    if isinstance(stated, str) or not all(
        str(index).isdecimal() and isinstance(name, str) for index, name in pairs
    ):
        raise InputError(f"{path} must give names as a list, or as lines such as `0: zebra`.")
    if content.get("nc", str(len(pairs))) != str(len(pairs)):
        raise InputError(f"{path} has {len(pairs)} names, which is not the nc that it states.")
    return dict(sorted((int(index), name) for index, name in pairs))


def _find_place(root: Path, base: str, place: str) -> Path | None:
    """Where a stated path is now. Exports give absolute paths, or a needless `../`."""
    stated = Path(with_slashes(base), with_slashes(place))
    endings = [e for e in tails(stated.as_posix()) if not e.startswith(("..", "/"))]
    # An ending that has lost the split's name could be any split's folder.
    endings = [e for e in endings if split_named_in(e) == split_named_in(place)]
    candidates = [root / stated, *(root / ending for ending in endings)]
    if not base and place.startswith("../"):  # Roboflow's, which means the folder itself
        candidates.insert(0, root / place[3:])
    return next((Path(os.path.normpath(c)) for c in candidates if os.path.exists(c)), None)


def _images_at(place: Path, root: Path, raw: RawLabels) -> Iterator[str]:
    if place.is_dir():
        yield from filter(is_image, walk_files(place))
        return
    lines = load_lines(place, MAX_SET_BYTES)
    found = [_find_place(place.parent, "", line) or _find_place(root, "", line) for line in lines]
    # The images of one folder have moved together. One that turns up elsewhere is missing,
    # and what was found is a namesake.
    folders = [folder_of(path_key(line)) for line in lines]
    votes = Counter(
        (folder, path.parent) for folder, path in zip(folders, found, strict=True) if path
    )
    homes = {folder: home for (folder, home), _ in reversed(votes.most_common())}
    for line, folder, path in zip(lines, folders, found, strict=True):
        if path and path.parent == homes[folder]:
            yield str(path)
        else:
            raw.problems.add(NOT_FOUND, line)


def _images_by_folder(root: Path) -> list[tuple[str, str | None]]:
    images = filter(is_image, walk_files(root))
    return [(file, split_named_in(os.path.dirname(file)[len(str(root)) :])) for file in images]


def _label_files(images: list[str], raw: RawLabels) -> list[str | None]:
    """Each image's text file: under `labels` in place of `images`, or beside the image."""
    folders: dict[str, dict[str, str]] = {}
    files = []
    for image in images:
        folder, name = os.path.split(image)
        if folder not in folders:
            parallel = _LAST_IMAGES_FOLDER.sub("labels", folder.replace(os.sep, "/") + "/")
            folders[folder] = {
                stem_key(entry.name): os.path.normpath(entry.path)
                for place in (folder, parallel)
                if os.path.isdir(place)
                for entry in os.scandir(place)
                if entry.name.lower().endswith(".txt") and not entry.name.startswith(".")
            }
        files.append(folders[folder].get(stem_key(name)))
    unused = {file for found in folders.values() for file in found.values()} - set(files)
    for file in sorted(unused):
        name = os.path.basename(file).lower()
        if (
            name not in NAME_LISTS
            and not name.startswith("readme")
            and name[:-4] not in _SPLIT_KEYS
        ):
            raw.problems.add("label file without a listed picture", file)
    return files


def _add_images(
    raw: RawLabels, images: list[tuple[str, str | None]], names: dict[int, str], is_pose: bool
) -> None:
    labels = {index: raw.class_index(name) for index, name in names.items()}
    files = _label_files([image for image, _ in images], raw)
    contents = map_files(partial(_read_rows, is_pose=is_pose), files)
    for (image, split), file, rows in zip(images, files, contents, strict=True):
        if file is None:
            raw.problems.add("picture without a label file, taken as empty", image)
        entry = raw.add_image(RawImage(image, split, file or str(raw.source)))
        for index, *corners in rows:
            if index not in labels:
                raise InputError(
                    f"{file} uses class {index:g}, but the classes are {list_first(names)}."
                )
            raw.add_box(entry, labels[int(index)], corners, normalised=True)


def _read_rows(file: str | None, is_pose: bool) -> list[tuple[float, ...]]:
    """Class, x1, y1, x2, y2 for each line."""
    rows: list[tuple[float, ...]] = []
    if file is None:
        return rows
    for number, line in enumerate(load_text(file).splitlines(), 1):
        if not (fields := line.partition("#")[0].split()):
            continue
        try:
            label, *values = map(float, fields[:5] if is_pose else fields)
        except ValueError:
            values = []
        if len(values) in (4, 5):  # a fifth is a confidence or a track number
            x, y, width, height = values = values[:4]
            rows.append((label, x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        elif len(values) >= 6 and len(values) % 2 == 0:
            xs, ys = values[::2], values[1::2]
            rows.append((label, min(xs), min(ys), max(xs), max(ys)))
        else:
            raise InputError(
                f"Line {number} of {file}, {line[:60]!r}, is not a class number and a box or"
                " polygon, in UTF-8 with decimal points and spaces."
            )
        if max(values) > _LARGEST_FRACTION:
            raise InputError(
                f"Line {number} of {file} looks like pixels,"
                " but YOLO needs normalised (0 to 1) values."
            )
    return rows
