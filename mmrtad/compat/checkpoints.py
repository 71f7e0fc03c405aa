"""Lets torch's weights-only loader, the default from 2.6 on, read MMEngine's checkpoints."""

from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer

_STATISTICS = ("min", "max", "mean", "current")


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
