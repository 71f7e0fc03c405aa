"""Recognises each labelled set's format from its path, and reads them as one."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mmrtad.errors import InputError
from mmrtad.labels.checks import check_labels
from mmrtad.labels.formats import camtrap_dp, coco, megadetector, voc, yolo
from mmrtad.labels.loading import load_if_labels, load_json
from mmrtad.labels.locate import split_named
from mmrtad.labels.merging import merge_sources, settle_classes
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.raw import RawLabels, Renaming
from mmrtad.labels.record import LabelSet
from mmrtad.labels.unread_formats import unread_file, unread_folder
from mmrtad.survey.camtrap_dp import DESCRIPTOR, is_package
from mmrtad.utils.files import walk_files
from mmrtad.utils.memory import gc_paused
from mmrtad.utils.options import AnyPaths
from mmrtad.utils.paths import absolute_paths

_YAML = (".yaml", ".yml")
_TAG_OPTIONS = ("species", "file_column", "species_column", "species_level")


@gc_paused()
def read_labels(data: AnyPaths, options: LabelOptions | None = None) -> LabelSet:
    """Read and check one or more folders or label files, of any formats, as one set."""
    options = options or LabelOptions()
    renaming = Renaming(options.rename)
    paths = dict.fromkeys(absolute_paths(data))
    if not paths:
        raise InputError("No labelled set was given.")
    sources = [_read_source(path, options, renaming) for path in paths]
    given = [name for name in _TAG_OPTIONS if getattr(options, name)]
    if given and all(source.format != megadetector.FORMAT for source in sources):
        raise InputError(
            f"--{given[0].replace('_', '-')} is for MegaDetector results, but"
            f" {sources[0].source} is {sources[0].format}."
        )
    if len(sources) > 1:
        for path, source in zip(paths, sources, strict=True):
            _take_split_from_folder(path if path.is_dir() else path.parent, source)
    raw = merge_sources(sources)
    settle_classes(raw, options.drop)
    return check_labels(raw)


def _take_split_from_folder(folder: Path, source: RawLabels) -> None:
    """`--data set/train set/valid` declares a split, though neither folder has one inside."""
    if not any(entry.split for entry in source.entries):
        split = split_named(folder.name)
        for entry in source.entries:
            entry.split = split


def _read_source(path: Path, options: LabelOptions, renaming: Renaming) -> RawLabels:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        return _read_folder(path, options, renaming)
    if path.suffix.lower() in _YAML:
        if yolo.is_data_yaml(content := yolo.load_yaml(path)):
            return yolo.read_data_yaml(path, content, renaming)
        raise InputError(f"{path} has no `names` entry, so it is not a YOLO data file.")
    if path.suffix.lower() == ".json":
        if megadetector.is_megadetector(content := load_json(path)):
            return megadetector.read_megadetector(path, content, options, renaming)
        if is_package(content):
            return camtrap_dp.read_camtrap_dp(path, content, renaming)
        if coco.is_coco(content):
            return coco.read_coco_file(path, content, renaming)
    raise unread_file(path)


def _read_folder(root: Path, options: LabelOptions, renaming: Renaming) -> RawLabels:
    wants_results = any(getattr(options, name) for name in _TAG_OPTIONS)
    usual = root / "data.yaml"
    content: Any = yolo.load_yaml(usual) if usual.is_file() and not wants_results else None
    if yolo.is_data_yaml(content):  # spares a search of the whole folder
        return yolo.read_data_yaml(usual, content, renaming)
    if (package := root / DESCRIPTOR).is_file() and not wants_results:
        content = load_if_labels(package, load_json, ("camtrap",))
        if is_package(content):
            return camtrap_dp.read_camtrap_dp(package, content, renaming)
    files = list(walk_files(root))
    if wants_results:
        raw = _read_results(root, files, options, renaming) or _read_boxes(root, files, renaming)
    else:
        raw = _read_boxes(root, files, renaming) or _read_results(root, files, options, renaming)
    if raw is None:
        raise unread_folder(root, files)
    return raw


def _read_boxes(root: Path, files: list[str], renaming: Renaming) -> RawLabels | None:
    """A folder's labels in the first format that it has."""
    data_files = {
        path: content
        for path in _shallow(root, files, _YAML, 1)
        if yolo.is_data_yaml(content := load_if_labels(path, yolo.load_yaml, ("names", "data")))
    }
    if data_files:
        path = root / "data.yaml" if root / "data.yaml" in data_files else _only(root, data_files)
        return yolo.read_data_yaml(path, data_files[path], renaming)
    return (
        coco.read_coco_folder(root, _shallow(root, files, (".json",), 2), renaming)
        or voc.read_voc(root, files, renaming)
        or yolo.read_with_name_lists(root, _shallow(root, files, yolo.NAME_LISTS, 2), renaming)
    )


def _read_results(
    root: Path, files: list[str], options: LabelOptions, renaming: Renaming
) -> RawLabels | None:
    results = {
        path: content
        for path in _shallow(root, files, (".json",), 1)
        if megadetector.is_megadetector(content := load_if_labels(path, load_json, coco.JSON_SIGNS))
    }
    if not results:
        return None
    path = _only(root, results)
    return megadetector.read_megadetector(path, results[path], options, renaming)


def _shallow(root: Path, files: Sequence[str], endings: tuple[str, ...], depth: int) -> list[Path]:
    """The files with one of these endings, at most `depth` folders below the root."""
    named = (Path(file) for file in files if file.lower().endswith(endings))
    return [path for path in named if len(path.parts) - len(root.parts) <= depth + 1]


def _only(root: Path, files: Iterable[Path]) -> Path:
    first, *others = files
    if others:
        raise InputError(
            f"{root} holds several label sets ({first.name}, {others[0].name}); name one."
        )
    return first
