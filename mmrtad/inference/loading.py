"""Loading any model file on the fastest back end that is installed."""

import logging
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from mmrtad.compat.stack import load_stack
from mmrtad.errors import InputError
from mmrtad.inference.backends import is_exported, model_parts, runtime_for, start_runtime
from mmrtad.inference.backends.base import Backend
from mmrtad.inference.options import RuntimeOptions
from mmrtad.inference.photo.metadata import SUMMED_THRESHOLD, PhotoMetadata
from mmrtad.inference.photo.unpadded import UnpaddedBackend
from mmrtad.structures import ready_models
from mmrtad.structures.metadata import ModelMetadata
from mmrtad.utils.ranks import current_rank

if TYPE_CHECKING:
    import torch

_MAX_EXPORT_BYTES = 2**31

logger = logging.getLogger(__name__)


def load_model(path: Path, runtime: RuntimeOptions) -> tuple[Backend, ModelMetadata]:
    """A model's back end and its metadata, in which the options' size and threshold stand."""
    needs_torch = runtime.backend == "torch" or runtime.device not in ("auto", "cpu")
    if path.parent == ready_models.FOLDER and needs_torch:
        path = path.with_suffix(".pth")
    if ready_models.is_public_detector(path):
        backend, metadata = _load_public_detector(path, runtime)
    elif is_exported(path):
        backend, metadata = _load_exported(path, runtime)
    else:
        backend, metadata = _load_model_file(path, runtime)
    threshold = metadata.threshold if runtime.threshold is None else runtime.threshold
    return backend, replace(metadata, size=runtime.size or metadata.size, threshold=threshold)


def _refuse_unused_precision(backend: str, runtime: RuntimeOptions) -> None:
    if backend == "onnxruntime" and runtime.precision == "half":
        raise InputError("ONNX Runtime runs only in fp32 here; for half, use another --backend.")


def _load_exported(path: Path, runtime: RuntimeOptions) -> tuple[Backend, ModelMetadata]:
    if runtime.device not in ("auto", "cpu"):
        raise InputError(f"{path} runs on the CPU; for {runtime.device}, give the .pth model file.")
    name = runtime_for(path.suffix, runtime.backend)
    _refuse_unused_precision(name, runtime)
    if any(part.stat().st_size > _MAX_EXPORT_BYTES for part in model_parts(path)):
        raise InputError(f"{path} is larger than the limit of {_MAX_EXPORT_BYTES >> 30} GiB.")
    graph, *weights = (part.read_bytes() for part in model_parts(path))
    try:
        backend = start_runtime(name, graph, b"".join(weights), runtime.precision)
    except ImportError:
        raise
    except Exception as error:  # each runtime has error classes of its own
        raise InputError(f"{path} is damaged, or is not a model that {name} can run.") from error
    return backend, ModelMetadata.from_json(backend.metadata_text, path)


def _load_model_file(path: Path, runtime: RuntimeOptions) -> tuple[Backend, ModelMetadata]:
    path.stat()  # a slip in the name should not cost the seconds that torch takes to load
    load_stack()
    from mmrtad.deploy.source import SourceModel
    from mmrtad.inference.backends.pytorch import TorchBackend

    source = SourceModel(path)
    name, device = _choose_backend(runtime)
    if name != "torch":
        from mmrtad.deploy.onnx_graph import to_onnx
        from mmrtad.deploy.parity import check_parity

        graph = to_onnx(source.folded(), source.metadata)
        try:
            check_parity(source.trained, start_runtime(name, graph, precision="fp32"))
            return start_runtime(name, graph, precision=runtime.precision), source.metadata
        except InputError:
            if runtime.backend != "auto":  # else the choice was ours, and PyTorch is right
                raise
            logger.warning(f"The export of {path} differs from PyTorch, so it runs in PyTorch.")
    return TorchBackend(source.folded(), device, runtime.precision == "half"), source.metadata


def _load_public_detector(path: Path, runtime: RuntimeOptions) -> tuple[Backend, ModelMetadata]:
    if runtime.precision == "half":
        raise InputError(f"{path} runs only in fp32; leave out --precision half.")
    from mmrtad.inference.photo.network import load_network

    name, device = _choose_backend(runtime)
    network = load_network(path)
    is_square = network.square_side is not None
    metadata = PhotoMetadata(size=network.square_side or PhotoMetadata.size)
    if network.has_softmax:
        metadata = replace(metadata, threshold=SUMMED_THRESHOLD)
    if name != "torch":
        from mmrtad.deploy.onnx_graph import to_onnx
        from mmrtad.deploy.parity import check_parity

        try:
            backend = start_runtime(name, to_onnx(network, metadata), precision="fp32")
            check_parity(network, backend)
            backend.release()
            return UnpaddedBackend(backend, is_square), metadata
        except ImportError:
            raise
        except Exception as error:  # the exporter and the runtimes have error classes of their own
            if runtime.backend != "auto":
                raise InputError(f"{path} does not run on {name}; use --backend torch.") from error
            logger.warning(f"{path} does not run on {name}, so it runs in PyTorch.")
    load_stack()
    from mmrtad.inference.backends.pytorch import TorchBackend

    return UnpaddedBackend(TorchBackend(network, device), is_square), metadata  # type: ignore[arg-type]


def _choose_backend(runtime: RuntimeOptions) -> tuple[str, "torch.device"]:
    """The name of the back end for a PyTorch network, and the device if that is `torch`."""
    from mmrtad.compat.devices import find_device

    name = runtime.backend
    wants_cpu = name not in ("auto", "torch")
    if wants_cpu and runtime.device not in ("auto", "cpu"):
        raise InputError(f"{name} runs on the CPU here, not on {runtime.device}.")
    device = find_device("cpu" if wants_cpu else runtime.device, current_rank().local_number)
    if name == "auto":
        name = runtime_for(".onnx")
        if device.type != "cpu" or not (find_spec(name) and find_spec("onnx")):
            name = "torch"
    _refuse_unused_precision(name, runtime)
    return name, device
