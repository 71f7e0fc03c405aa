"""Running an exported network on the CPU."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from queue import LifoQueue
from threading import Lock
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from mmrtad.geometry.letterbox import Letterbox
from mmrtad.inference.card import CARD_KEY, INPUT, OUTPUTS

_MAX_STREAMS = 8  # each holds a set of activations
_PRECISION = "INFERENCE_PRECISION_HINT"
# bf16 cannot place a deformable conv's samples on a large map; int8 was checked beside fp32.
_NEED_FP32 = {"GridSample", "FakeQuantize"}
_CAMERA_FRAMES = ((4, 3), (3, 2), (16, 9), (1, 1))


class Backend(Protocol):
    name: str
    streams: int  # how many pictures it can usefully work on at once

    def __call__(self, pixels: np.ndarray, alone: bool) -> tuple[np.ndarray, np.ndarray]:
        """(H, W, 3) uint8 RGB to (P, 4) boxes and (P, C) scores. Threads may call at once.

        Args:
            alone: No other picture is coming, so this one should get the whole device.
        """

    def together(self, pictures: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For a back end that gains from it, pictures of one shape should be neighbours."""
        return [self(pixels, False) for pixels in pictures]

    def release(self) -> None:
        """Free what was prepared for the shapes seen so far."""


def cores() -> int:
    """Those that this process may use: ranks on one machine share its cores."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, (usable or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


@cache
def import_openvino() -> ModuleType:
    """A plain import reports itself to Intel, unless the telemetry package seems to be absent."""
    if "openvino_telemetry" in sys.modules:
        return __import__("openvino")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        return __import__("openvino")
    finally:
        del sys.modules["openvino_telemetry"]


@cache
def openvino_core() -> Any:
    """One for good. Each swaps the signal stack, and two freed in turn leave a dangling one."""
    return import_openvino().Core()


def import_onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


class OpenVinoBackend(Backend):
    """From an ONNX graph, or from the two parts of OpenVINO's own format.

    A network compiled for one shape is up to a quarter faster, but takes time and memory.
    So the shapes that cameras give get one each, and all others share a flexible one.

    Args:
        precision: `auto` is bf16 where the processor has it. `half` also allows fp16.
    """

    name = "openvino"

    def __init__(self, graph: bytes, weights: bytes = b"", precision: str = "auto") -> None:
        self._core = openvino_core()
        self._model = self._core.read_model(graph, weights)
        self.streams = min(cores(), _MAX_STREAMS)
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
    def card_text(self) -> str | None:
        key = ["framework", CARD_KEY]
        return self._model.get_rt_info(key).astype(str) if self._model.has_rt_info(key) else None

    def _compile(self, shape: tuple[int, int] | None, alone: bool) -> LifoQueue:
        model, streams = self._model.clone(), 1 if alone else self.streams
        model.reshape([1, *(shape or (-1, -1)), 3])
        settings = self._settings | {"NUM_STREAMS": str(streams), "INFERENCE_NUM_THREADS": cores()}
        compiled = self._core.compile_model(model, "CPU", settings)
        requests: LifoQueue = LifoQueue()
        for _ in range(streams):
            requests.put(compiled.create_infer_request())
        return requests

    def release(self) -> None:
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


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"

    def __init__(self, graph: bytes) -> None:
        self.streams = min(cores(), _MAX_STREAMS)
        self._graph = graph
        self._sessions = {False: self._start(cores() // self.streams)}

    def _start(self, threads: int) -> Any:
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # decoders need cores
        return runtime.InferenceSession(self._graph, options, ["CPUExecutionProvider"])

    @property
    def card_text(self) -> str | None:
        return self._sessions[False].get_modelmeta().custom_metadata_map.get(CARD_KEY)

    def release(self) -> None:
        self._sessions.pop(True, None)

    def __call__(self, pixels: np.ndarray, alone: bool) -> tuple[np.ndarray, np.ndarray]:
        if alone not in self._sessions:
            self._sessions[alone] = self._start(cores())
        boxes, scores = self._sessions[alone].run(OUTPUTS, {INPUT: pixels[None]})
        return boxes[0], scores[0]
