"""Importing the OpenMMLab stack, and making it work with today's torch."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from mmrtad.utils.memory import gc_paused

# The stack imports these if it can, for re-identification, text models and tracking.
_EXTRAS = ("mmpretrain", "sklearn", "transformers")


@contextmanager
def without_extras() -> Iterator[None]:
    """Hide the stack's optional libraries, which take a third of its time to load.

    No model file may name a component that needs them. A config may.
    """
    hidden = [name for name in _EXTRAS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@gc_paused()
def load_stack() -> None:
    """Import mmdet, and so the plugin, without the deprecation notices of their libraries."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import mmdet  # noqa: F401


def patch_stack() -> None:
    """Supply the compiled ops that are missing, and let torch read MMEngine's checkpoints."""
    from mmrtad.compat.checkpoints import allow_mmengine_checkpoints
    from mmrtad.compat.ops import supply_missing_ops

    supply_missing_ops()
    allow_mmengine_checkpoints()
