"""`mmrtad export` and `mmrtad.export`."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from mmrtad.commands.process import prepare_for_model, prepare_for_torch
from mmrtad.compat.stack import load_stack
from mmrtad.errors import InputError
from mmrtad.labels.options import LabelOptions
from mmrtad.structures.ready_models import MODEL_FILE
from mmrtad.structures.sizes import SIZE
from mmrtad.utils.options import PATH, SWITCH, TEXT, AnyPath, AnyPaths, Flag, takes

if TYPE_CHECKING:
    from mmrtad.inference.exporting import ExportResult


@dataclass(frozen=True)
class ExportOptions(LabelOptions):
    """The options of `export`."""

    model: Annotated[AnyPath, Flag(MODEL_FILE, "a .pth file, or trap")]
    _: KW_ONLY
    out: Annotated[AnyPath, Flag(PATH, ".onnx, or .xml for OpenVINO", "FILE")]
    config: Annotated[
        str | None, Flag(TEXT, "MODEL is then any checkpoint of this config", "CONFIG")
    ] = None
    size: Annotated[int | None, Flag(SIZE, "the size to record (default: the model's)")] = None
    int8: Annotated[bool, Flag(SWITCH, "quantise, if that costs at most 1 AP on --data")] = False
    data: Annotated[AnyPaths, Flag(PATH, "labelled pictures, for --int8", many=True)] = ()


def _export(options: ExportOptions) -> "ExportResult":
    """Write a model as ONNX or OpenVINO, after checking that it gives PyTorch's boxes."""
    if options.int8 != bool(options.data):
        raise InputError("--int8 and --data go together: int8 is measured on labelled pictures.")
    load_stack()
    from mmrtad.inference.exporting import export
    from mmrtad.labels.reading import read_labels

    labels = read_labels(options.data, options) if options.int8 else None
    content = None
    if options.config is not None:
        from mmrtad.training.checkpoint_content import content_from_config

        content = content_from_config(options.config, options.model)
    return export(options.model, options.out, options.size, labels, content)


export = takes(ExportOptions)(_export)


def main(flags: ExportOptions) -> None:
    """Write a model as ONNX or OpenVINO, to run without torch."""
    if flags.config is None:
        prepare_for_model(flags.model)
    else:
        prepare_for_torch()
    result = _export(flags)
    print(
        f"Wrote {result.model}. In fp32 its boxes are within {result.pixels:.1g} px of PyTorch's."
    )
    if flags.int8:
        print(f"AP: {result.ap:.1f} in fp32, {result.int8_ap:.1f} in int8.")
