"""Recognises a labelled set's format from its path, and reads it."""

import os
from pathlib import Path
from weakref import WeakValueDictionary

from mmrtad.errors import InputError
from mmrtad.files import walk_files
from mmrtad.labels.checks import check_draft
from mmrtad.labels.coco import is_coco, read_coco_file, read_coco_folder
from mmrtad.labels.draft import Draft
from mmrtad.labels.loading import load_json
from mmrtad.labels.record import LabelSet

_in_use: WeakValueDictionary[tuple[str, str | None], LabelSet] = WeakValueDictionary()


def read_labels(path: str | Path, species: str | Path | None = None) -> LabelSet:
    return check_draft(_read_draft(Path(os.path.abspath(path))))


def shared_labels(path: str | Path, species: str | Path | None = None) -> LabelSet:
    """`read_labels`, but the same object for as long as a caller holds it."""
    key = os.path.abspath(path), os.path.abspath(species) if species else None
    labels = _in_use.get(key)
    if labels is None:
        labels = _in_use[key] = read_labels(path, species)
    return labels


def _read_draft(path: Path) -> Draft:
    if path.is_file():
        return read_coco_file(path, load_json(path))
    draft = read_coco_folder(path, [Path(f) for f in walk_files(path, 2) if f.endswith(".json")])
    return draft
