"""The options of `detect`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from mmrtad.inference.options import TileOptions
from mmrtad.structures.ready_models import MODEL
from mmrtad.utils.options import COUNT, PATH, AnyPath, AnyPaths, Flag


@dataclass(frozen=True)
class DetectOptions(TileOptions):
    """What `detect` looks at, and what it writes."""

    model: Annotated[AnyPath, Flag(MODEL, "a .pth, .onnx or .xml file, trap or photo")]
    inputs: Annotated[AnyPaths, Flag(PATH, "pictures, videos or folders", "INPUT", many=True)]
    _: KW_ONLY
    out: Annotated[AnyPath, Flag(PATH, ".json (MegaDetector's) or .csv", "FILE")]
    frame_step: Annotated[int | None, Flag(COUNT, "default: a frame for each second")] = None
    csv: Annotated[AnyPath | None, Flag(PATH, "write the table too", "FILE")] = None
    coco: Annotated[AnyPath | None, Flag(PATH, "write COCO results too", "FILE")] = None
    coco_ids: Annotated[
        AnyPath | None, Flag(PATH, "COCO labels whose ids those should use", "FILE")
    ] = None
    annotated: Annotated[
        AnyPath | None, Flag(PATH, "copy all but the empty files, boxes drawn", "DIR")
    ] = None
    crops: Annotated[AnyPath | None, Flag(PATH, "cut out each animal, by species", "DIR")] = None
