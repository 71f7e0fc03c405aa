"""Running an exported network in ONNX Runtime, on the CPU."""

from typing import Any

import numpy as np

from mmrtad.compat.runtimes import import_onnxruntime
from mmrtad.inference.backends.base import MAX_STREAMS, ExportBackend
from mmrtad.structures.metadata import INPUT, METADATA_KEY, OUTPUTS
from mmrtad.utils.ranks import cores


class OnnxRuntimeBackend(ExportBackend):
    """Runs an ONNX graph, always in fp32."""

    name = "onnxruntime"

    def __init__(self, graph: bytes, weights: bytes = b"", precision: str = "auto") -> None:
        self.streams = min(cores(), MAX_STREAMS)
        self._graph = graph
        self._sessions = {False: self._start(cores() // self.streams)}

    def _start(self, threads: int) -> Any:
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # decoders need cores
        return runtime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])

    @property
    def metadata_text(self) -> str | None:
        """The JSON that `export` stored, if there is any."""
        return self._sessions[False].get_modelmeta().custom_metadata_map.get(METADATA_KEY)

    def release(self) -> None:
        """Free the session for single images."""
        self._sessions.pop(True, None)

    def __call__(self, pixels: np.ndarray, alone: bool) -> tuple[np.ndarray, np.ndarray]:
        if alone not in self._sessions:
            self._sessions[alone] = self._start(cores())
        boxes, scores = self._sessions[alone].run(OUTPUTS, {INPUT: pixels[None]})
        return boxes[0], scores[0]
