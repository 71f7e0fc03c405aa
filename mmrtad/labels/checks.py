"""Checks raw labels against its images, and makes records of what survives."""

import filecmp
from collections.abc import Sequence

import numpy as np

from mmrtad.errors import InputError, list_first
from mmrtad.labels.loading import map_files
from mmrtad.labels.raw import RawImage, RawLabels
from mmrtad.labels.record import LabelledImage, LabelSet, Problems
from mmrtad.labels.splits import make_split
from mmrtad.utils.images import Header, inspect_image

MAX_CLASSES = 10_000
_ROUNDING = 0.5  # pixels by which a box may stick out without being reported
_FAR_OUTSIDE = 0.1  # of the image's side

# The EXIF orientations in which x and y trade places, and whether each is then mirrored.
_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def check_labels(raw: RawLabels) -> LabelSet:
    """Check labels against their images, and split what survives."""
    if len(raw.classes) > MAX_CLASSES:
        raise InputError(f"{raw.source} has more than the limit of {MAX_CLASSES:,} classes.")
    _refuse_repeats(raw.entries)
    rows = np.array(raw.rows).reshape(-1, 9)
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    owners, labels, boxes = rows[:, 0].astype(int), rows[:, 1].astype(np.int64), rows[:, 2:6].copy()
    normalised, ignored, areas = rows[:, 6] > 0, rows[:, 7] > 0, rows[:, 8].copy()
    _refuse_fractions(raw, boxes[~normalised], owners[~normalised])

    headers: dict[int, Header] = {}
    sizes = np.full((len(raw.entries), 2), np.nan)
    starts = np.searchsorted(owners, np.arange(len(raw.entries) + 1)).tolist()
    inspected = map_files(inspect_image, [entry.path for entry in raw.entries])
    for i, (entry, header) in enumerate(zip(raw.entries, inspected, strict=True)):
        own = slice(starts[i], starts[i + 1])
        if isinstance(header, str):
            raw.problems.add("unreadable picture, left out", f"{entry.path} ({header})")
        elif _reconcile(entry, header, boxes[own], areas[own], normalised[own], raw.problems):
            headers[i], sizes[i] = header, header[:2]
    limits = np.tile(sizes[owners], 2)
    boxes[normalised] *= limits[normalised]
    usable = _clip(raw, boxes, limits, owners)

    boxed = np.unique(labels[usable & ~ignored])
    if not len(boxed):
        found = list_first(f"{p.count} x {p.kind} ({p.examples[0]})" for p in raw.problems.values())
        raise InputError(f"{raw.source} has no usable box{': ' + found if found else ''}.")
    # A region of a class that has no object still keeps its pixels out of the background.
    classes = np.union1d(boxed, labels[usable])
    boxes, areas, ignored = boxes[usable], areas[usable], ignored[usable]
    labels = np.searchsorted(classes, labels[usable])
    areas = np.where(areas > 0, areas, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    starts = np.searchsorted(owners[usable], np.arange(len(raw.entries) + 1)).tolist()
    by_split: dict[str | None, list[LabelledImage]] = {}
    for i, header in headers.items():
        entry, own = raw.entries[i], slice(starts[i], starts[i + 1])
        image = LabelledImage(
            entry.path, *header[:2], boxes[own], labels[own], ignored[own], areas[own]
        )
        image.fingerprint = header.fingerprint
        image.location, image.sequence = entry.location, entry.sequence
        by_split.setdefault(entry.split, []).append(image)

    splits = _settle_splits(by_split, raw)
    _report_leaks(splits, raw.problems)
    return LabelSet(
        raw.source,
        raw.format,
        [raw.classes[i] for i in classes],
        raw.classes,
        splits,
        raw.problems,
        raw.notes,
        held_out=by_split.keys() <= {"val", "test"},
    )


def _refuse_repeats(entries: Sequence[RawImage]) -> None:
    first: dict[tuple[str, str | None], RawImage] = {}
    for entry in entries:
        earlier = first.setdefault((entry.path, entry.split), entry)
        if earlier is not entry:
            origins = " and ".join(dict.fromkeys((earlier.origin, entry.origin)))
            raise InputError(f"The picture {entry.path} is listed twice in {origins}.")


def _refuse_fractions(raw: RawLabels, pixel_boxes: np.ndarray, owners: np.ndarray) -> None:
    """Refuse a label file whose boxes all lie in the image's first pixel or two."""
    largest = np.zeros(len(raw.entries))
    has_size = (pixel_boxes[:, 2:] > pixel_boxes[:, :2]).all(axis=1)
    np.maximum.at(largest, owners[has_size], pixel_boxes[has_size].max(axis=1, initial=0))
    largest_by_file: dict[str, float] = {}
    for entry, value in zip(raw.entries, largest.tolist(), strict=True):
        largest_by_file[entry.origin] = max(value, largest_by_file.get(entry.origin, 0))
    for origin, value in largest_by_file.items():
        if 0 < value <= 2:
            raise InputError(
                f"The boxes in {origin} look normalised (0 to 1), but {raw.format} needs pixels."
            )


def _reconcile(
    entry: RawImage,
    header: Header,
    boxes: np.ndarray,
    areas: np.ndarray,
    normalised: np.ndarray,
    problems: Problems,
) -> bool:
    """Move an image's boxes, in place, from the stated frame to the upright image's."""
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


def _clip(raw: RawLabels, boxes: np.ndarray, limits: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Clip boxes in place, count the faults, and return which boxes are usable."""
    has_image = np.isfinite(limits[:, 0])
    finite = has_image & np.isfinite(boxes).all(axis=1)
    has_size = finite & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    excess = np.maximum(-boxes, boxes - limits)
    far_outside = has_size & (excess > _FAR_OUTSIDE * limits).any(axis=1)
    if far_outside.sum() >= max(10, has_size.sum() / 3):
        raise InputError(
            f"{far_outside.sum()} of {has_size.sum()} boxes in {raw.source} reach far outside"
            " their pictures: probably corners stand for width and height, or the pictures"
            " were resized."
        )
    np.clip(boxes, 0, limits, out=boxes)
    usable = has_size & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    faults = {
        "box that is not numbers, dropped": has_image & ~finite,
        "zero-size box, dropped": finite & ~has_size,
        "box outside the picture, dropped": has_size & ~usable,
        "box over the picture's edge, clipped": usable & (excess > _ROUNDING).any(axis=1),
    }
    for kind, faulty in faults.items():
        for owner in owners[faulty].tolist():
            raw.problems.add(kind, raw.entries[owner].path)
    return usable


def _settle_splits(
    found: dict[str | None, list[LabelledImage]], raw: RawLabels
) -> dict[str, list[LabelledImage]]:
    if "train" not in found or not found.keys() & {"val", "test"}:
        splits, note = make_split([image for group in found.values() for image in group])
        raw.notes.append(note)
        return splits
    for image in found.pop(None, ()):
        raw.problems.add("picture in no split, left out", image.path)
    if "val" not in found:
        found["val"] = found.pop("test")
        raw.notes.append("The data has no val split, so its test split serves as one.")
    return {split: found[split] for split in ("train", "val", "test") if split in found}


def _report_leaks(splits: dict[str, list[LabelledImage]], problems: Problems) -> None:
    trained = {image.fingerprint: image.path for image in splits["train"]}
    for split in ("val", "test"):
        for image in splits.get(split, ()):
            twin = trained.get(image.fingerprint)
            if twin and filecmp.cmp(twin, image.path, shallow=False):
                problems.add(f"same picture in train and {split}", f"{twin} = {image.path}")
