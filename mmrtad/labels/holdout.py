"""Choosing validation images so that nothing like them is trained on.

Each group of related images has a fixed draw from 0 to 1, and is held out if that is low. No
group's side depends on the others, unless validation would be empty or would take most of the
data.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from mmrtad.labels.record import LabelledImage
from mmrtad.survey import groups
from mmrtad.survey.appearance import APPEARANCE
from mmrtad.survey.captures import natural_key
from mmrtad.survey.stations import is_numbered, station_number

VAL_FRACTION = 0.2
_MAX_VAL_FRACTION = 0.7
_MAX_GROUP_FRACTION = 0.8
_MAX_SCENE_FRACTION = 0.4  # where there are true bursts to split by
_WHOLE_BURSTS = ("station", "scene", "burst")
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def hold_out(
    images: Sequence[LabelledImage], settled: Sequence[str | None], must: bool
) -> tuple[list[str], str | None]:
    """Return each image's split, and the unit that was held out: None if there is none.

    Args:
        settled: The split of each image that has one. Its relatives follow it.
        must: Divide groups more finely if they are all settled in train.
    """
    weights = np.array([image.has_objects for image in images])
    if not weights.any():
        weights[:] = True
    bursts = groups.link_equal(_burst(image) for image in images)
    by_burst = _follow(settled, groups.connect(len(images), bursts))
    for unit, links, limit in _groupings(images, bursts):
        numbers = groups.connect(len(images), *links)
        sizes = np.bincount(numbers, weights)
        if np.count_nonzero(sizes) < 2 or sizes.max() > limit * sizes.sum():
            continue
        sides = _follow(by_burst if unit in _WHOLE_BURSTS else settled, numbers)
        chosen = _draw_sides(images, sides, numbers, weights, unit)
        if not must or weights[np.array(chosen) == "val"].any():
            return chosen, unit
    return [side or "train" for side in settled], None


def find_copies(
    images: Sequence[LabelledImage], originals: Sequence[LabelledImage]
) -> dict[LabelledImage, LabelledImage]:
    """Map each of `images` that is a copy or a near-duplicate of an original to that original."""
    if not images or not originals:
        return {}
    both = [*originals, *images]
    is_original = np.arange(len(both)) < len(originals)
    twins = groups.find_twins(_looks(both), _extents(both), is_original).tolist()
    by_content = {_content(image): image for image in originals}
    found = {}
    for image, twin in zip(images, twins[len(originals) :], strict=True):
        if original := by_content.get(_content(image), originals[twin] if twin >= 0 else None):
            found[image] = original
    return found


def _groupings(
    images: Sequence[LabelledImage], bursts: groups.Links
) -> Iterator[tuple[str, list[groups.Links], float]]:
    """Yield each unit, its links, and how much one group may hold: the largest unit first."""
    looks = _looks(images)
    certain = [_certain_station(image) for image in images]
    others = np.flatnonzero([station is None for station in certain])
    scenes = others[groups.link_scenes(looks[others])]
    if len({image.location for image in images if image.has_objects} - {None}) > 1:
        stations = groups.link_equal(image.location for image in images)
        # A misfiled copy does not join two stations: it is left out of the score.
        copies = others[groups.link_equal(_content(images[i]) for i in others.tolist())]
        yield "station", [stations, bursts, scenes, copies], 1
    copies = groups.link_equal(_content(image) for image in images)
    if len(others) == len(images):
        # One camera's days and nights are two scenes, and a model needs both.
        timed = sum(bool(i.stated.sequence or (i.sequence and i.time)) for i in images)
        limit = _MAX_SCENE_FRACTION if timed > len(images) / 2 else _MAX_GROUP_FRACTION
        yield "scene", [bursts, scenes, copies], limit
    twins = groups.link_twins(looks, _extents(images))
    if any(image.sequence for image in images):
        yield "burst", [bursts, twins, copies], _MAX_GROUP_FRACTION
    yield "group of near-duplicates", [twins, copies], _MAX_GROUP_FRACTION
    yield "picture", [copies], 1


def _follow(sides: Sequence[str | None], numbers: np.ndarray) -> list[str | None]:
    """Give the images without a split that of their group; train, if it has several."""
    by_group: dict[int, str] = {}
    for number, side in zip(numbers.tolist(), sides, strict=True):
        if side is not None and by_group.get(number) != "train":
            by_group[number] = side
    return [side or by_group.get(n) for n, side in zip(numbers.tolist(), sides, strict=True)]


def _draw_sides(
    images: Sequence[LabelledImage],
    sides: Sequence[str | None],
    numbers: np.ndarray,
    weights: np.ndarray,
    unit: str,
) -> list[str]:
    open_groups = defaultdict(list)
    for image, side, number in zip(images, sides, numbers.tolist(), strict=True):
        if side is None:
            open_groups[number].append(image)
    draws = {number: _draw(group, unit) for number, group in open_groups.items()}
    sizes = np.bincount(numbers, weights * [side is None for side in sides]).tolist()
    in_train, in_val = (weights[[side == s for side in sides]].sum() for s in ("train", "val"))
    room, held = _MAX_VAL_FRACTION * (sum(sizes) + in_train), set()
    for number in sorted(draws, key=draws.__getitem__):
        size = sizes[number]
        if size <= room and (draws[number] < VAL_FRACTION or (size and not in_val)):
            held.add(number)
            room, in_val = room - size, in_val + size
    return [
        side or ("val" if number in held else "train")
        for number, side in zip(numbers.tolist(), sides, strict=True)
    ]


def _draw(group: list[LabelledImage], unit: str) -> float:
    """Return a group's draw, by what changes least when images are added to it."""
    stations = {image.location for image in group if unit == "station" and image.location}
    if stations:
        station = min(stations, key=natural_key)
        if (number := station_number(station)) is None:
            return _hashed(station.encode(errors="replace"))
        # Evenly spread, where a hash is not: of stations 1 to 20, it holds out 2, 7, 10, 15, 20.
        return ((number - 2) * _GOLDEN_RATIO + VAL_FRACTION / 2) % 1
    first = min(group, key=lambda image: (image.time or "", natural_key(image.path)))
    if first.stated.sequence and unit in _WHOLE_BURSTS:
        return _hashed(repr(_burst(first)).encode())
    return _hashed(first.fingerprint)


def _hashed(key: bytes) -> float:
    return int.from_bytes(hashlib.sha256(key).digest()[:6], "big") / 2**48


def _certain_station(image: LabelledImage) -> str | None:
    """The station, unless it was guessed from a folder that may mean something else."""
    if image.location and (image.stated.location or is_numbered(image.location)):
        return image.location
    return None


def _burst(image: LabelledImage) -> tuple[str | None, str] | None:
    return (_certain_station(image), image.sequence) if image.sequence else None


def _content(image: LabelledImage) -> tuple[bytes, bytes]:
    """A key for exact copies. The fingerprint alone samples only part of a file."""
    return image.fingerprint, image.appearance


def _looks(images: Sequence[LabelledImage]) -> np.ndarray:
    return np.frombuffer(b"".join(image.appearance for image in images), APPEARANCE)


def _extents(images: Sequence[LabelledImage]) -> np.ndarray:
    """Return the box around each image's objects, in fractions of its size; zeros if none."""
    is_object = ~np.concatenate([image.ignored for image in images])
    boxes = np.concatenate([image.boxes for image in images])[is_object]
    owners = np.repeat(np.arange(len(images)), [len(image.boxes) for image in images])[is_object]
    boxed, starts = np.unique(owners, return_index=True)
    extents = np.zeros((len(images), 4))
    extents[boxed, :2] = np.minimum.reduceat(boxes[:, :2], starts)
    extents[boxed, 2:] = np.maximum.reduceat(boxes[:, 2:], starts)
    return extents / np.tile([(image.width, image.height) for image in images], 2)
