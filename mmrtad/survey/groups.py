"""Joining images into groups: by what they share, by their scene, or as near-duplicates."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from mmrtad.survey.appearance import SAME_SCENE, blocks_to_compare, likeness

_TWINS = 0.8  # likeness, where the animals are in the same place too
_EMPTY_TWINS = 0.95
_SAME_PLACE = 0.6  # IoU
_SAME_SHADE = 2  # grey levels

Links = np.ndarray
"""(2, L) indices of the images that each of L links joins."""


def connect(count: int, *links: Links) -> np.ndarray:
    """Return a group's number for each of `count` images, equal for those that links join."""
    from scipy.sparse import coo_matrix  # slow to import, and a declared split needs no groups
    from scipy.sparse.csgraph import connected_components

    ends = np.concatenate(links, axis=1)
    graph = coo_matrix((np.ones(ends.shape[1], bool), tuple(ends)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def link_equal(keys: Iterable[Hashable | None]) -> Links:
    """Link the images that have the same key, other than None."""
    first: dict[Hashable, int] = {}
    partners = [i if key is None else first.setdefault(key, i) for i, key in enumerate(keys)]
    return np.array([partners, range(len(partners))], int)


def link_scenes(looks: np.ndarray) -> Links:
    """Link the images that show the same scene, wherever the animals are in it."""
    blocks = ((block, looks[block]) for block in blocks_to_compare(looks))
    return _thinned((block, likeness(own, own) >= SAME_SCENE) for block, own in blocks)


def link_twins(looks: np.ndarray, extents: np.ndarray) -> Links:
    """Link near-duplicates that show animals. See `find_twins` for `extents`."""
    blocks = (block[extents[block].any(axis=1)] for block in blocks_to_compare(looks))
    return _thinned((block, _are_twins(looks, extents, block, block)) for block in blocks)


def find_twins(looks: np.ndarray, extents: np.ndarray, is_original: np.ndarray) -> np.ndarray:
    """For each image that is no original, return the index of a near-duplicate that is, or -1.

    All frames of a fixed camera look alike, so twins must also have their animals in one place.

    Args:
        looks: (N,) appearances.
        extents: (N, 4) the box around all of an image's animals, in fractions of its size.
            Zeros for an empty one.
        is_original: (N,) booleans.
    """
    twins = np.full(len(looks), -1)
    for block in blocks_to_compare(looks):
        others, originals = block[~is_original[block]], block[is_original[block]]
        rows, columns = np.nonzero(_are_twins(looks, extents, others, originals))
        twins[others[rows]] = originals[columns]
    return twins


def _are_twins(
    looks: np.ndarray, extents: np.ndarray, these: np.ndarray, those: np.ndarray
) -> np.ndarray:
    alike = likeness(looks[these], looks[those])
    result = alike >= _TWINS
    for row in np.flatnonzero(result.any(axis=1)):
        columns = np.flatnonzero(result[row])
        a, b = extents[these[row]], extents[those[columns]]
        if a.any():
            sides = np.minimum(a[2:], b[:, 2:]) - np.maximum(a[:2], b[:, :2])
            shared = sides.clip(0).prod(axis=1)
            total = (a[2:] - a[:2]).prod() + (b[:, 2:] - b[:, :2]).prod(axis=1)
            agree = shared >= _SAME_PLACE * (total - shared)
        else:
            agree = ~b.any(axis=1) & (alike[row, columns] >= _EMPTY_TWINS)
        # Flat images have little but their shade to tell them apart.
        shades = looks["shade"][those[columns]] - looks["shade"][these[row]]
        result[row, columns] = agree & ~(np.abs(shades) > _SAME_SHADE)
    return result


def _thinned(blocks: Iterator[tuple[np.ndarray, np.ndarray]]) -> Links:
    """Turn each block's matrix of pairs into one link an image, which gives the same groups."""
    links = [np.zeros((2, 0), int)]
    for block, is_pair in blocks:
        np.fill_diagonal(is_pair, False)
        if is_pair.any():
            groups = connect(len(block), np.array(np.nonzero(np.triu(is_pair))))
            links.append(block[link_equal(groups.tolist())])
    return np.concatenate(links, axis=1)
