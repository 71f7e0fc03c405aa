"""The back ends that run a network, side by side behind one table.

Each back end's module has a `Backend` class and imports its library only when it is used.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from mmrtad.errors import InputError
from mmrtad.inference.photo.files import detector_files
from mmrtad.structures.ready_models import is_public_detector

if TYPE_CHECKING:
    from mmrtad.inference.backends.base import ExportBackend

RUNTIMES = {
    "openvino": ("OpenVinoBackend", (".onnx", ".xml")),
    "onnxruntime": ("OnnxRuntimeBackend", (".onnx",)),
}
"""For exports, best first: the name of the library and of our module, its class, and its files."""

BACKENDS = ("auto", "torch", *RUNTIMES)


def is_exported(path: Path) -> bool:
    """Whether a model's file name is that of an export."""
    return any(path.suffix.lower() in suffixes for _, suffixes in RUNTIMES.values())


def model_parts(path: Path) -> list[Path]:
    """The files that make up a model: OpenVINO's has two, and a public detector three."""
    if is_public_detector(path):
        return detector_files(path)
    return [path, path.with_suffix(".bin")] if path.suffix.lower() == ".xml" else [path]


def runtime_for(suffix: str, wanted: str = "auto") -> str:
    """The name of the back end for an export: the wanted one, or the best that is installed."""
    able = [name for name, (_, suffixes) in RUNTIMES.items() if suffix.lower() in suffixes]
    if wanted not in ("auto", *able):
        raise InputError(f"A {suffix} file does not run on {wanted}, only on {' or '.join(able)}.")
    return next(filter(find_spec, able), able[0]) if wanted == "auto" else wanted


def start_runtime(
    name: str, graph: bytes, weights: bytes = b"", precision: str = "auto"
) -> "ExportBackend":
    """Load an exported graph in the back end of that name."""
    kind = getattr(import_module(f"{__name__}.{name}"), RUNTIMES[name][0])
    return kind(graph, weights, precision)
