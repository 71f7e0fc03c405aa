"""Importing OpenVINO and ONNX Runtime with their telemetry off."""

import os
import sys
from functools import cache
from types import ModuleType
from typing import Any


@cache
def import_openvino() -> ModuleType:
    """Import OpenVINO. It reports to Intel unless its telemetry package seems to be absent."""
    if "openvino_telemetry" in sys.modules:
        return __import__("openvino")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return __import__("openvino")
    finally:
        del sys.modules["openvino_telemetry"]


@cache
def openvino_core() -> Any:
    """The process's one OpenVINO `Core`.

    Each Core swaps the signal stack, and two that are freed in turn leave a dangling one.
    """
    return import_openvino().Core()


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime, and turn its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime
