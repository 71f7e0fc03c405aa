"""Joining the raw labels of several sources, and dropping classes."""

import os
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mmrtad.errors import InputError
from mmrtad.labels.raw import BOX_ROW, NO_CLASS, SET_ASIDE, UNLISTED, RawImage, RawLabels, class_key
from mmrtad.labels.record import Problem
from mmrtad.structures.categories import CATEGORIES, category
from mmrtad.utils.files import file_digest

# Names that every source hands out anew, unlike `Oak ridge`, `ST01` or `ASG0003041`.
_LOCAL_LOCATION = re.compile(r"\d+")
_LOCAL_SEQUENCE = re.compile(r"\d+|\D{0,9}\d{1,4}")
_SAMPLE_BYTES = 4096


def merge_sources(sources: Sequence[RawLabels]) -> RawLabels:
    """Join sources in order. Classes match by name, and an image in several is taken once."""
    for source in sources:
        if any(entry.split for entry in source.entries):
            for entry in source.entries:
                entry.split = entry.split or UNLISTED
    if len(sources) == 1:
        return sources[0]
    formats = " + ".join(dict.fromkeys(source.format for source in sources))
    merged = RawLabels(sources[0].source, formats, sources[0].renaming)
    _settle_names(sources, "location", _LOCAL_LOCATION)
    _settle_names(sources, "sequence", _LOCAL_SEQUENCE)
    parts, owners = [], []
    for number, source in enumerate(sources):
        rows = np.array(source.rows).view(BOX_ROW)
        labels = np.array([*map(merged.class_index, source.classes), NO_CLASS])
        rows["label"] = labels[rows["label"].astype(int)]
        rows["image"] += len(merged.entries)
        parts.append(rows)
        root = str(source.source if source.source.is_dir() else source.source.parent)
        for entry in source.entries:
            entry.root = root
        merged.entries += source.entries
        owners += [number] * len(source.entries)
        merged.notes.append(f"{source.source} ({source.format}): {len(source.entries)} pictures.")
        merged.notes += source.notes
        for kind, problem in source.problems.items():
            total = merged.problems.setdefault(kind, Problem(kind))
            total.count += problem.count
            total.examples = total.examples or problem.examples
    _take_once(merged, np.concatenate(parts), owners)
    return merged


def settle_classes(raw: RawLabels, drop: Sequence[str]) -> None:
    """Turn the boxes of dropped classes, and those of no class, into ignored regions.

    Refuses a name to rename or drop that the data lacks.
    """
    raw.renaming.check(drop, raw.source)
    new_names = raw.renaming.new_names
    dropped = set(map(class_key, drop))
    rows = np.array(raw.rows).view(BOX_ROW)
    labels, images = rows["label"].astype(int), rows["image"].astype(int)
    people = [name for name in (*raw.classes, *new_names) if CATEGORIES[category(name)] == "person"]
    people_keys = {class_key(new_names.get(name, name)) for name in people}
    is_person = np.array([*(class_key(name) in people_keys for name in raw.classes), False])
    for image in images[is_person[labels]].tolist():
        raw.entries[image].has_person = True
    is_kept = np.array([*(class_key(name) not in dropped for name in raw.classes), False])
    regions = ~is_kept[labels] | (rows["ignored"] == SET_ASIDE)
    if not drop and not regions.any():
        return
    for row in np.flatnonzero(~is_kept[labels] & (labels != NO_CLASS)).tolist():
        example = f"{raw.classes[labels[row]]} in {raw.entries[images[row]].path}"
        raw.problems.add("box of a dropped class, ignored", example)
    objects = labels[is_kept[labels] & (rows["ignored"] == 0)]
    if not len(objects):
        raise InputError(f"{raw.source} has no box of a class that is not dropped.")
    # A region needs some label, and that of a class with objects adds no class to the model.
    labels[regions] = objects.min()
    rows["ignored"][regions] = SET_ASIDE
    rows["label"] = (np.cumsum(is_kept) - 1)[labels]
    raw.rows = array("d", rows.tobytes())
    raw.classes = [name for name in raw.classes if class_key(name) not in dropped]


def _settle_names(sources: Sequence[RawLabels], field: str, is_local: re.Pattern) -> None:
    """Give a real name one spelling, and set a local name apart from an earlier source's."""
    earlier: dict[str, str] = {}
    for number, source in enumerate(sources, 1):
        names = dict.fromkeys(getattr(entry, field) for entry in source.entries)
        for name in filter(None, names):
            if is_local.fullmatch(name) and class_key(name) in earlier:
                names[name] = f"{name} (source {number})"
            else:
                names[name] = earlier.get(class_key(name), name)
        earlier |= {class_key(name): name for name in names.values() if name}
        for entry in source.entries:
            setattr(entry, field, names[getattr(entry, field)])


def _take_once(raw: RawLabels, rows: np.ndarray, owners: Sequence[int]) -> None:
    """Set `raw`'s rows, and keep the fullest listing of each image that several sources have.

    The other listings' boxes of other classes stay as ignored regions, never as background.
    """
    rows = rows[np.argsort(rows["image"], kind="stable")]
    starts = np.searchsorted(rows["image"], np.arange(len(raw.entries) + 1))
    counts = np.diff(starts)
    keeps_entry, keeps_row = np.ones(len(raw.entries), bool), np.ones(len(rows), bool)
    for listings in _same_images(raw.entries, owners):
        best = max(listings, key=lambda i: counts[i])
        kept, labels = raw.entries[best], rows["label"][starts[best] : starts[best + 1]]
        splits = [raw.entries[i].split for i in listings]
        kept.split = min(splits, key=lambda split: (split == UNLISTED, split is None))
        for i in listings:
            if owners[i] == owners[best]:
                continue
            other, own = raw.entries[i], slice(starts[i], starts[i + 1])
            raw.problems.add("picture in several sources, taken once", other.path)
            for field in ("location", "sequence", "frame", "time"):
                if getattr(kept, field) is None:
                    setattr(kept, field, getattr(other, field))
            kept.has_person |= other.has_person
            keeps_entry[i], keeps_row[own] = False, ~np.isin(rows["label"][own], labels)
            rows["image"][own], rows["ignored"][own] = best, SET_ASIDE
    rows = rows[keeps_row]
    rows["image"] = (np.cumsum(keeps_entry) - 1)[rows["image"].astype(int)]
    raw.rows = array("d", rows.tobytes())
    raw.entries = [entry for entry, keeps in zip(raw.entries, keeps_entry, strict=True) if keeps]


def _same_images(entries: Sequence[RawImage], owners: Sequence[int]) -> list[list[int]]:
    """The groups of entries, from more than one source, that are one file or copies of it."""
    pending = [list(range(len(entries)))]
    for key_of in (os.path.getsize, _middle, file_digest):  # each costs more, and is asked of fewer
        groups = []
        for group in pending:
            by_key = defaultdict(list)
            is_one_file = len({entries[i].path for i in group}) == 1
            for i in group:
                with suppress(OSError):  # the checks report it
                    by_key[None if is_one_file else key_of(Path(entries[i].path))].append(i)
            groups += [same for same in by_key.values() if owners[same[0]] != owners[same[-1]]]
        pending = groups
    return pending


def _middle(path: Path) -> int:
    with open(path, "rb") as file:
        file.seek(os.path.getsize(path) // 2)
        return hash(file.read(_SAMPLE_BYTES))
