"""What a public detector's classes count as, and how far its scores are trusted."""

from dataclasses import dataclass

from mmrtad.structures.categories import CATEGORIES, category
from mmrtad.structures.metadata import ModelMetadata

# COCO lacks most species, which then score as a mixture of these: a rhino as cow and elephant.
_ANIMALS = {"animal", "bear", "bird", "cat", "cow", "dog", "elephant", "giraffe", "horse"}
_ANIMALS |= {"sheep", "teddy bear", "zebra"}
_VEHICLES = {"aeroplane", "airplane", "bicycle", "boat", "bus", "car", "motorbike", "motorcycle"}
_VEHICLES |= {"train", "truck"}
SUMMED_THRESHOLD = 0.95
"""For a softmax that is summed over classes. DETR's boxes just below are mostly wrong."""


def category_of(name: str) -> str | None:
    """`animal`, `person` or `vehicle` for a detector's class, or None for any other thing."""
    name = name.strip().casefold().replace("_", " ")
    if name in _VEHICLES:
        return "vehicle"
    return CATEGORIES[category(name)] if category(name) or name in _ANIMALS else None


@dataclass(frozen=True)
class PhotoMetadata(ModelMetadata):
    """A public detector's metadata. It has had no validation, so all have the same defaults."""

    classes: tuple[str, ...] = CATEGORIES
    size: int = 448
    threshold: float = 0.5
    nms_iou: float = 0.8  # it makes few duplicates, and a herd's animals overlap
    empty_threshold: float = 0.001  # at 0.01 it calls animals in camera traps empty

    @property
    def doubtful_threshold(self) -> float:
        """Half the threshold. Of DETR's many boxes below that, under 1% are on a missed animal."""
        return max(self.threshold / 2, self.empty_threshold)

    @property
    def caveats(self) -> tuple[str, ...]:
        """What someone should know before they delete the empty files."""
        return (
            "This model knows everyday photographs of mammals and birds. It misses small, hidden"
            ' and night-time animals, and other kinds: look through "empty" before you delete.',
            "For a fixed camera, use trap.",
        )
