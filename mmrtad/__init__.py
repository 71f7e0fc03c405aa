"""RTAD, a real-time animal detector, as an MMDetection plugin."""

from typing import TYPE_CHECKING

from mmrtad.registration import register_with_mmdet

if TYPE_CHECKING:
    from mmrtad.workflows.detector import Detector

__all__ = ["Detector"]
__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    """`Detector` loads NumPy, which `mmrtad --help` should not wait for."""
    if name != "Detector":
        raise AttributeError(f"module 'mmrtad' has no attribute {name!r}")
    from mmrtad.workflows.detector import Detector

    return Detector


register_with_mmdet()
