"""From images to detections: the letterbox, a back end, and NMS."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import TypeVar

import numpy as np
from PIL import Image

from mmrtad.errors import InputError
from mmrtad.inference.backends.base import Backend
from mmrtad.structures.detections import MAX_DETECTIONS, Detections, PostProcessor
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.structures.tiles import merge_tiles, tile_windows, tiled_letterbox
from mmrtad.survey.context import Frame, add_context, choose_neighbours, has_context
from mmrtad.survey.neighbours import windows
from mmrtad.utils.images import read_scaled, refusing_unreadable

Item = TypeVar("Item")
Read = TypeVar("Read")
Result = TypeVar("Result")

# Small images go through PyTorch in groups, or its time for each call outweighs their own.
_GROUP_PIXELS, _MAX_GROUP = 2 * 640 * 640, 16
_PART_FLOOR = 0.01


@dataclass(frozen=True, eq=False)
class View:
    """An image at the network's scale, with its `frame` if the model takes context.

    Attributes:
        tiles: Each one's x1, y1, x2, y2 in the original image, and its own view.
    """

    pixels: np.ndarray
    letterbox: Letterbox
    frame: Frame | None
    tiles: Sequence[tuple[np.ndarray, "View"]] = ()


@dataclass(frozen=True)
class Predictor:
    """Runs a back end on images, and post-processes its outputs.

    Keeps detections from the score `floor`, and does not cap those from `confident`.
    An image whose longer side is above `tile` pixels is also looked at in tiles of that side.
    """

    backend: Backend
    metadata: ModelMetadata
    floor: float
    confident: float = np.inf
    tile: int | None = None

    def letterbox(self, original: tuple[int, int]) -> Letterbox:
        """How an image of this width and height is scaled for `view`."""
        return tiled_letterbox(original, self.metadata.size, self.tile)

    def read(self, path: str) -> tuple[np.ndarray, Letterbox, str | None]:
        """An image file's pixels, their place in the original, and when it was taken."""
        image, original, taken = read_scaled(path, lambda stored: self.letterbox(stored).size)
        letterbox = self.letterbox(original)
        return letterbox.apply(image), letterbox, taken

    def read_or_refuse(self, path: str) -> tuple[np.ndarray, Letterbox]:
        """An image file's pixels and letterbox; an `InputError` if it cannot be read."""
        with refusing_unreadable(path):
            return self.read(path)[:2]

    def view(self, pixels: np.ndarray, letterbox: Letterbox, is_filmed: bool = False) -> View:
        """Prepare letterboxed pixels to be looked at, and to serve as another image's neighbour."""
        width, height = letterbox.scaled
        if self.tile is not None and letterbox.size > self.metadata.size:
            return self._tiled_view(pixels[:height, :width], letterbox, is_filmed)
        frame = Frame.of(pixels[:height, :width], is_filmed) if self.metadata.context else None
        return View(pixels, letterbox, frame)

    def _tiled_view(self, pixels: np.ndarray, scale: Letterbox, is_filmed: bool) -> View:
        tiles = []
        for window in tile_windows(scale.scaled, self.metadata.size):
            x1, y1, x2, y2 = window.tolist()
            own = Letterbox((x2 - x1, y2 - y1), self.metadata.size)
            view = self.view(own.pad(pixels[y1:y2, x1:x2]), own, is_filmed)
            tiles.append((window / scale.factors, view))
        whole = Letterbox(scale.original, self.metadata.size)
        view = self.view(whole.apply(Image.fromarray(pixels)), whole, is_filmed)
        return replace(view, tiles=tiles)

    def network_input(self, view: View, nearby: Sequence[View] = ()) -> np.ndarray:
        """A view's pixels, with context from those `nearby` if the model takes it."""
        if view.frame is None:
            return view.pixels
        frames = [other.frame for other in nearby if other.frame is not None]
        return add_context(view.pixels, view.frame, choose_neighbours(view.frame, frames))

    def __call__(self, view: View, nearby: Sequence[View] = (), alone: bool = False) -> Detections:
        """The detections in one view. `alone` says that no other is coming."""
        if view.tiles:
            return self._in_tiles(view, nearby, alone)
        pixels = self.network_input(view, nearby)
        return self._select(*self.backend(pixels, alone), pixels, view.letterbox)

    def _in_tiles(self, view: View, nearby: Sequence[View], alone: bool) -> Detections:
        # Faint parts may widen a box, so they must not depend on what the caller keeps.
        finder = replace(self, floor=min(self.floor, _PART_FLOOR))
        inputs = self._tile_inputs(view, nearby)
        whole, *each_tile = chain(
            *(self.map if alone else map)(finder.together, self.groups(inputs))
        )
        windows = np.array([[0, 0, *view.letterbox.original], *(own for own, _ in view.tiles)])
        placed = [whole]
        for own, (window, tile) in zip(each_tile, view.tiles, strict=True):
            factors = (window[2:] - window[:2]) / tile.letterbox.original
            placed.append(
                replace(own, boxes=own.boxes * np.tile(factors, 2) + window[[0, 1, 0, 1]])
            )
        merged = merge_tiles(placed, windows, self.metadata)
        kept = merged[merged.scores >= self.floor][:MAX_DETECTIONS]
        return replace(kept, names=whole.names, without_context=whole.without_context)

    def _tile_inputs(
        self, view: View, nearby: Sequence[View]
    ) -> Iterator[tuple[np.ndarray, Letterbox]]:
        """The whole image's input, and then each tile's."""
        whole = self.network_input(view, nearby)
        yield whole, view.letterbox
        neighbours = []
        if view.frame is not None:  # a tile of sky or water could not tell its own scene
            alike = {o.frame: o for o in nearby if o.frame and o.letterbox == view.letterbox}
            neighbours = [alike[frame] for frame in choose_neighbours(view.frame, [*alike])]
        for index, (_, tile) in enumerate(view.tiles):
            pixels = tile.pixels
            if tile.frame is not None:
                frames = [other.tiles[index][1].frame for other in neighbours]
                # Unless the whole images are copies, equal tiles show that nothing moved.
                frame = replace(tile.frame, is_filmed=has_context(whole))
                pixels = add_context(pixels, frame, [*filter(None, frames)])
            yield pixels, tile.letterbox

    def groups(self, inputs: Iterator[Item]) -> Iterator[list[Item]]:
        """Cut a stream of inputs into lists of a length that suits `together`."""
        count = min(_MAX_GROUP, max(1, _GROUP_PIXELS // self.metadata.size**2))
        return iter(lambda: list(islice(inputs, count)), [])

    def together(self, inputs: Sequence[tuple[np.ndarray, Letterbox]]) -> list[Detections]:
        """The detections in several `network_input`s, which the back end may batch."""
        answers = self.backend.together([pixels for pixels, _ in inputs])
        return [self._select(*answer, *own) for answer, own in zip(answers, inputs, strict=True)]

    def _select(
        self, boxes: np.ndarray, scores: np.ndarray, pixels: np.ndarray, letterbox: Letterbox
    ) -> Detections:
        if scores.shape[1] != len(self.metadata.classes) or np.isnan(scores.sum()):
            raise InputError("The model is damaged: it does not give a score for each class.")
        postprocess = PostProcessor(
            self.floor,
            self.metadata.nms_iou,
            confident=self.confident,
            box_voting=self.metadata.box_voting,
        )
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
