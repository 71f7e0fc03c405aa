"""Trains the ready-made model `trap`, and writes its two files into the package.

    python tools/build_trap.py MISSOURI runs/trap

MISSOURI is the set that docs/trap.md describes. Run it again to resume.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import mmrtad


def store_in_half(source: Path, target: Path) -> None:
    """Write a model file with its convs in fp16. Loading turns them back into fp32."""
    from mmrtad.models.model_file import read_model_file, save_tensors

    content = read_model_file(source)
    state = content["state_dict"]
    state.update({key: tensor.half() for key, tensor in state.items() if tensor.ndim == 4})
    save_tensors(target, content)


def export_in_half(model: Path, target: Path) -> None:
    """Export with the convs' weights in fp16, and casts that a runtime does once, on loading."""
    graph = onnx.load(mmrtad.export(model, out=target).model)
    for weight in graph.graph.initializer:
        if len(weight.dims) == 4 and weight.data_type == onnx.TensorProto.FLOAT:
            name, values = weight.name, numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(numpy_helper.from_array(values, f"{name}.half"))
            cast = helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT)
            graph.graph.node.insert(0, cast)
    onnx.save(graph, target)


def main() -> None:
    """Train, then write `trap.pth` and `trap.onnx`, which together stay under 6 MB."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "mmrtad/weights")
    args = parser.parse_args()
    trained = mmrtad.fit(data=args.data, out=args.run, model="rtad_fast_trap.py")
    args.out.mkdir(exist_ok=True)
    store_in_half(trained.model, args.out / "trap.pth")
    export_in_half(args.out / "trap.pth", args.out / "trap.onnx")
    print(f"AP {mmrtad.evaluate(args.out / 'trap.onnx', data=args.data).ap:.1f}")


if __name__ == "__main__":
    main()
