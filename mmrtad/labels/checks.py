"""Checks raw labels against their images, and makes records of what survives."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mmrtad.errors import InputError, list_first
from mmrtad.labels.frames import FAR_OUTSIDE, fit_to_images
from mmrtad.labels.loading import map_files
from mmrtad.labels.raw import BOX_ROW, EMPTY_NAMES, NO_BOX, UNLISTED, RawImage, RawLabels
from mmrtad.labels.record import LabelledImage, LabelSet, SplitBasis, Stated
from mmrtad.labels.splits import settle_splits
from mmrtad.survey.appearance import appearances
from mmrtad.survey.captures import Capture, look_at, survey
from mmrtad.survey.stations import is_numbered
from mmrtad.utils.images import Header, inspect_image

MAX_CLASSES = 10_000
_ROUNDING = 0.5  # pixels by which a box may stick out without being reported


def check_labels(raw: RawLabels) -> LabelSet:
    """Check labels against their images, and split what survives."""
    if len(raw.classes) > MAX_CLASSES:
        raise InputError(f"{raw.source} has more than the limit of {MAX_CLASSES:,} classes.")
    _refuse_repeats(raw.entries)
    rows = np.array(raw.rows).view(BOX_ROW)
    rows = rows[np.argsort(rows["image"], kind="stable")]
    _refuse_fractions(raw, rows[rows["normalised"] == 0])
    headers, thumbnails = _inspect(raw)
    for i in fit_to_images(raw, headers, [rows[own] for own in _slices(raw, rows)]):
        del headers[i]
    usable = _clip(raw, rows, headers)
    lost = set(rows["image"][~usable].astype(int).tolist())
    rows = rows[usable]
    # A region of a class that has no object still keeps its pixels out of the background.
    classes = np.unique(rows["label"]).astype(int)
    rows["label"] = np.searchsorted(classes, rows["label"])
    unmended = _records(raw, rows, headers)
    repeating = _with_repeated_boxes(rows)

    images: dict[int, LabelledImage] = {}
    for i, image in unmended.items():
        if i not in thumbnails:
            continue
        if image.stated.split == UNLISTED:
            raw.problems.add("picture in no split, left out", image.path)
        elif i in lost and not image.has_objects:
            raw.problems.add("picture whose only animals lost their boxes, left out", image.path)
        else:
            once = _without_repeats(image, raw) if i in repeating else image
            images[i] = _without_background(once, raw) if i in lost else once
    _count_ignored(raw, rows)
    _refuse_unusable(raw, list(images.values()))
    fixed_cameras = _survey(raw, images, headers, thumbnails)
    names = [raw.classes[i] for i in classes]
    labels = LabelSet(raw.source, raw.format, names, raw.classes, {}, raw.problems, raw.notes)
    labels.fixed_cameras = fixed_cameras
    return settle_splits(labels, SplitBasis(list(images.values()), list(unmended.values())))


def _refuse_repeats(entries: Sequence[RawImage]) -> None:
    first: dict[tuple[str, str | None], RawImage] = {}
    for entry in entries:
        earlier = first.setdefault((entry.path, entry.split), entry)
        if earlier is not entry:
            origins = " and ".join(dict.fromkeys((earlier.origin, entry.origin)))
            raise InputError(f"The picture {entry.path} is listed twice in {origins}.")


def _refuse_fractions(raw: RawLabels, pixel_rows: np.ndarray) -> None:
    """Refuse a label file whose boxes all lie in the image's first pixel or two."""
    pixel_boxes, owners = pixel_rows["corners"], pixel_rows["image"].astype(int)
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


def _refuse_unusable(raw: RawLabels, images: list[LabelledImage]) -> None:
    """Refuse a set that has lost all its animals. One of empty frames only never had any."""
    if any(image.has_objects for image in images):
        return
    if not images or raw.rows or NO_BOX in raw.problems:
        found = list_first(f"{p.count} x {p.kind} ({p.examples[0]})" for p in raw.problems.values())
        raise InputError(f"{raw.source} has no usable box{': ' + found if found else ''}.")


def _inspect(raw: RawLabels) -> tuple[dict[int, Header], dict[int, bytes]]:
    """Return, by entry, the headers that can be read and the thumbnails of the whole images."""
    headers, thumbnails = {}, {}
    paths = [entry.path for entry in raw.entries]
    for i, (path, seen) in enumerate(zip(paths, map_files(look_at, paths), strict=True)):
        if isinstance(seen, str):
            raw.problems.add("unreadable picture, left out", f"{path} ({seen})")
            if not isinstance(header := inspect_image(path), str):
                headers[i] = header  # for `SplitBasis.unmended`
        else:
            headers[i], thumbnails[i] = seen
    return headers, thumbnails


def _slices(raw: RawLabels, rows: np.ndarray) -> list[slice]:
    """Return where each entry's boxes are, among sorted rows."""
    starts = np.searchsorted(rows["image"], np.arange(len(raw.entries) + 1)).tolist()
    return [slice(start, end) for start, end in pairwise(starts)]


def _clip(raw: RawLabels, rows: np.ndarray, headers: dict[int, Header]) -> np.ndarray:
    """Bring boxes to pixels and clip them, in place. Return which are usable; count the rest."""
    sizes = np.full((len(raw.entries), 2), np.nan)
    sizes[list(headers)] = np.reshape([header[:2] for header in headers.values()], (-1, 2))
    boxes, owners = rows["corners"], rows["image"].astype(int)
    limits, normalised = np.tile(sizes[owners], 2), rows["normalised"] > 0
    boxes[normalised] *= limits[normalised]
    has_image = np.isfinite(limits[:, 0])
    finite = has_image & np.isfinite(boxes).all(axis=1)
    has_size = finite & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    excess = np.maximum(-boxes, boxes - limits)
    far_outside = has_size & (excess > FAR_OUTSIDE * limits).any(axis=1)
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


def _records(
    raw: RawLabels, rows: np.ndarray, headers: dict[int, Header]
) -> dict[int, LabelledImage]:
    boxes, labels = rows["corners"].copy(), rows["label"].astype(np.int64)
    ignored, slices = rows["ignored"] > 0, _slices(raw, rows)
    areas = np.where(rows["area"] > 0, rows["area"], (boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    images = {}
    for i, header in headers.items():
        entry, own = raw.entries[i], slices[i]
        images[i] = LabelledImage(
            entry.path,
            header.width,
            header.height,
            boxes[own],
            labels[own],
            ignored[own],
            areas[own],
            header.fingerprint,
            has_person=entry.has_person,
            original=entry.original,
            stated=Stated(entry.split, entry.location, entry.sequence),
        )
    return images


def _with_repeated_boxes(rows: np.ndarray) -> set[int]:
    """Return the entries that may have a box twice: a quick test, for all boxes at once."""
    mixed = (rows["corners"] * np.sqrt([2, 3, 5, 7])).sum(axis=1) + rows["label"]
    keys = np.sort(rows["image"] + 1j * mixed)
    return set(keys[1:][keys[1:] == keys[:-1]].real.astype(int).tolist())


def _without_repeats(image: LabelledImage, raw: RawLabels) -> LabelledImage:
    rows = np.column_stack([image.boxes, image.labels, image.ignored])
    kept = np.sort(np.unique(rows, axis=0, return_index=True)[1])
    for _ in range(len(rows) - len(kept)):
        raw.problems.add("duplicate box, used once", image.path)
    return replace(
        image,
        boxes=image.boxes[kept],
        labels=image.labels[kept],
        ignored=image.ignored[kept],
        areas=image.areas[kept],
    )


def _without_background(image: LabelledImage, raw: RawLabels) -> LabelledImage:
    """Ignore all of an image but its boxes: the animal whose box was lost may be anywhere."""
    raw.problems.add("picture that lost a box, not used as background", image.path)
    return replace(
        image,
        boxes=np.vstack([image.boxes, [0, 0, image.width, image.height]]),
        labels=np.append(image.labels, image.labels[0]),
        ignored=np.append(image.ignored, True),
        areas=np.append(image.areas, image.width * image.height),
    )


def _count_ignored(raw: RawLabels, rows: np.ndarray) -> None:
    for owner in rows["image"][rows["ignored"] == 1].astype(int).tolist():
        kind = "crowd, difficult or doubtful box, ignored: neither animal nor background"
        raw.problems.add(kind, raw.entries[owner].path)


def _survey(
    raw: RawLabels,
    images: dict[int, LabelledImage],
    headers: dict[int, Header],
    thumbnails: dict[int, bytes],
) -> bool:
    """Fill in where and when each image was taken. Return whether most cameras were fixed."""
    folder, captures = str(raw.source if raw.source.is_dir() else raw.source.parent), []
    for i in images:
        entry, header = raw.entries[i], headers[i]
        place = entry.location, entry.sequence, entry.frame
        time = entry.time or header.taken
        captures.append(Capture(entry.path, _root(folder, entry), *place, time, header.camera))
    looks = appearances([thumbnails.pop(i) for i in images])
    survey(captures, looks, species=[*raw.classes, *raw.renaming.seen, *EMPTY_NAMES])
    for image, capture, look in zip(images.values(), captures, looks, strict=True):
        image.location, image.sequence = capture.station, capture.burst
        image.frame, image.time, image.appearance = capture.frame, capture.time, look.tobytes()
    return sum(capture.is_fixed for capture in captures) > len(captures) / 2


def _root(folder: str, entry: RawImage) -> str:
    """Return the folder that an image's station is named from."""
    if entry.root is not None:  # one of several sources, which may each be a station's folder
        parent, name = os.path.split(entry.root)
        folder = parent if is_numbered(name) else entry.root
    if entry.path.startswith(folder + os.sep):
        return folder
    try:
        return os.path.commonpath([os.path.dirname(entry.origin), entry.path])
    except ValueError:  # on two drives
        return os.path.dirname(entry.path)
