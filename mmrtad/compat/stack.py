"""Importing the OpenMMLab stack, and making it work with today's torch."""

import warnings

from mmrtad.utils.memory import gc_paused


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
