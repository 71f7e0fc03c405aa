"""RTAD, a real-time animal detector, as an MMDetection plugin."""

from importlib import import_module
from typing import TYPE_CHECKING

from mmrtad import errors
from mmrtad.registration import register_with_mmdet

if TYPE_CHECKING:
    from mmrtad.commands.check import check
    from mmrtad.commands.detect import detect
    from mmrtad.commands.evaluate import evaluate
    from mmrtad.commands.export import export
    from mmrtad.commands.fit import fit
    from mmrtad.commands.records import records
    from mmrtad.commands.watch import watch
    from mmrtad.inference.detector import Detector

__all__ = ["Detector", "check", "detect", "errors", "evaluate", "export", "fit", "records", "watch"]
__version__ = "0.3.0"


def __getattr__(name: str) -> object:
    """Import a public name when it is first used, so that `import mmrtad` stays quick."""
    if name not in __all__:
        raise AttributeError(f"module 'mmrtad' has no attribute {name!r}")
    module = "inference.detector" if name == "Detector" else f"commands.{name}"
    return getattr(import_module(f"mmrtad.{module}"), name)


register_with_mmdet()
