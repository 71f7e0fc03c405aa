"""Finding the images and videos that a job is about."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mmrtad.errors import InputError, list_first
from mmrtad.inference.video.workers import is_video
from mmrtad.utils.files import walk_entries
from mmrtad.utils.images import is_image


@dataclass
class Inputs:
    """The files of a job, and what was passed over on the way to them."""

    root: str  # the folder that holds them all
    names: list[str]  # relative to it, with forward slashes, sorted
    other_files: Counter[str] = field(default_factory=Counter)  # by suffix
    closed_folders: list[str] = field(default_factory=list)

    def path(self, name: str) -> str:
        """The full path of one of `names`."""
        return os.path.join(self.root, *name.split("/"))


def find_inputs(places: Sequence[Path]) -> Inputs:
    """Each real file once. A file that is named outright is taken whatever its suffix."""
    paths = [os.path.abspath(place) for place in places]
    if absent := [path for path in paths if not os.path.exists(path)]:
        raise InputError(f"{absent[0]} does not exist.")
    try:
        root = os.path.commonpath([p if os.path.isdir(p) else os.path.dirname(p) for p in paths])
    except ValueError as error:
        raise InputError("The inputs are on different drives; give each its own job.") from error
    inputs, start = Inputs(root, []), len(os.path.join(root, ""))
    by_real_path: dict[str, str] = {}

    real_root = os.path.join(os.path.realpath(root), "")

    def add(path: str, real_path: str) -> None:
        """A file's own name goes before any link to it."""
        if real_path not in by_real_path or real_path == real_root + path[start:]:
            by_real_path[real_path] = path[start:].replace(os.sep, "/")

    for path in paths:
        if not os.path.isdir(path):
            add(path, os.path.realpath(path))
            continue
        for entry, real_folder in walk_entries(path, inputs.closed_folders):
            if not (is_image(entry.name) or is_video(entry.name)):
                inputs.other_files[os.path.splitext(entry.name)[1].lower() or entry.name] += 1
            elif entry.is_symlink():
                add(entry.path, os.path.realpath(entry.path))
            else:
                add(entry.path, real_folder + os.sep + entry.name)
    if not by_real_path:
        others = f", only {list_first(inputs.other_files)} files" if inputs.other_files else ""
        raise InputError(f"{list_first(places)} holds no pictures or videos{others}.")
    inputs.names = sorted(by_real_path.values())
    return inputs
