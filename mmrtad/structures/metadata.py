"""What a model says about itself: all that is needed, beside its network, to use it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from mmrtad.errors import InputError
from mmrtad.structures.letterbox import PAD_VALUE
from mmrtad.structures.sizes import STRIDE, is_size

FORMAT_VERSION = 1
METADATA_KEY = "mmrtad"  # of the metadata in an exported file
INPUT = "pixels"
OUTPUTS = ("boxes", "scores")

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
    """A model's classes, input size and thresholds."""

    classes: tuple[str, ...]
    size: int
    threshold: float
    nms_iou: float

    def to_json(self) -> str:
        """The text that an exported file stores."""
        metadata = {
            "format_version": FORMAT_VERSION,
            **asdict(self),
            "preprocessing": _PREPROCESSING,
        }
        return json.dumps(metadata)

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
        return cls.checked(fields, path)

    @classmethod
    def checked(cls, fields: dict, path: Path) -> "ModelMetadata":
        """Build it from the fields in the file `path`, or refuse that file as damaged."""
        classes, fractions = fields.get("classes"), [fields.get("threshold"), fields.get("nms_iou")]
        if not (
            isinstance(classes, list | tuple)
            and all(isinstance(name, str) for name in classes)
            and is_size(fields.get("size"))
            and all(
                isinstance(fraction, int | float) and 0 <= fraction <= 1 for fraction in fractions
            )
        ):
            raise InputError(f"{path} is damaged: its classes, size or thresholds are not valid.")
        return cls(tuple(classes), fields["size"], fields["threshold"], fields["nms_iou"])
