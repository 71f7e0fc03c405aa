"""Settings for a process that is mmrtad's own. The Python functions never make them."""

import gc
from functools import cache
from pathlib import Path

from mmrtad.compat.stack import load_stack, without_extras
from mmrtad.inference.backends import is_exported
from mmrtad.utils.memory import gc_paused, reuse_freed_memory


@cache
@gc_paused()
def prepare_for_torch() -> None:
    """Load the stack, and tune the garbage collector and the allocator for it."""
    load_stack()
    gc.freeze()  # its objects live to the end, and MMEngine's collections would walk them all
    reuse_freed_memory()


def prepare_for_model(model: Path) -> None:
    """Prepare for torch if this model needs it."""
    if model.is_file() and not is_exported(model):
        with without_extras():
            prepare_for_torch()
