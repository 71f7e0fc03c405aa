"""From images to detections: the letterbox, a back end, and NMS."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, groupby
from operator import itemgetter
from typing import TypeVar

import numpy as np

from mmrtad.errors import InputError
from mmrtad.inference.backends.base import Backend
from mmrtad.structures.detections import Detections, PostProcessor
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.survey.context import Frame, add_context, choose_neighbours, has_context
from mmrtad.survey.neighbours import windows
from mmrtad.utils.images import read_scaled, refusing_unreadable

Item = TypeVar("Item")
Read = TypeVar("Read")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class View:
    """An image at the network's scale, with its `frame` if the model takes context."""

    pixels: np.ndarray
    letterbox: Letterbox
    frame: Frame | None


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

    def view(self, pixels: np.ndarray, letterbox: Letterbox, is_filmed: bool = False) -> View:
        """Prepare letterboxed pixels to be looked at, and to serve as another image's neighbour."""
        width, height = letterbox.scaled
        frame = Frame.of(pixels[:height, :width], is_filmed) if self.metadata.context else None
        return View(pixels, letterbox, frame)

    def network_input(self, view: View, nearby: Sequence[View] = ()) -> np.ndarray:
        """A view's pixels, with context from those `nearby` if the model takes it."""
        if view.frame is None:
            return view.pixels
        frames = [other.frame for other in nearby if other.frame is not None]
        return add_context(view.pixels, view.frame, choose_neighbours(view.frame, frames))

    def __call__(self, view: View, nearby: Sequence[View] = (), alone: bool = False) -> Detections:
        """The detections in one view. `alone` says that no other is coming."""
        pixels = self.network_input(view, nearby)
        return self._select(*self.backend(pixels, alone), pixels, view.letterbox)

    def together(self, inputs: Sequence[tuple[np.ndarray, Letterbox]]) -> list[Detections]:
        """The detections in several `network_input`s, which the back end may batch."""
        answers = self.backend.together([pixels for pixels, _ in inputs])
        return [self._select(*answer, *own) for answer, own in zip(answers, inputs, strict=True)]

    def _select(
        self, boxes: np.ndarray, scores: np.ndarray, pixels: np.ndarray, letterbox: Letterbox
    ) -> Detections:
        if scores.shape[1] != len(self.metadata.classes) or np.isnan(scores.sum()):
            raise InputError("The model is damaged: it does not give a score for each class.")
        postprocess = PostProcessor(self.floor, self.metadata.nms_iou, confident=self.confident)
        detections = postprocess(boxes, scores, letterbox.factors, letterbox.original)
        lacking = [0] if self.metadata.context and not has_context(pixels) else []
        return replace(detections, names=self.metadata.classes, without_context=lacking)

    def map_series(
        self,
        read: Callable[[Item], Read],
        work: Callable[[Read, list[Read]], Result],
        all_series: Iterable[Iterable[Item]],
    ) -> Iterator[Result]:
        """Read each item once, and work on it with what was read near it in its series.

        For a model without context nothing is near, so each item is done in one go.
        """
        numbered = ((number, item) for number, series in enumerate(all_series) for item in series)
        if not self.metadata.context:
            return self.map(lambda pair: work(read(pair[1]), []), numbered)
        done = self.map(lambda pair: (pair[0], read(pair[1])), numbered)
        each_series = (map(itemgetter(1), own) for _, own in groupby(done, itemgetter(0)))
        return self.map(lambda pair: work(*pair), chain.from_iterable(map(windows, each_series)))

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
