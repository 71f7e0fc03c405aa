"""Running an exported network in OpenVINO, on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from queue import LifoQueue
from threading import Lock
from typing import Any

import numpy as np

from mmrtad.compat.runtimes import openvino_core
from mmrtad.inference.backends.base import MAX_STREAMS, ExportBackend
from mmrtad.structures.letterbox import Letterbox
from mmrtad.structures.metadata import METADATA_KEY
from mmrtad.utils.ranks import cores

_PRECISION = "INFERENCE_PRECISION_HINT"
# bf16 cannot place a deformable conv's samples on a large map; int8 was checked beside fp32.
_NEED_FP32 = {"GridSample", "FakeQuantize"}
_CAMERA_FRAMES = ((4, 3), (3, 2), (16, 9), (1, 1))


class OpenVinoBackend(ExportBackend):
    """Runs an ONNX graph, or the two parts of OpenVINO's own format.

    A network compiled for one shape is up to a quarter faster, but takes time and memory.
    So the shapes that cameras give get one each, and all others share a flexible one.

    Args:
        precision: `auto` is bf16 where the processor has it. `half` also allows fp16.
    """

    name = "openvino"

    def __init__(self, graph: bytes, weights: bytes = b"", precision: str = "auto") -> None:
        self._core = openvino_core()
        self._model = self._core.read_model(graph, weights)
        self.streams = min(cores(), MAX_STREAMS)
        self.number_type = self._number_type(precision)
        self._settings = {"ENABLE_CPU_PINNING": False, _PRECISION: self.number_type}
        self._idle: dict[tuple, LifoQueue] = {}
        self._compiling = Lock()
        self._has_run = False

    def _number_type(self, precision: str) -> str:
        native = self._core.get_property("CPU", _PRECISION).get_type_name()
        if precision == "auto" and native == "bf16":
            kinds = {op.get_type_name() for op in self._model.get_ops()}
            return "f32" if kinds & _NEED_FP32 else native
        return native if precision == "half" else "f32"

    @property
    def metadata_text(self) -> str | None:
        """The JSON that `export` stored, if there is any."""
        key = ["framework", METADATA_KEY]
        return self._model.get_rt_info(key).astype(str) if self._model.has_rt_info(key) else None

    def _compile(self, shape: tuple[int, int] | None, alone: bool) -> LifoQueue:
        model, streams = self._model.clone(), 1 if alone else self.streams
        model.reshape([1, *(shape or (-1, -1)), model.input().partial_shape[3].get_length()])
        settings = self._settings | {"NUM_STREAMS": str(streams), "INFERENCE_NUM_THREADS": cores()}
        compiled = self._core.compile_model(model, "CPU", settings)
        requests: LifoQueue = LifoQueue()
        for _ in range(streams):
            requests.put(compiled.create_infer_request())
        return requests

    def release(self) -> None:
        """Free the compiled networks."""
        self._idle.clear()

    @contextmanager
    def _request(self, height: int, width: int, alone: bool) -> Iterator[Any]:
        is_usual = any(Letterbox(f, width).padded == (width, height) for f in _CAMERA_FRAMES)
        key = (height, width) if is_usual else None, alone
        with self._compiling:
            if key not in self._idle:
                self._idle[key] = self._compile(*key)
        request = self._idle[key].get()
        try:
            yield request
        finally:
            self._idle[key].put(request)

    def __call__(self, pixels: np.ndarray, alone: bool) -> tuple[np.ndarray, np.ndarray]:
        with self._request(pixels.shape[0], pixels.shape[1], alone) as request:
            # The bindings set themselves up in their first call, and deadlock if it is two.
            with nullcontext() if self._has_run else self._compiling:
                boxes, scores = request.infer(pixels[None], share_inputs=True).to_tuple()
            self._has_run = True
        return boxes[0], scores[0]
