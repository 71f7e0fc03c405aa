"""The neighbours of each image in a data set, for training and validation."""

from collections.abc import Sequence

from mmrtad.labels.record import LabelledImage
from mmrtad.structures.letterbox import Letterbox
from mmrtad.survey.context import Frame, same_scene
from mmrtad.survey.neighbours import labelled_series, nearest_first
from mmrtad.utils.images import READ_ERRORS, read_image


class ContextSource:
    """Finds an image's neighbours among `images` alone, so that none comes from another split.

    Args:
        size: The longer side of the network's input.
        cache_gb: The most that decoded frames may take. Beyond it, they are decoded each time.
    """

    def __init__(self, images: Sequence[LabelledImage], size: int, cache_gb: float = 2.0) -> None:
        self.size, self._free_bytes = size, cache_gb * 1e9
        self._places: dict[str, tuple[list[str], int]] = {}
        for series in labelled_series(images):
            paths = [images[index].path for index in series]
            self._places |= {path: (paths, position) for position, path in enumerate(paths)}
        self._sizes = {image.path: (image.width, image.height) for image in images}
        self._frames: dict[str, Frame] = {}
        self._same_scene: dict[str, list[str]] = {}

    def frame(self, path: str) -> Frame | None:
        """An image's frame, or None if it can no longer be read."""
        if (frame := self._frames.get(path)) is None:
            try:
                image = read_image(path, self.size)
            except READ_ERRORS:
                return None
            frame = Frame.of(Letterbox(self._sizes[path], self.size).resize(image))
            if self._free_bytes > 0:
                self._free_bytes -= frame.grey.nbytes + frame.pattern.nbytes
                self._frames[path] = frame
        return frame

    def frames(self, paths: Sequence[str]) -> list[Frame]:
        """The frames of those of the images that can be read."""
        return [frame for frame in map(self.frame, paths) if frame is not None]

    def neighbours(self, path: str, frame: Frame) -> list[str]:
        """The nearby images that show the same scene as this one, nearest first."""
        if path not in self._same_scene:
            nearby = {other: self.frame(other) for other in nearest_first(*self._places[path])}
            readable = {other: own for other, own in nearby.items() if own is not None}
            paths = list(readable)
            self._same_scene[path] = [paths[i] for i in same_scene(frame, [*readable.values()])]
        return self._same_scene[path]
