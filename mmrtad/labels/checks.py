"""Checks a draft against its pictures, and makes records of what survives."""

import filecmp
from collections.abc import Sequence

import numpy as np

from mmrtad.errors import InputError, some
from mmrtad.labels.draft import Draft, Entry
from mmrtad.labels.loading import map_files
from mmrtad.labels.record import LabelSet, Picture, Problems
from mmrtad.labels.splits import make_split
from mmrtad.pictures import Header, inspect_picture

MAX_CLASSES = 10_000
_ROUNDING = 0.5  # pixels by which a box may stick out without being reported
_FAR_OUTSIDE = 0.1  # of the picture's side

# The EXIF orientations in which x and y trade places, and whether each is then mirrored.
_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def check_draft(draft: Draft) -> LabelSet:
    if len(draft.classes) > MAX_CLASSES:
        raise InputError(f"{draft.source} has more than the limit of {MAX_CLASSES:,} classes.")
    _refuse_repeats(draft.entries)
    rows = np.array(draft.rows).reshape(-1, 9)
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    owners, labels, boxes = rows[:, 0].astype(int), rows[:, 1].astype(np.int64), rows[:, 2:6].copy()
    normalised, ignored, areas = rows[:, 6] > 0, rows[:, 7] > 0, rows[:, 8].copy()
    _refuse_fractions(draft, boxes[~normalised], owners[~normalised])

    headers: dict[int, Header] = {}
    sizes = np.full((len(draft.entries), 2), np.nan)
    starts = np.searchsorted(owners, np.arange(len(draft.entries) + 1)).tolist()
    inspected = map_files(inspect_picture, [entry.path for entry in draft.entries])
    for i, (entry, header) in enumerate(zip(draft.entries, inspected, strict=True)):
        own = slice(starts[i], starts[i + 1])
        if isinstance(header, str):
            draft.problems.add("unreadable picture, left out", f"{entry.path} ({header})")
        elif _reconcile(entry, header, boxes[own], areas[own], normalised[own], draft.problems):
            headers[i], sizes[i] = header, header[:2]
    limits = np.tile(sizes[owners], 2)
    boxes[normalised] *= limits[normalised]
    usable = _clip(draft, boxes, limits, owners)

    boxed = np.unique(labels[usable & ~ignored])
    if not len(boxed):
        found = some(f"{p.count} x {p.kind} ({p.examples[0]})" for p in draft.problems.values())
        raise InputError(f"{draft.source} has no usable box{': ' + found if found else ''}.")
    # A region of a class that has no object still keeps its pixels out of the background.
    classes = np.union1d(boxed, labels[usable])
    boxes, areas, ignored = boxes[usable], areas[usable], ignored[usable]
    labels = np.searchsorted(classes, labels[usable])
    areas = np.where(areas > 0, areas, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    starts = np.searchsorted(owners[usable], np.arange(len(draft.entries) + 1)).tolist()
    by_split: dict[str | None, list[Picture]] = {}
    for i, header in headers.items():
        entry, own = draft.entries[i], slice(starts[i], starts[i + 1])
        picture = Picture(
            entry.path, *header[:2], boxes[own], labels[own], ignored[own], areas[own]
        )
        picture.fingerprint = header.fingerprint
        picture.location, picture.sequence = entry.location, entry.sequence
        by_split.setdefault(entry.split, []).append(picture)

    splits = _settle_splits(by_split, draft)
    _report_leaks(splits, draft.problems)
    return LabelSet(
        draft.source,
        draft.format,
        [draft.classes[i] for i in classes],
        draft.classes,
        splits,
        draft.problems,
        draft.notes,
        held_out=by_split.keys() <= {"val", "test"},
    )


def _refuse_repeats(entries: Sequence[Entry]) -> None:
    first: dict[tuple[str, str | None], Entry] = {}
    for entry in entries:
        earlier = first.setdefault((entry.path, entry.split), entry)
        if earlier is not entry:
            origins = " and ".join(dict.fromkeys((earlier.origin, entry.origin)))
            raise InputError(f"The picture {entry.path} is listed twice in {origins}.")


def _refuse_fractions(draft: Draft, pixel_boxes: np.ndarray, owners: np.ndarray) -> None:
    """Refuse a label file whose boxes all lie in the picture's first pixel or two."""
    largest = np.zeros(len(draft.entries))
    has_size = (pixel_boxes[:, 2:] > pixel_boxes[:, :2]).all(axis=1)
    np.maximum.at(largest, owners[has_size], pixel_boxes[has_size].max(axis=1, initial=0))
    reach: dict[str, float] = {}
    for entry, value in zip(draft.entries, largest.tolist(), strict=True):
        reach[entry.origin] = max(value, reach.get(entry.origin, 0))
    for origin, value in reach.items():
        if 0 < value <= 2:
            raise InputError(
                f"The boxes in {origin} look normalised (0 to 1), but {draft.format} needs pixels."
            )


def _reconcile(
    entry: Entry,
    header: Header,
    boxes: np.ndarray,
    areas: np.ndarray,
    normalised: np.ndarray,
    problems: Problems,
) -> bool:
    """Move a picture's boxes, in place, from the stated frame to the upright picture's."""
    upright = header[:2]
    if entry.stated_size in (None, upright) or normalised.all():
        if header.orientation != 1 and len(boxes) and entry.stated_size is None:
            problems.add(
                "EXIF-rotated picture, boxes taken as drawn on the upright one", entry.path
            )
        return True
    assert entry.stated_size is not None
    stated = np.array(entry.stated_size)
    conflict = f"{entry.path} is {upright[0]}x{upright[1]}, stated {stated[0]:g}x{stated[1]:g}"
    if _same_shape(stated, np.array(upright)):
        problems.add("picture resized since labelling, boxes scaled to it", conflict)
    elif header.orientation in _TURNS and _same_shape(stated[::-1], np.array(upright)):
        if (boxes[:, 2:] > stated * (1 + _FAR_OUTSIDE)).any():
            problems.add(
                "boxes fit the EXIF-rotated picture but not its stated size, left out", conflict
            )
            return False
        stated = stated[::-1]
        boxes[:] = boxes[:, [1, 0, 3, 2]]
        for axis in np.flatnonzero(_TURNS[header.orientation]):
            boxes[:, [axis, axis + 2]] = stated[axis] - boxes[:, [axis + 2, axis]]
        problems.add("labelled before EXIF rotation, boxes turned upright", conflict)
    else:
        problems.add("stated size conflicts with the picture's, left out", conflict)
        return False
    boxes *= np.tile(upright / stated, 2)
    areas *= (upright / stated).prod()
    return True


def _same_shape(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether one is the other resized, to within rounding."""
    small, large = (a, b) if a.max() < b.max() else (b, a)
    return bool(np.abs(large * small.max() / large.max() - small).max() <= 1.5)


def _clip(draft: Draft, boxes: np.ndarray, limits: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Clip boxes in place, count the faults, and return which boxes are usable."""
    has_picture = np.isfinite(limits[:, 0])
    finite = has_picture & np.isfinite(boxes).all(axis=1)
    has_size = finite & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    excess = np.maximum(-boxes, boxes - limits)
    far_outside = has_size & (excess > _FAR_OUTSIDE * limits).any(axis=1)
    if far_outside.sum() >= max(10, has_size.sum() / 3):
        raise InputError(
            f"{far_outside.sum()} of {has_size.sum()} boxes in {draft.source} reach far outside"
            " their pictures: probably corners stand for width and height, or the pictures"
            " were resized."
        )
    np.clip(boxes, 0, limits, out=boxes)
    usable = has_size & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    faults = {
        "box that is not numbers, dropped": has_picture & ~finite,
        "zero-size box, dropped": finite & ~has_size,
        "box outside the picture, dropped": has_size & ~usable,
        "box over the picture's edge, clipped": usable & (excess > _ROUNDING).any(axis=1),
    }
    for kind, faulty in faults.items():
        for owner in owners[faulty].tolist():
            draft.problems.add(kind, draft.entries[owner].path)
    return usable


def _settle_splits(
    found: dict[str | None, list[Picture]], draft: Draft
) -> dict[str, list[Picture]]:
    if "train" not in found or not found.keys() & {"val", "test"}:
        splits, note = make_split([picture for group in found.values() for picture in group])
        draft.notes.append(note)
        return splits
    for picture in found.pop(None, ()):
        draft.problems.add("picture in no split, left out", picture.path)
    if "val" not in found:
        found["val"] = found.pop("test")
        draft.notes.append("The data has no val split, so its test split serves as one.")
    return {split: found[split] for split in ("train", "val", "test") if split in found}


def _report_leaks(splits: dict[str, list[Picture]], problems: Problems) -> None:
    trained = {picture.fingerprint: picture.path for picture in splits["train"]}
    for split in ("val", "test"):
        for picture in splits.get(split, ()):
            twin = trained.get(picture.fingerprint)
            if twin and filecmp.cmp(twin, picture.path, shallow=False):
                problems.add(f"same picture in train and {split}", f"{twin} = {picture.path}")
