"""Running a model file's network in PyTorch, on any device."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from threading import Lock

import numpy as np
import torch
from mmdet.models import TOODHead
from torch import Tensor

from mmrtad.compat.devices import has_native_bf16, without_tf32
from mmrtad.deploy.network import PixelNetwork
from mmrtad.errors import InputError
from mmrtad.inference.backends.base import Backend

_GPU_BATCH_PIXELS = 32 * 640 * 640
_MAX_BATCH = 32
_MAX_GRAPHS = 16


@dataclass(eq=False)
class _Request:
    pixels: np.ndarray
    answer: tuple[np.ndarray, np.ndarray] | None = None


class TorchBackend(Backend):
    """Runs a network in PyTorch. Images that arrive while the device is busy share a batch.

    Args:
        half: fp16 and CUDA graphs on a GPU; bf16 on a CPU that has it.
    """

    name = "torch"

    def __init__(self, network: PixelNetwork, device: torch.device, half: bool = False) -> None:
        self.network, self.device = network.to(device), device
        is_fp16 = half and device.type == "cuda"
        # TOOD's head copies from the host, which a CUDA graph cannot capture.
        self.uses_graphs = is_fp16 and not isinstance(network.detector.bbox_head, TOODHead)
        self.streams = 1 if device.type == "cpu" else _MAX_BATCH
        if is_fp16:
            network.half()
        elif half and has_native_bf16(device):
            network.bfloat16()
        self._waiting: list[_Request] = []
        self._busy = Lock()
        self._max_batch = _MAX_BATCH
        self._thread = ThreadPoolExecutor(1)  # each thread would have cuDNN plan for itself
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, tuple]] = {}

    def __call__(self, pixels: np.ndarray, alone: bool) -> tuple[np.ndarray, np.ndarray]:
        self._waiting.append(own := _Request(pixels))
        with self._busy:
            if own.answer is None:
                room = min(self.streams, max(1, _GPU_BATCH_PIXELS // pixels[..., 0].size))
                alike = [
                    r for r in self._waiting if r is not own and r.pixels.shape == pixels.shape
                ]
                batch = [own, *alike[: room - 1]]
                answers = self._answer([request.pixels for request in batch])
                for request, answer in zip(batch, answers, strict=True):
                    request.answer = answer
                    self._waiting.remove(request)
        assert own.answer is not None
        return own.answer

    def together(self, images: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Run several images. On a CPU they are the batch, so rounding does not follow timing."""
        if self.streams > 1:
            return super().together(images)
        with self._busy:
            return [a for _, alike in groupby(images, np.shape) for a in self._answer([*alike])]

    def _answer(self, alike: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        if self.streams == 1:
            return self._run(alike)
        return self._thread.submit(self._run_within_memory, alike).result()

    def _run_within_memory(self, alike: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Run in powers of two, since cuDNN plans anew for each shape, and halve if need be."""
        answers: list[tuple[np.ndarray, np.ndarray]] = []
        while rest := alike[len(answers) :]:
            count = min(self._max_batch, len(rest))
            padding = [rest[0]] * ((1 << (count - 1).bit_length()) - count)
            try:
                answers += self._run(rest[:count] + padding)[:count]
            except torch.cuda.OutOfMemoryError as error:
                if count == 1:
                    raise InputError(
                        f"{self.device} has too little free memory for one picture;"
                        " use a smaller --size, or --device cpu."
                    ) from error
                self._max_batch = (count + len(padding)) // 2
                self.release()
        return answers

    def _run(self, alike: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        outputs = self.forward(torch.from_numpy(np.stack(alike)))
        boxes, scores = (output.cpu().numpy() for output in outputs)
        return list(zip(boxes, scores, strict=True))

    def release(self) -> None:
        """Free the CUDA graphs."""
        self._graphs.clear()

    @torch.inference_mode()
    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """A batch's boxes and scores, on the device, and valid until the next call."""
        if not self.uses_graphs:
            with without_tf32():
                return self.network(pixels.to(self.device))
        count = len(pixels)
        shape = torch.Size([1 << (count - 1).bit_length(), *pixels.shape[1:]])
        with torch.cuda.device(self.device):  # each thread has a current device of its own
            if shape not in self._graphs:
                if len(self._graphs) == _MAX_GRAPHS:
                    return self.network(pixels.to(self.device))
                self._capture(shape)
            graph, held, outputs = self._graphs[shape]
            held[:count].copy_(pixels)
            graph.replay()
        return tuple(output[:count] for output in outputs)

    def _capture(self, shape: torch.Size) -> None:
        held = torch.zeros(shape, dtype=torch.uint8, device=self.device)
        self.network(held)  # cuDNN chooses its kernels now, which it may not during a capture
        pool = next((graph.pool() for graph, _, _ in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool):
            outputs = self.network(held)
        self._graphs[shape] = graph, held, outputs
