"""Context for a live camera: its last few seconds, with the animals kept out of them.

`detect` compares a frame with earlier and later ones. With earlier ones alone, an animal that
stops would fade into them, and leave a ghost when it goes.
"""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from mmrtad.inference.predictor import Predictor, View
from mmrtad.structures.boxes import overlap_above
from mmrtad.structures.detections import Detections
from mmrtad.structures.letterbox import PAD_VALUE, Letterbox
from mmrtad.survey.context import MAX_NEIGHBOURS, has_context, same_scene

_INTERVAL = 1.0  # seconds between the frames that are kept, as `detect` samples a video
_SETTLING = 2.0  # seconds for which a new scene is given to get context
_AGREED_CHANGE = 4  # the channel of `add_context`
_LEAST_CHANGE = PAD_VALUE + 30  # about 5% of the brightness in a calm scene
_LEAST_CHANGED = 0.1  # the fraction of a box
_MARGIN = 0.15  # of a box's sides, for the legs and the shadow
_GHOST_LEAD, _GHOST_IOU, _FAINT_SCORE = 0.05, 0.3, 0.03
_MAX_HOLD = 600.0  # seconds beyond `still_for`: the light moves on, and the wind never keeps still

Region = tuple[slice, slice]


@dataclass
class _Kept:
    pixels: np.ndarray  # float, so that small changes of exposure add up
    view: View


class Background:
    """Finds the animals in one camera's frames, with a model that takes context.

    Args:
        still_for: The seconds after which something motionless becomes part of the scene.
    """

    def __init__(self, predictor: Predictor, first: View, clock: float, still_for: float) -> None:
        self._predictor, self._still_for = predictor, still_for
        self._kept: deque[_Kept] = deque(maxlen=MAX_NEIGHBOURS)  # newest first
        self._previous, self._due, self._context_at = first, clock, clock
        self._moved_at = np.full(first.pixels.shape[:2], clock)
        self._clear_at = self._moved_at.copy()  # when each pixel last had no animal on it

    def find(self, view: View, clock: float) -> Detections:
        """The detections that differ from the background.

        The model also scores rocks and stumps, and one of those would be a visit without end.
        """
        pixels = self._predictor.network_input(view, [kept.view for kept in self._kept])
        detections = self._predictor(replace(view, pixels=pixels, frame=None), alone=True)
        if not has_context(pixels):  # a camera that moves, or sees nothing, never gets any
            return detections if clock - self._context_at > _SETTLING else detections[:0]
        self._context_at = clock
        regions = [_region(box, view.letterbox) for box in detections.boxes]
        return detections[np.array([_has_changed(pixels[region]) for region in regions], bool)]

    def update(self, view: View, clock: float, detections: Detections) -> None:
        """Keep this frame if one is due, with the scene that lies behind its animals."""
        if clock < self._due:
            return
        pixels, is_held = view.pixels.astype(np.float32), np.zeros(view.pixels.shape[:2], bool)
        frames = [kept.view.frame for kept in self._kept if kept.view.frame is not None]
        assert view.frame is not None
        alike = [self._kept[index] for index in same_scene(view.frame, frames)]
        if alike and len(detections):
            regions = [_region(box, view.letterbox, _MARGIN) for box in detections.boxes]
            is_scenery = self._is_overdue(view, clock, detections.boxes)
            is_scenery |= self._is_ghost(view, alike[0].view, detections.boxes)
            is_absorbed = np.zeros_like(is_held)
            for region, absorbs in zip(regions, is_scenery, strict=True):
                (is_absorbed if absorbs else is_held)[region] = True
            self._exchange(pixels, alike, is_held, is_absorbed & ~is_held)
        self._kept.appendleft(_Kept(pixels, self._view(pixels, view.letterbox)))
        self._moved_at[~is_held] = self._clear_at[~is_held] = clock
        self._previous, self._due = view, clock + _INTERVAL

    def _is_overdue(self, view: View, clock: float, boxes: np.ndarray) -> np.ndarray:
        """For each box, whether it has been kept out of the background for long enough."""
        motion = self._predictor.network_input(view, [self._previous])
        is_overdue = np.zeros(len(boxes), bool)
        for row, box in enumerate(boxes):
            region = _region(box, view.letterbox)
            if _has_changed(motion[region]):
                self._moved_at[region] = clock
            still, held = (clock - np.median(at[region]) for at in (self._moved_at, self._clear_at))
            is_overdue[row] = still > self._still_for or held > self._still_for + _MAX_HOLD
        return is_overdue

    def _is_ghost(self, view: View, behind: View, boxes: np.ndarray) -> np.ndarray:
        """For each box, whether it is the background that looks like an animal there.

        So it does once an animal has gone that was there from the start.
        """
        scores = []
        for each in (view, behind):
            found = replace(self._predictor, floor=_FAINT_SCORE)(each, alone=True)
            is_there = overlap_above(boxes, found.boxes, _GHOST_IOU)
            scores.append((is_there * found.scores).max(axis=1, initial=_FAINT_SCORE))
        return scores[1] > scores[0] + _GHOST_LEAD

    def _exchange(
        self, pixels: np.ndarray, alike: list[_Kept], is_held: np.ndarray, is_absorbed: np.ndarray
    ) -> None:
        """Paint the kept scene over a new frame's animals, and its scenery into the kept frames."""
        width, height = self._previous.letterbox.scaled
        sample = np.s_[:height:8, :width:8]
        gains = [np.median((pixels[sample] + 1) / (kept.pixels[sample] + 1)) for kept in alike]
        behind = [kept.pixels[is_held] * gain for kept, gain in zip(alike, gains, strict=True)]
        pixels[is_held] = np.median(behind, axis=0)
        if is_absorbed.any():
            for kept, gain in zip(alike, gains, strict=True):
                kept.pixels[is_absorbed] = pixels[is_absorbed] / gain
                kept.view = self._view(kept.pixels, kept.view.letterbox)

    def _view(self, pixels: np.ndarray, letterbox: Letterbox) -> View:
        rounded = pixels.round().clip(0, 255).astype(np.uint8)
        return self._predictor.view(rounded, letterbox, is_filmed=True)


def _region(box: np.ndarray, letterbox: Letterbox, margin: float = 0) -> Region:
    """The rows and columns of the input that a box covers; never none."""
    low, high = letterbox.to_input(box).reshape(2, 2)
    extra, last = margin * (high - low), np.subtract(letterbox.scaled, 1)
    (x1, y1), (x2, y2) = np.clip([low - extra, high + extra], 0, last).astype(int)
    return slice(y1, y2 + 1), slice(x1, x2 + 1)


def _has_changed(pixels: np.ndarray) -> bool:
    return bool((pixels[..., _AGREED_CHANGE] > _LEAST_CHANGE).mean() >= _LEAST_CHANGED)
