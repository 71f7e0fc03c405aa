"""Exporting a model: convert, check, and only then write."""

import math
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mmrtad.compat.runtimes import import_openvino
from mmrtad.deploy.onnx_graph import to_onnx
from mmrtad.deploy.parity import check_parity
from mmrtad.deploy.quantise import quantise
from mmrtad.deploy.source import SourceModel
from mmrtad.errors import InputError
from mmrtad.evaluation.held_out import select_images
from mmrtad.inference.backends import is_exported, model_parts, runtime_for, start_runtime
from mmrtad.inference.backends.base import Backend
from mmrtad.inference.predictor import Predictor
from mmrtad.inference.scoring import score
from mmrtad.labels.record import LabelSet
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.survey.context import MAX_NEIGHBOURS
from mmrtad.survey.neighbours import labelled_series, nearest_first
from mmrtad.utils.files import check_output, contains, write_atomically

MAX_INT8_LOSS = 1.0  # AP
_CALIBRATION_IMAGES = 128
_MAX_CHECKED_SIDE = 640


@dataclass(frozen=True)
class ExportResult:
    """The file that was written, and what its checks measured.

    Attributes:
        pixels: The largest distance of a box's side from PyTorch's, in fp32.
        ap: In fp32, for an int8 export.
    """

    model: Path
    pixels: float
    ap: float | None = None
    int8_ap: float | None = None


def export(
    model: Path,
    out: Path,
    size: int | None = None,
    labels: LabelSet | None = None,
    content: dict | None = None,
) -> ExportResult:
    """Export a model file; in int8 if there are `labels` to calibrate and check it on.

    Args:
        content: That of a model file, made from a config and the checkpoint `model`.
    """
    if not is_exported(out):
        raise InputError(f"{out} must end in .onnx, or in .xml for OpenVINO.")
    for part in model_parts(out):
        check_output(part, is_own=lambda part: contains(b"nms_iou")(out))  # of our metadata
    source = SourceModel(model, content)
    metadata = replace(source.metadata, size=size or source.metadata.size)
    runtime = runtime_for(out.suffix)

    graph = to_onnx(source.folded(), metadata)
    parts = _in_format(graph, out)
    backend = start_runtime(runtime, parts[0], b"".join(parts[1:]), "fp32")
    width, height = Letterbox((4, 3), min(metadata.size, _MAX_CHECKED_SIDE)).padded
    figures = {"pixels": check_parity(source.trained, backend, (height, width))}
    if labels is not None:
        parts = _in_format(_quantised(graph, backend, metadata, labels), out)
        small = start_runtime(runtime, parts[0], b"".join(parts[1:]))
        figures |= _int8_figures(backend, small, metadata, labels)

    out.parent.mkdir(parents=True, exist_ok=True)
    for path, stored in reversed(list(zip(model_parts(out), parts, strict=True))):
        write_atomically(path, stored)
    return ExportResult(out, **figures)


def _in_format(graph: bytes, out: Path) -> list[bytes]:
    if len(model_parts(out)) == 1:
        return [graph]
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.xml")
        openvino = import_openvino()
        simplified = openvino.convert_model(BytesIO(graph))  # which then starts sooner
        openvino.save_model(simplified, path, compress_to_fp16=False)
        return [part.read_bytes() for part in model_parts(path)]


def _quantised(graph: bytes, backend: Backend, metadata: ModelMetadata, labels: LabelSet) -> bytes:
    images = labels.images("train" if "train" in labels.splits else "all")
    step = math.ceil(len(images) / _CALIBRATION_IMAGES)
    reader = Predictor(backend, metadata, floor=0)

    def example(series: list[int], position: int) -> np.ndarray:
        near = nearest_first(series, position)[:MAX_NEIGHBOURS] if metadata.context else []
        paths = (images[index].path for index in (series[position], *near))
        own, *nearby = (reader.view(*reader.read_or_refuse(path)) for path in paths)
        return reader.network_input(own, nearby)

    places = [(series, i) for series in labelled_series(images) for i in range(len(series))]
    return quantise(graph, starmap(example, places[::step]))


def _int8_figures(full: Backend, small: Backend, metadata: ModelMetadata, labels: LabelSet) -> dict:
    images = select_images(labels, metadata).images
    before, after = (
        score(b, metadata, images, labels.classes).summary()["ap"] for b in (full, small)
    )
    if before - after > MAX_INT8_LOSS:
        raise InputError(
            f"int8 would lower the AP on {labels.source} from {before:.1f} to {after:.1f}, more"
            f" than {MAX_INT8_LOSS:g} point, so nothing was written; export without --int8."
        )
    return {"ap": before, "int8_ap": after}
