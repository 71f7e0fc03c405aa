"""Opening any model file on the fastest back end that is installed."""

import os
import warnings
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from mmrtad.collector import collector_paused
from mmrtad.errors import InputError
from mmrtad.geometry.sizes import SIZES, is_size
from mmrtad.inference.backends import (
    Backend,
    OnnxRuntimeBackend,
    OpenVinoBackend,
    import_onnxruntime,
    import_openvino,
)
from mmrtad.inference.card import ModelCard
from mmrtad.workflows.options import BACKENDS, PRECISIONS

_RUNS_ON = {".onnx": ("openvino", "onnxruntime"), ".xml": ("openvino",)}
_MAX_EXPORT_BYTES = 2**31


@dataclass(frozen=True)
class Placement:
    """Where and how a model runs."""

    backend: str = "auto"
    device: str = "auto"
    precision: str = "auto"


@collector_paused()
def load_stack() -> None:
    """Import mmdet, and so the plugin, without the deprecation notices of their libraries."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import mmdet  # noqa: F401
    # These come later, from their layers, and a user can do nothing about them.
    warnings.filterwarnings("ignore", r".*(torch\.cuda\.amp|MMCV v1)", module=r"mm(cv|det)\b")


def is_exported(path: Path) -> bool:
    return path.suffix.lower() in _RUNS_ON


def model_parts(path: Path) -> list[Path]:
    return [path, path.with_suffix(".bin")] if path.suffix.lower() == ".xml" else [path]


def open_model(
    path: Path, where: Placement, size: int | None = None, threshold: float | None = None
) -> tuple[Backend, ModelCard]:
    """`size` and `threshold` replace the model's own."""
    if where.backend not in BACKENDS:
        raise InputError(f"The back end must be one of {', '.join(BACKENDS)}.")
    if where.precision not in PRECISIONS:
        raise InputError(f"The precision must be one of {', '.join(PRECISIONS)}.")
    if size is not None and not is_size(size):
        raise InputError(f"The size must be {SIZES}, not {size!r}.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"The threshold must be from 0 to 1, not {threshold}.")
    backend, card = (_open_exported if is_exported(path) else _open_model_file)(path, where)
    threshold = card.threshold if threshold is None else threshold
    return backend, replace(card, size=size or card.size, threshold=threshold)


def runtime_for(suffix: str, wanted: str = "auto") -> str:
    able = _RUNS_ON[suffix.lower()]
    if wanted not in ("auto", *able):
        raise InputError(f"A {suffix} file does not run on {wanted}, only on {' or '.join(able)}.")
    return next(filter(find_spec, able), able[0]) if wanted == "auto" else wanted


def start_runtime(
    name: str, graph: bytes, weights: bytes = b"", precision: str = "auto"
) -> OpenVinoBackend | OnnxRuntimeBackend:
    if name == "openvino":
        return OpenVinoBackend(graph, weights, precision)
    return OnnxRuntimeBackend(graph)


def _open_exported(path: Path, where: Placement) -> tuple[Backend, ModelCard]:
    if where.device not in ("auto", "cpu"):
        raise InputError(f"{path} runs on the CPU; for {where.device}, give the .pth model file.")
    name = runtime_for(path.suffix, where.backend)
    if any(part.stat().st_size > _MAX_EXPORT_BYTES for part in model_parts(path)):
        raise InputError(f"{path} is larger than the limit of {_MAX_EXPORT_BYTES >> 30} GiB.")
    graph, *weights = (part.read_bytes() for part in model_parts(path))
    (import_openvino if name == "openvino" else import_onnxruntime)()
    try:
        backend = start_runtime(name, graph, b"".join(weights), where.precision)
    except Exception as error:  # each runtime has error classes of its own
        raise InputError(f"{path} is damaged, or is not a model that {name} can run.") from error
    return backend, ModelCard.from_json(backend.card_text, path)


def _open_model_file(path: Path, where: Placement) -> tuple[Backend, ModelCard]:
    path.stat()  # a slip in the name should not cost the seconds that torch takes to load
    load_stack()
    from mmrtad.compat.devices import find_device
    from mmrtad.export.source import SourceModel
    from mmrtad.export.torch_backend import TorchBackend

    source, name = SourceModel(path), where.backend
    wants_cpu = name not in ("auto", "torch")
    if wants_cpu and where.device not in ("auto", "cpu"):
        raise InputError(f"{name} runs on the CPU here, not on {where.device}.")
    device = find_device("cpu" if wants_cpu else where.device, int(os.getenv("LOCAL_RANK", "0")))
    if name == "auto":
        name = runtime_for(".onnx")
        if device.type != "cpu" or not (find_spec(name) and find_spec("onnx")):
            name = "torch"
    if name != "torch":
        from mmrtad.export.onnx_graph import to_onnx
        from mmrtad.export.parity import check_parity

        graph = to_onnx(source.folded(), source.card)
        try:
            check_parity(source.trained, start_runtime(name, graph, precision="fp32"))
            return start_runtime(name, graph, precision=where.precision), source.card
        except InputError:
            if wants_cpu:  # else the choice was ours, and PyTorch is the one that is right
                raise
    return TorchBackend(source.folded(), device, where.precision == "half"), source.card
