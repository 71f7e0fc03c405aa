"""Settings for a process that is mmrtad's own. The Python functions never make them."""

import gc
import os
import sys
from functools import cache
from pathlib import Path

from mmrtad.compat.stack import load_stack, without_extras
from mmrtad.inference.backends import is_exported
from mmrtad.utils.memory import gc_paused, reuse_freed_memory
from mmrtad.utils.ranks import cores

# An idle OpenMP thread spins for milliseconds, on the core that the thread it waits for needs
# as soon as another program takes one. These are for GNU's runtime, and for Intel's and LLVM's.
# No spinning at all costs a tenth on a quiet machine (benchmarks/busy_neighbour.py).
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0"}


@cache
@gc_paused()
def prepare_for_torch() -> None:
    """Load the stack, and tune its threads, the garbage collector and the allocator for it."""
    # OpenMP reads these as it loads. A user's own settings win.
    if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _BRIEF_SPINNING.items():
            os.environ.setdefault(name, value)
    load_stack()
    import torch

    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > cores():
        torch.set_num_threads(cores())  # torch knows nothing of a CPU quota
    gc.freeze()  # its objects live to the end, and MMEngine's collections would walk them all
    reuse_freed_memory()


def prepare_for_model(model: Path) -> None:
    """Prepare for torch if this model needs it."""
    if model.is_file() and not is_exported(model):
        with without_extras():
            prepare_for_torch()
