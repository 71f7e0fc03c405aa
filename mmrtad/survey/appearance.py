"""How alike images look, and finding the alike ones among very many.

An image's appearance is the local contrast of a 32 x 24 grey thumbnail. Exposure, size and JPEG
quality hardly change it, and neither does an animal that covers a small part of the frame. The
likeness of two is their correlation: near 0 for different scenes, and near 1 for one scene.
A 64-bit perceptual hash is too coarse here: all night frames share their flash's glow.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image

SAME_SCENE = 0.55
WIDTH, HEIGHT = 32, 24
_BANNER = 2  # rows at the top and the bottom, where cameras print their data
_BLUR = 5
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
_LENGTH = WIDTH * (HEIGHT - 2 * _BANNER)
_CHUNK = 1024
_COMPARE_ALL = 4096  # images; beyond that, each is compared within its blocks only
_BLOCK, _ROUNDS = 256, 8

APPEARANCE = np.dtype(
    [
        ("detail", "i1", _LENGTH),
        ("scale", "f4"),  # brings `detail` to length 1
        ("shade", "f4"),  # the mean grey of an image that is mostly flat, else NaN
    ]
)


def grey_thumbnail(pixels: np.ndarray) -> bytes:
    """Shrink a small RGB array to what `appearances` takes."""
    height, width, _ = pixels.shape
    down, across = _resizing_matrices(height, width)
    return (down @ pixels.reshape(height, -1) @ across + 0.5).astype(np.uint8).tobytes()


@lru_cache(maxsize=256)
def _resizing_matrices(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Pillow's resizing as two products: for so few pixels, its calls cost more than its work."""

    def resizing(old: int, new: int) -> np.ndarray:
        identity = Image.fromarray(np.eye(old, dtype=np.float32))
        return np.asarray(identity.resize((old, new), Image.Resampling.BILINEAR))

    return resizing(height, HEIGHT), np.kron(resizing(width, WIDTH).T, _LUMA)


def appearances(thumbnails: Sequence[bytes]) -> np.ndarray:
    """Turn N grey thumbnails into an (N,) array of `APPEARANCE`."""
    result = np.zeros(len(thumbnails), APPEARANCE)
    down, across = _blur_matrix(HEIGHT)[_BANNER:-_BANNER], _blur_matrix(WIDTH).T.copy()
    for start in range(0, len(result), _CHUNK):
        chunk = result[start : start + _CHUNK]
        pixels = np.frombuffer(b"".join(thumbnails[start : start + _CHUNK]), np.uint8)
        grey = pixels.reshape(-1, HEIGHT, WIDTH).astype(np.float32)
        detail = grey[:, _BANNER:-_BANNER] - down @ grey @ across
        strength = np.abs(detail).reshape(-1, _LENGTH)
        is_flat = np.count_nonzero(strength > 0.5, axis=1) < _LENGTH / 2
        chunk["shade"] = np.where(is_flat, grey.mean(axis=(1, 2)), np.nan)
        detail -= detail.mean(axis=2, keepdims=True)  # every landscape has a horizon
        # The root keeps a bright animal from outweighing the scene around it.
        detail = np.copysign(np.rint(7 * np.sqrt(np.abs(detail))), detail).reshape(-1, _LENGTH)
        chunk["detail"] = detail.clip(-127, 127)
        chunk["scale"] = 1 / np.sqrt(np.einsum("ij,ij->i", detail, detail) + 1)
    return result


def _blur_matrix(size: int) -> np.ndarray:
    is_near = np.abs(np.arange(size)[:, None] - np.arange(size)) <= _BLUR // 2
    return (is_near / is_near.sum(axis=1, keepdims=True)).astype(np.float32)


def _unit_vectors(looks: np.ndarray) -> np.ndarray:
    return looks["detail"] * looks["scale"][:, None]


def likeness(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (N, M) likeness of each of N appearances to each of M."""
    first = _unit_vectors(a)
    return first @ (first if b is a else _unit_vectors(b)).T


def likeness_to_previous(looks: np.ndarray, steps: int) -> np.ndarray:
    """Return each appearance's likeness to those 1 to `steps` places before it: (N, steps)."""
    result = np.zeros((len(looks), steps), np.float32)
    for start in range(0, len(looks), _CHUNK):
        vectors = _unit_vectors(looks[start : start + _CHUNK + steps])
        for step in range(1, steps + 1):
            products = np.einsum("ij,ij->i", vectors[step:], vectors[:-step])
            result[start + step : start + len(vectors), step - 1] = products
    return result


def blocks_to_compare(looks: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sets of indices such that two alike images very probably share one.

    A large set is sorted by a random-hyperplane hash and cut into blocks, several times over,
    so that the work grows with the number of images and not with its square.
    """
    if len(looks) <= _COMPARE_ALL:
        yield np.arange(len(looks))
        return
    # NumPy keeps this generator's numbers the same in every release.
    planes = np.random.RandomState(0).randn(_LENGTH, _ROUNDS * 32).astype(np.float32)
    signs = [
        np.packbits(looks["detail"][start : start + _CHUNK] @ planes > 0, axis=1)
        for start in range(0, len(looks), _CHUNK)
    ]
    for hashes in np.concatenate(signs).view(">u4").T:
        yield from np.array_split(np.argsort(hashes, kind="stable"), len(looks) // _BLOCK)
