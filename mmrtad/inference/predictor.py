"""From pictures to detections: the letterbox, a back end, and NMS."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from mmrtad.errors import InputError
from mmrtad.geometry.letterbox import Letterbox
from mmrtad.geometry.overlap import suppress
from mmrtad.inference.backends import Backend
from mmrtad.inference.card import ModelCard
from mmrtad.pictures import read_scaled, refusing_unreadable

# COCO's usual caps. They give way for confident detections, so that a flock is counted whole.
_CANDIDATES, _DETECTIONS = 1000, 100
_MAX_CANDIDATES, _MAX_DETECTIONS = 30_000, 2000

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Found:
    """K detections in one picture, best first."""

    boxes: np.ndarray  # (K, 4) x1, y1, x2, y2 in pixels of the upright picture
    scores: np.ndarray  # (K,)
    labels: np.ndarray  # (K,) indices into the model's classes

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Found":
        return Found(self.boxes[rows], self.scores[rows], self.labels[rows])


@dataclass(frozen=True)
class Predictor:
    """Keeps detections from the score `floor`, and does not cap those from `confident`."""

    backend: Backend
    card: ModelCard
    floor: float
    confident: float = np.inf

    def read(self, path: str) -> tuple[np.ndarray, Letterbox, str | None]:
        """A picture file's pixels, their place in the original, and when it was taken."""
        picture, original, taken = read_scaled(path, self.card.size)
        letterbox = Letterbox(original, self.card.size)
        return letterbox.apply(picture), letterbox, taken

    def read_or_refuse(self, path: str) -> tuple[np.ndarray, Letterbox]:
        with refusing_unreadable(path):
            return self.read(path)[:2]

    def __call__(self, pixels: np.ndarray, letterbox: Letterbox, alone: bool = False) -> Found:
        return self._select(*self.backend(pixels, alone), letterbox)

    def together(self, views: Sequence[tuple[np.ndarray, Letterbox]]) -> list[Found]:
        answers = self.backend.together([pixels for pixels, _ in views])
        return [self._select(*a, box) for a, (_, box) in zip(answers, views, strict=True)]

    def _select(self, boxes: np.ndarray, scores: np.ndarray, letterbox: Letterbox) -> Found:
        if scores.shape[1] != len(self.card.classes) or np.isnan(scores.sum()):
            raise InputError("The model is damaged: it does not give a score for each class.")
        flat = scores.ravel()
        cells = np.flatnonzero(flat >= self.floor)
        count = min(self._room(flat[cells], _CANDIDATES), _MAX_CANDIDATES)
        if len(cells) > count:
            cells = np.sort(cells[np.argpartition(-flat[cells], count)[:count]])
        cells = cells[np.argsort(-flat[cells], kind="stable")]
        priors, labels = np.divmod(cells, scores.shape[1])
        found = Found(letterbox.to_original(boxes[priors]).astype(np.float32), flat[cells], labels)
        found = found[np.flatnonzero((found.boxes[:, 2:] > found.boxes[:, :2]).all(axis=1))]
        limit = min(self._room(found.scores, _DETECTIONS), _MAX_DETECTIONS)
        found = found[suppress(found.boxes, found.labels, self.card.nms_iou, limit)]
        return found[: self._room(found.scores, _DETECTIONS)]

    def _room(self, scores: np.ndarray, usual: int) -> int:
        return max(usual, int((scores >= self.confident).sum()))

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """In order, on enough threads that some decode while others keep the back end busy."""
        threads = self.backend.streams + max(1, self.backend.streams // 2)
        pool = ThreadPoolExecutor(threads)
        coming: deque[Future] = deque()
        try:
            for item in items:
                coming.append(pool.submit(work, item))
                if len(coming) > 2 * threads:
                    yield coming.popleft().result()
            while coming:
                yield coming.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
