"""Which files lie near each other: those of one folder, in the order that a camera names them."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Protocol, TypeVar

from mmrtad.survey.captures import natural_key

WINDOW = 12
"""How many files before a frame, and how many after it, may be its neighbours."""


Item = TypeVar("Item")


def camera_order(path: str) -> tuple[str, str, str]:
    """A sort key that keeps a folder together, and puts `IMG_9` before `IMG_10`."""
    folder, name = os.path.split(path)
    return folder, natural_key(name.casefold()), name


def series_of(paths: Iterable[str]) -> Iterator[list[str]]:
    """Each folder's files in order. Context never crosses from one series to another."""
    by_folder = groupby(sorted(paths, key=os.path.dirname), os.path.dirname)
    return (sorted(own, key=camera_order) for _, own in by_folder)


class Labelled(Protocol):
    """An image of a labelled set, as far as its neighbours go."""

    path: str
    original: str | None
    sequence: str | None
    frame: int | None


def labelled_series(images: Sequence[Labelled]) -> list[list[int]]:
    """`series_of` as indices, but with each known burst together and in its frames' order.

    That matters where the names say nothing, as in sets whose files are named by a hash.
    """
    paths = [image.original or image.path for image in images]
    folders = [os.path.dirname(path) for path in paths]
    bursts: dict[object, list[int]] = {}
    for index in sorted(range(len(images)), key=lambda index: camera_order(paths[index])):
        bursts.setdefault((folders[index], images[index].sequence or index), []).append(index)
    order = [i for own in bursts.values() for i in sorted(own, key=lambda i: images[i].frame or 0)]
    return [list(series) for _, series in groupby(order, folders.__getitem__)]


def nearest_first(series: Sequence[Item], position: int) -> list[Item]:
    """The items within the window around one, nearest first."""
    around = (position + side * step for step in range(1, WINDOW + 1) for side in (-1, 1))
    return [series[place] for place in around if 0 <= place < len(series)]


def windows(series: Iterable[Item]) -> Iterator[tuple[Item, list[Item]]]:
    """Each item of a stream with its `nearest_first`. Only one window is ever held."""
    held: deque[Item] = deque()
    waiting = 0  # how many of the last items have not been given yet
    for item in series:
        held.append(item)
        waiting += 1
        if waiting > WINDOW:
            yield held[-waiting], nearest_first(held, len(held) - waiting)
            waiting -= 1
            if len(held) > 2 * WINDOW:
                held.popleft()
    for position in range(len(held) - waiting, len(held)):
        yield held[position], nearest_first(held, position)
