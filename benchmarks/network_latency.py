"""Networks alone, timed in turn on square inputs.

On a CPU, .pth and .onnx files run in OpenVINO at batch 1; a peer's .onnx will do.
With --device cuda, each .pth is timed in fp16 at batches 1 and 32: as stock mmdet runs it
(eager fp32), as a plain CUDA graph, and as `--precision half` runs it.
A .torchscript file is a peer's.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from mmrtad.compat.runtimes import openvino_core
from mmrtad.compat.stack import load_stack

load_stack()

import torch  # noqa: E402

from mmrtad import export  # noqa: E402
from mmrtad.deploy.source import SourceModel  # noqa: E402
from mmrtad.inference.backends.pytorch import TorchBackend  # noqa: E402
from mmrtad.training.timing import time_in_turn  # noqa: E402


def cpu_calls(path: Path, size: int, number_type: str) -> dict:
    core = openvino_core()
    with tempfile.TemporaryDirectory() as folder:
        graph = path if path.suffix == ".onnx" else Path(folder, "model.onnx")
        if graph != path:
            export(path, out=graph, size=64)
        model = core.read_model(graph.read_bytes(), b"")
    pixels = np.random.randint(256, size=(1, size, size, 3), dtype=np.uint8)
    if model.input().any_name != "pixels":
        pixels = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) / np.float32(255))
    model.reshape(list(pixels.shape))
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": number_type})
    return {str(path): partial(compiled.create_infer_request().infer, pixels, share_inputs=True)}


def graphed(network, inputs):
    for _ in range(3):
        network(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        network(inputs)
    return lambda held=(network, inputs): graph.replay()


def gpu_calls(path: Path, size: int) -> dict:
    calls = {}
    for batch in (1, 32):
        inputs = torch.rand(batch, 3, size, size, device="cuda")
        if path.suffix == ".torchscript":
            own = {"plain graph": graphed(torch.jit.load(path).cuda().half(), inputs.half())}
        else:
            eager, plain = (SourceModel(path).trained.detector.cuda() for _ in range(2))
            ours = TorchBackend(SourceModel(path).folded(), torch.device("cuda"), half=True)
            own = {
                "eager": partial(eager, inputs),
                "plain graph": graphed(plain.half(), inputs.half()),
                "ours": partial(ours.forward, (255 * inputs).byte().permute(0, 2, 3, 1)),
            }
        for name, call in own.items():
            calls[f"{path} batch {batch} {name}"] = lambda c=call: (c(), torch.cuda.synchronize())
    return calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--sizes", type=int, nargs="+", default=[640, 448])
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--cpu-type", choices=("f32", "bf16"), default="f32")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    for size in args.sizes:
        calls = {}
        for path in args.models:
            on_cpu = partial(cpu_calls, number_type=args.cpu_type)
            calls |= (on_cpu if args.device == "cpu" else gpu_calls)(path, size)
        for name, seconds in zip(calls, time_in_turn([*calls.values()], args.rounds), strict=True):
            print(f"{size} px {1000 * seconds:8.2f} ms  {name}", flush=True)


if __name__ == "__main__":
    main()
