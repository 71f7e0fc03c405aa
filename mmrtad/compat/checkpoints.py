"""Reading MMEngine's checkpoints without running code from them."""

import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer

_STATISTICS = ("min", "max", "mean", "current")
_PLAIN_GLOBALS = {
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch._utils", "_rebuild_parameter"),
    ("_codecs", "encode"),  # bytes
}


def allow_mmengine_checkpoints() -> None:
    """Allow NumPy arrays and MMEngine's log buffers in a weights-only load."""
    if torch.__version__ < "2.6":
        return
    rebuild_array, rebuild_scalar = np.zeros(0).__reduce__()[0], np.float64().__reduce__()[0]
    allowed: list[Any] = [HistoryBuffer, np.ndarray, np.dtype]
    allowed += [type(np.dtype(code)) for code in "?bBhHiIlLqQefd"]
    # A file names the module as the NumPy that wrote it did.
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
        allowed += [(rebuild_array, f"{module}._reconstruct"), (rebuild_scalar, f"{module}.scalar")]
    allowed.append((_history_statistic, "builtins.getattr"))
    torch.serialization.add_safe_globals(allowed)


def _history_statistic(owner: object, name: str) -> object:
    """`getattr`, for the four methods that a pickled HistoryBuffer refers to and no others."""
    if owner is not HistoryBuffer or name not in _STATISTICS:
        raise RuntimeError(f"The checkpoint asks for the attribute {name!r}, which is not allowed.")
    return getattr(HistoryBuffer, name)


def load_plain(path: Path) -> Any:
    """A checkpoint's tensors and plain data."""
    if torch.__version__ >= "2.6":
        allow_mmengine_checkpoints()  # again: each load by OneDL's MMEngine withdraws them
        return torch.load(path, map_location="cpu", weights_only=True)
    return load_without_objects(path)


def load_without_objects(path: Path) -> Any:
    """Load with a blank for each object: older weights-only loaders refuse MMEngine's logs."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("TorchScript is code")
    module = SimpleNamespace(
        __name__=__name__,
        Unpickler=_PlainUnpickler,
        load=lambda file, **options: _PlainUnpickler(file, **options).load(),
    )
    return torch.load(path, map_location="cpu", pickle_module=module, weights_only=False)


class _Blank:
    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module, name) if (module, name) in _PLAIN_GLOBALS else _Blank
