"""From images to detections: the letterbox, a back end, and NMS."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from mmrtad.errors import InputError
from mmrtad.inference.backends.base import Backend
from mmrtad.structures.detections import Detections, PostProcessor
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.images import read_scaled, refusing_unreadable

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Predictor:
    """Runs a back end on images, and post-processes its outputs.

    Keeps detections from the score `floor`, and does not cap those from `confident`.
    """

    backend: Backend
    metadata: ModelMetadata
    floor: float
    confident: float = np.inf

    def read(self, path: str) -> tuple[np.ndarray, Letterbox, str | None]:
        """An image file's pixels, their place in the original, and when it was taken."""
        image, original, taken = read_scaled(path, self.metadata.size)
        letterbox = Letterbox(original, self.metadata.size)
        return letterbox.apply(image), letterbox, taken

    def read_or_refuse(self, path: str) -> tuple[np.ndarray, Letterbox]:
        """An image file's pixels and letterbox; an `InputError` if it cannot be read."""
        with refusing_unreadable(path):
            return self.read(path)[:2]

    def __call__(self, pixels: np.ndarray, letterbox: Letterbox, alone: bool = False) -> Detections:
        return self._select(*self.backend(pixels, alone), letterbox)

    def together(self, views: Sequence[tuple[np.ndarray, Letterbox]]) -> list[Detections]:
        """The detections in several letterboxed images, which the back end may batch."""
        answers = self.backend.together([pixels for pixels, _ in views])
        return [self._select(*a, box) for a, (_, box) in zip(answers, views, strict=True)]

    def _select(self, boxes: np.ndarray, scores: np.ndarray, letterbox: Letterbox) -> Detections:
        if scores.shape[1] != len(self.metadata.classes) or np.isnan(scores.sum()):
            raise InputError("The model is damaged: it does not give a score for each class.")
        postprocess = PostProcessor(self.floor, self.metadata.nms_iou, confident=self.confident)
        detections = postprocess(boxes, scores, letterbox.factors, letterbox.original)
        return replace(detections, names=self.metadata.classes)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Map `work` in order, on enough threads that some decode while others run the network."""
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
