"""What a model says about itself: all that is needed, beside its network, to use it."""

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mmrtad.errors import InputError, list_first
from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.structures.outcomes import CAUTIOUS_EMPTY_THRESHOLD, MIN_VALIDATION_ANIMALS
from mmrtad.structures.sizes import DEFAULT_SIZE, STRIDE, is_size

FORMAT_VERSION = 2  # 2 is for models with context; all others are written as 1
METADATA_KEY = "mmrtad"  # of the metadata in an exported file
INPUT = "pixels"
OUTPUTS = ("boxes", "scores")
DEFAULT_NMS_IOU = 0.65
CONTEXT_CHANNELS = 3  # after red, green and blue, in the input of a model that takes context
CONTEXT_SCALE = 114  # of those channels' values, about the padding's

_FINGERPRINT_BYTES = 12
# For those who run an exported file without mmrtad.
_PREPROCESSING = {
    "layout": "NHWC",
    "type": "uint8",
    "channel_order": "RGB",
    "resize": "longer side to size, bilinear",
    "pad": f"right and below, to multiples of {STRIDE}",
    "pad_value": PAD_VALUE,
}


@dataclass(frozen=True)
class ModelMetadata:
    """A model's classes, input size and thresholds, and what it learnt from.

    Attributes:
        threshold: A detection counts from this score.
        empty_threshold: A file whose best score is below this is empty. Never above `threshold`.
        validation_animals: How many animal images `empty_threshold` was chosen on. Like
            `trained_on_empty`, it is None for a model from before 0.3.
        known_splits: `train` or `val`, by the fingerprint of each image that it has seen.
        context: Whether it takes neighbouring frames as well.
        box_voting: Whether its boxes are averaged with those that NMS drops for them.
    """

    classes: tuple[str, ...]
    size: int
    threshold: float
    nms_iou: float
    empty_threshold: float = CAUTIOUS_EMPTY_THRESHOLD
    validation_animals: int | None = None
    trained_on_empty: bool | None = None
    known_splits: Mapping[bytes, str] = field(default_factory=dict, repr=False)
    context: bool = False
    box_voting: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "empty_threshold", min(self.empty_threshold, self.threshold))

    def empty_below(self, has_context: bool) -> float:
        """The empty threshold for one image. A model that lacks its context calls none empty."""
        return 0.0 if self.context and not has_context else self.empty_threshold

    @property
    def doubtful_threshold(self) -> float | None:
        """The score below which a box is no use as a label, if that is not the empty threshold."""
        return None

    @property
    def caveats(self) -> tuple[str, ...]:
        """What someone should know before they delete the empty files."""
        lines = [f'"empty" means that none of these was seen: {list_first(self.classes, 10)}.']
        if self.validation_animals is None:
            lines.append("This model has no empty threshold of its own, so a cautious one is used.")
        elif self.validation_animals < MIN_VALIDATION_ANIMALS:
            lines.append(
                f"Its validation had {self.validation_animals} animal pictures, and an empty"
                f" threshold takes {MIN_VALIDATION_ANIMALS} to choose, so a cautious one is used."
            )
        if self.context:
            lines.append("A picture without neighbours from the same camera is never called empty.")
        if self.trained_on_empty is False:
            lines.append("It was trained without any empty frames.")
        return tuple(lines)

    def to_json(self) -> str:
        """The text that an exported file stores."""
        version = FORMAT_VERSION if self.context else 1
        fields = {"format_version": version, **vars(self), "preprocessing": _PREPROCESSING}
        return json.dumps(fields | {"known_splits": encode_splits(self.known_splits)})

    @classmethod
    def from_json(cls, text: str | None, path: Path) -> "ModelMetadata":
        """Read the text that the exported file `path` stores."""
        if text is None:
            raise InputError(f"{path} has no class names in it; make it with `mmrtad export`.")
        try:
            fields = json.loads(text)
            is_newer = fields["format_version"] > FORMAT_VERSION
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise InputError(f"{path} is damaged: its description cannot be read.") from error
        if is_newer:
            raise InputError(f"{path} was written by a newer mmrtad; upgrade to open it.")
        return cls._checked(fields, path)

    @classmethod
    def from_model_file(cls, content: dict, path: Path) -> "ModelMetadata":
        """Take it from the content of the model file `path`."""
        try:
            test_cfg = content["architecture"].get("test_cfg") or {}
            size = content["preprocessing"]["size"] or DEFAULT_SIZE
            fields = content | {
                "classes": content["meta"]["dataset_meta"]["classes"],
                "size": max(2, math.ceil(size / STRIDE)) * STRIDE,
                "nms_iou": test_cfg.get("nms", {}).get("iou_threshold", DEFAULT_NMS_IOU),
                "box_voting": test_cfg.get("box_voting"),
                "context": content["architecture"].get("context"),
            }
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"{path} is damaged: its description is not whole.") from error
        return cls._checked(fields, path)

    @classmethod
    def _checked(cls, fields: dict, path: Path) -> "ModelMetadata":
        fields = {"empty_threshold": CAUTIOUS_EMPTY_THRESHOLD} | fields
        scores = {key: fields.get(key) for key in ("threshold", "nms_iou", "empty_threshold")}
        classes = fields.get("classes")
        if not (
            isinstance(classes, list | tuple)
            and all(isinstance(name, str) for name in classes)
            and is_size(fields.get("size"))
            and all(isinstance(value, int | float) and 0 <= value <= 1 for value in scores.values())
            and isinstance(fields.get("validation_animals"), int | None)
        ):
            raise InputError(f"{path} is damaged: its classes, size or thresholds are not valid.")
        return cls(
            classes=tuple(classes),
            size=fields["size"],
            **{key: fields[key] for key in scores},
            validation_animals=fields.get("validation_animals"),
            trained_on_empty=fields.get("trained_on_empty"),
            known_splits=known_splits_of(fields),
            context=bool(fields.get("context")),
            box_voting=bool(fields.get("box_voting")),
        )


def encode_splits(known: Mapping[bytes, str]) -> dict[str, str]:
    """For each split, its images' fingerprints as one base64 string."""
    return {
        split: b64encode(b"".join(sorted(key for key in known if known[key] == split))).decode()
        for split in sorted(set(known.values()))
    }


def known_splits_of(content: Mapping) -> dict[bytes, str]:
    """The split of each image that a model has seen, from its file's content."""
    try:
        joined = {name: b64decode(text) for name, text in content.get("known_splits", {}).items()}
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError("The model is damaged: its list of images cannot be read.") from error
    return {
        fingerprints[start : start + _FINGERPRINT_BYTES]: split
        for split, fingerprints in joined.items()
        for start in range(0, len(fingerprints), _FINGERPRINT_BYTES)
    }
