"""Importing the OpenMMLab stack, and making it work with today's torch."""

import warnings
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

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
    _skip_multimodal_models()


def _skip_multimodal_models() -> None:
    """Keep mmdet importable beside transformers 5, which mmpretrain's text models cannot import."""
    if find_spec("mmpretrain") and find_spec("transformers") and _major("transformers") >= 5:
        vars(import_module("mmpretrain.utils.dependency"))["WITH_MULTIMODAL"] = False


def _major(package: str) -> int:
    return int(version(package).partition(".")[0])
