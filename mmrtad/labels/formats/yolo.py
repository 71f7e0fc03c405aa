"""YOLO: a text file of normalised boxes for each image, and a list of class names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from mmrtad.errors import InputError, list_first
from mmrtad.labels.formats import yolo_layout as layout
from mmrtad.labels.formats.yolo_rows import read_rows
from mmrtad.labels.loading import load_lines
from mmrtad.labels.locate import split_named
from mmrtad.labels.raw import RawImage, RawLabels, Renaming
from mmrtad.utils.text import load_text

NAME_LISTS = layout.NAME_LISTS


def load_yaml(path: Path) -> Any:
    """Parse YAML with every scalar as text, so a class named `no` or `007` keeps its name."""
    try:
        content = yaml.load(load_text(path), yaml.BaseLoader)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a label file.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error
    if isinstance(content, dict):
        return {key.lower(): value for key, value in content.items()}
    return content


def is_data_yaml(content: Any) -> bool:
    """Whether parsed YAML describes a YOLO set."""
    return isinstance(content, dict) and "names" in content


def read_data_yaml(path: Path, content: dict, renaming: Renaming) -> RawLabels:
    """Read the set that a YAML file describes. Its `download` script is never looked at."""
    root, names = path.parent, _class_names(path, content)
    raw = RawLabels(root, "YOLO", renaming)
    images: list[layout.Listing] = []
    for split in ("train", "val", "test"):
        for key in (key for key in content if split_named(key) == split):
            for place in _places(path, key, content[key]):
                if found := layout.find_place(root, str(content.get("path", "")), place):
                    images += [(file, split) for file in layout.images_at(found, root, raw)]
                elif split == "train":
                    raise InputError(
                        f"{path} names the training pictures {place}, which do not exist."
                    )
                else:
                    raw.problems.add("split not found, left out", f"{key}: {place}")
    if images:
        images += layout.images_in_lists(root, raw, known=list({split for _, split in images}))
    else:
        images = layout.images_without_data_file(root, raw)
    _add_images(raw, images, lambda used: names, "kpt_shape" in content)
    return raw


def read_with_name_lists(
    root: Path, name_lists: Sequence[Path], renaming: Renaming
) -> RawLabels | None:
    """Read Darknet's or labelImg's layout, which has no YAML file; None without a name list."""
    if not name_lists:
        return None
    raw, first = RawLabels(root, "YOLO", renaming), name_lists[0]
    for other in name_lists[1:]:
        if load_lines(other) != load_lines(first):
            raise InputError(f"{first} and {other} list different classes.")
    images = layout.images_without_data_file(root, raw)
    _add_images(raw, images, lambda used: _listed_names(first, used), is_pose=False)
    return raw


def _places(path: Path, key: str, value: Any) -> list[str]:
    places = value if isinstance(value, list) else [value]
    if not all(isinstance(place, str) for place in places):
        raise InputError(f"{path} must give {key} as a path or a list of paths.")
    return [place for place in places if place not in ("", "null", "~", "None")]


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


def _listed_names(path: Path, used: set[float]) -> dict[int, str]:
    """Some tools count a blank line as a class and some do not, so the rows must show which."""
    lines = [line.strip() for line in load_text(path).splitlines()]
    by_line = {index: name for index, name in enumerate(lines) if name}
    by_name = dict(enumerate(by_line.values()))
    if not used <= by_line.keys():
        return by_name
    if used <= by_name.keys() and any(by_line[i] != by_name[i] for i in map(int, used)):
        raise InputError(
            f"{path} has a blank line, which may or may not count as a class; delete it, or"
            " write a name there."
        )
    return by_line


def _add_images(
    raw: RawLabels,
    images: Sequence[layout.Listing],
    names_for: Callable[[set[float]], dict[int, str]],
    is_pose: bool,
) -> None:
    """`names_for` gives the class names, from the class numbers that the rows use."""
    paired = layout.with_label_files(list(dict.fromkeys(images)), raw.source, raw)
    contents = read_rows([file for _, _, file in paired], is_pose)
    names = names_for({row[0] for rows in contents for row in rows})
    labels = {index: raw.class_index(raw.renaming.apply(name)) for index, name in names.items()}
    for (image, split, file), rows in zip(paired, contents, strict=True):
        entry = raw.add_image(RawImage(image, split, file or str(raw.source)))
        for index, *corners in rows:
            if index not in labels:
                raise InputError(
                    f"{file} uses class {index:g}, but the classes are {list_first(names)}."
                )
            raw.add_box(entry, labels[int(index)], corners, normalised=True)
