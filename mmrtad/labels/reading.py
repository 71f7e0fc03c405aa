"""Recognises a labelled set's format from its path, and reads it."""

from collections.abc import Iterable
from pathlib import Path
from weakref import WeakValueDictionary

from mmrtad.errors import InputError
from mmrtad.labels.checks import check_labels
from mmrtad.labels.formats import coco, megadetector, voc, yolo
from mmrtad.labels.loading import load_json
from mmrtad.labels.options import LabelOptions
from mmrtad.labels.raw import RawLabels
from mmrtad.labels.record import LabelSet
from mmrtad.utils.files import walk_files
from mmrtad.utils.memory import gc_paused
from mmrtad.utils.options import AnyPaths
from mmrtad.utils.paths import absolute_paths

_YAML = (".yaml", ".yml")
_FORMATS = "COCO, YOLO, Pascal VOC or MegaDetector"
_in_use: WeakValueDictionary[str, LabelSet] = WeakValueDictionary()


@gc_paused()
def read_labels(data: AnyPaths, options: LabelOptions | None = None) -> LabelSet:
    """Read and check folders or label files."""
    first, *others = absolute_paths(data)
    if others:
        raise InputError(f"Give one labelled set, not both {first} and {others[0]}.")
    source, table = first, options.species if options else None
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    raw = _read_folder(source, table) if source.is_dir() else _read_file(source, table)
    if table and raw.format != megadetector.FORMAT:
        raise InputError(f"{table} is for MegaDetector results, but {source} is {raw.format}.")
    return check_labels(raw)


def shared_labels(data: AnyPaths, options: LabelOptions | None = None) -> LabelSet:
    """`read_labels`, but the same object for as long as a caller holds it."""
    key = repr((absolute_paths(data), options.label_settings() if options else {}))
    labels = _in_use.get(key)
    if labels is None:
        labels = _in_use[key] = read_labels(data, options)
    return labels


def _read_file(path: Path, species: Path | None) -> RawLabels:
    if path.suffix.lower() in _YAML:
        if yolo.is_data_yaml(content := yolo.load_yaml(path)):
            return yolo.read_data_yaml(path, content)
        raise InputError(f"{path} has no `names` entry, so it is not a YOLO data file.")
    if path.suffix.lower() != ".json":
        raise InputError(
            f"{path} is not a .json or .yaml file; for other labels, name their folder."
        )
    if megadetector.is_megadetector(content := load_json(path)):
        return megadetector.read_megadetector(path, content, species)
    if coco.is_coco(content):
        return coco.read_coco_file(path, content)
    raise InputError(
        f"{path} has neither COCO's `images` and `annotations` nor MegaDetector results."
    )


def _read_folder(root: Path, species: Path | None) -> RawLabels:
    files = list(walk_files(root))

    def shallow(endings: tuple[str, ...], depth: int) -> list[Path]:
        named = (Path(file) for file in files if file.lower().endswith(endings))
        return [path for path in named if len(path.parts) - len(root.parts) <= depth + 1]

    if species is None:
        data_files = {p: c for p in shallow(_YAML, 1) if yolo.is_data_yaml(c := yolo.load_yaml(p))}
        if data_files:
            path = (
                root / "data.yaml" if root / "data.yaml" in data_files else _only(root, data_files)
            )
            return yolo.read_data_yaml(path, data_files[path])
        raw = coco.read_coco_folder(root, shallow((".json",), 2)) or voc.read_voc(root, files)
        if raw is not None:
            return raw
        if name_lists := shallow(yolo.NAME_LISTS, 2):
            return yolo.read_with_name_lists(root, name_lists)
    results = {
        p: c for p in shallow((".json",), 1) if megadetector.is_megadetector(c := load_json(p))
    }
    if not results:
        raise InputError(
            f"{root} holds no {'MegaDetector' if species else _FORMATS} labels"
            " (YOLO's need a data.yaml or classes.txt with the class names)."
        )
    path = _only(root, results)
    return megadetector.read_megadetector(path, results[path], species)


def _only(root: Path, files: Iterable[Path]) -> Path:
    first, *others = files
    if others:
        raise InputError(
            f"{root} holds several label sets ({first.name}, {others[0].name}); name one."
        )
    return first
