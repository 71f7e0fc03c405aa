"""Saying what a file or folder holds when it is no labelled set that can be read."""

import os
from collections.abc import Sequence
from pathlib import Path

from mmrtad.errors import InputError, list_first
from mmrtad.labels.loading import first_characters
from mmrtad.utils.images import is_image
from mmrtad.utils.tables import TABLE_SUFFIXES

_FORMATS = "COCO, YOLO, Pascal VOC, Camtrap DP or MegaDetector"
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
_GET_BOXES = "run MegaDetector or `mmrtad detect` on the pictures, and give its results"
_LABEL_STUDIO = "is Label Studio's own JSON; export the project as COCO or YOLO instead"
# A suffix, the words near the start of such a file, and what to say of it.
_KINDS = (
    (".json", ('"shapes"',), "is LabelMe JSON; convert its folder to COCO or YOLO"),
    (".json", ('"rectanglelabels"',), _LABEL_STUDIO),
    (".json", ('"data"', '"annotations"', '"result"'), _LABEL_STUDIO),
    (".json", ('"image_id"', '"score"'), "holds detections in COCO's results format, not labels"),
    (".xml", ("<annotations",), "is CVAT's own XML; export the task as COCO or YOLO instead"),
)
_FILES_TO_LOOK_AT = 20


def unread_file(path: Path) -> InputError:
    """The refusal of a file that no reader takes."""
    suffix = path.suffix.lower()
    if kind := _known_kind(str(path)):
        return InputError(f"{path} {kind}.")
    if suffix in TABLE_SUFFIXES:
        return InputError(
            f"{path} is a table; for species tags, {_GET_BOXES}, with the table as --species."
        )
    if suffix == ".json":
        return InputError(
            f"{path} has neither COCO's `images` and `annotations` nor MegaDetector results."
        )
    return InputError(f"{path} is not a .json or .yaml file; for other labels, name their folder.")


def unread_folder(root: Path, files: Sequence[str]) -> InputError:
    """The refusal of a folder, with these files, in which no reader found labels."""
    start = f"{root} holds no {_FORMATS} labels"
    for suffixes in ((".json",), (".xml",), _ARCHIVES):
        for file in [f for f in files if f.lower().endswith(suffixes)][:_FILES_TO_LOOK_AT]:
            if kind := _known_kind(file):
                return InputError(f"{start}: {os.path.relpath(file, root)} {kind}.")
    images = [file for file in files if is_image(file)]
    stems = {Path(image).stem for image in images}
    if any(file.lower().endswith(".txt") and Path(file).stem in stems for file in files):
        return InputError(
            f"{root} holds YOLO label files, but no data.yaml or classes.txt with the class names."
        )
    folders = dict.fromkeys(os.path.relpath(os.path.dirname(image), root) for image in images)
    if folders.keys() - {"."}:
        return InputError(
            f"{start}, only pictures in folders ({list_first(folders)}); if those are species, run"
            f' `mmrtad detect photo "{root}" --out "{root / "results.json"}"` for boxes (trap in'
            " place of photo for fixed cameras), and then this command again."
        )
    return InputError(f"{start}{', only pictures without boxes' if images else ''}.")


def _known_kind(file: str) -> str | None:
    if file.lower().endswith(_ARCHIVES):
        return "is an archive (such as a zip); unpack it, and give the folder"
    start = first_characters(file)
    if not start.strip():
        return "is empty"
    for suffix, words, kind in _KINDS:
        if file.lower().endswith(suffix) and all(word in start for word in words):
            return kind
    return None
