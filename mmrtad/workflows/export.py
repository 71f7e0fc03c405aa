"""`mmrtad export`: convert, check, and only then write."""

from dataclasses import replace
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from mmrtad.errors import InputError
from mmrtad.export.onnx_graph import to_onnx
from mmrtad.export.parity import check_parity
from mmrtad.export.quantise import quantise
from mmrtad.export.source import SourceModel
from mmrtad.files import write_atomically
from mmrtad.geometry.letterbox import Letterbox
from mmrtad.inference.backends import Backend, import_openvino
from mmrtad.inference.card import ModelCard
from mmrtad.inference.predictor import Predictor
from mmrtad.labels.reading import read_labels
from mmrtad.labels.record import LabelSet
from mmrtad.workflows.evaluate import score, scored_split
from mmrtad.workflows.opening import is_exported, model_parts, runtime_for, start_runtime

MAX_INT8_LOSS = 1.0  # AP
_CALIBRATION_PICTURES = 128
_MAX_CHECKED_SIDE = 640


def export(
    model: Path,
    out: Path,
    size: int | None = None,
    int8: bool = False,
    data: Path | None = None,
    species: Path | None = None,
) -> dict:
    """Returns what the checks measured."""
    if not is_exported(out):
        raise InputError(f"{out} must end in .onnx, or in .xml for OpenVINO.")
    if int8 != (data is not None):
        raise InputError("--int8 and --data go together: int8 is measured on labelled pictures.")
    source = SourceModel(model)
    card = replace(source.card, size=size or source.card.size)
    labels = read_labels(data, species) if data else None
    runtime = runtime_for(out.suffix)

    graph = to_onnx(source.folded(), card)
    parts = _in_format(graph, out)
    backend = start_runtime(runtime, parts[0], b"".join(parts[1:]), "fp32")
    width, height = Letterbox((4, 3), min(card.size, _MAX_CHECKED_SIDE)).padded
    figures = {"pixels": check_parity(source.trained, backend, (height, width))}
    if labels is not None:
        parts = _in_format(_quantised(graph, backend, card, labels), out)
        small = start_runtime(runtime, parts[0], b"".join(parts[1:]))
        figures |= _int8_figures(backend, small, card, labels)

    out.parent.mkdir(parents=True, exist_ok=True)
    for path, content in reversed(list(zip(model_parts(out), parts, strict=True))):
        write_atomically(path, content)
    return figures


def _in_format(graph: bytes, out: Path) -> list[bytes]:
    if len(model_parts(out)) == 1:
        return [graph]
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.xml")
        openvino = import_openvino()
        simplified = openvino.convert_model(BytesIO(graph))  # which then starts sooner
        openvino.save_model(simplified, path, compress_to_fp16=False)
        return [part.read_bytes() for part in model_parts(path)]


def _quantised(graph: bytes, backend: Backend, card: ModelCard, labels: LabelSet) -> bytes:
    pictures = labels.pictures("train" if "train" in labels.splits else "all")
    spread = pictures[:: -(-len(pictures) // _CALIBRATION_PICTURES)]
    reader = Predictor(backend, card, floor=0)
    return quantise(graph, (reader.read_or_refuse(picture.path)[0] for picture in spread))


def _int8_figures(full: Backend, small: Backend, card: ModelCard, labels: LabelSet) -> dict:
    pictures = labels.pictures(scored_split(labels))
    before, after = (
        score(b, card, pictures, labels.classes).summary()["ap"] for b in (full, small)
    )
    if before - after > MAX_INT8_LOSS:
        raise InputError(
            f"int8 would lower the AP on {labels.source} from {before:.1f} to {after:.1f}, more"
            f" than {MAX_INT8_LOSS:g} point, so nothing was written; export without --int8."
        )
    return {"ap": before, "int8_ap": after}
