"""RTAD, a real-time animal detector, as an MMDetection plugin."""

from mmrtad.registration import register_with_mmdet

__version__ = "0.1.0"

register_with_mmdet()
