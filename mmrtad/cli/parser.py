"""The command line's grammar."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from mmrtad import __version__
from mmrtad.geometry.sizes import SIZES, is_size
from mmrtad.workflows.catalogue import DEFAULT_MODEL, MODELS
from mmrtad.workflows.options import BACKENDS, PRECISIONS


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help).\n")


def _number(kind: type, is_valid: Callable[[float], bool], expected: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if is_valid(value := kind(text)):
                return value
        except ValueError:
            pass
        raise ArgumentTypeError(f"{text!r} is not {expected}")

    return parse


_COUNT = _number(int, lambda n: n > 0, "a whole number above 0")
_COUNT_OR_ZERO = _number(int, lambda n: n >= 0, "a whole number")
_SEED = _number(int, lambda n: 0 <= n < 2**31, "a whole number from 0 to 2147483647")
_SHARE = _number(float, lambda x: 0 < x <= 1, "a share above 0 and up to 1, such as 0.9")
_FACTOR = _number(float, lambda x: 1 < x <= 100, "a factor above 1, such as 1.5")
_SCORE = _number(float, lambda x: 0 <= x <= 1, "a score from 0 to 1, such as 0.3")
_SIZE = _number(int, is_size, SIZES)


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="mmrtad", description="Train small, fast animal detectors.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_arguments in (
        ("demo", "run the whole recipe on generated pictures", _demo),
        ("check", "say what a labelled set holds and what is wrong with it", _check),
        ("fit", "train, prune, fine-tune and evaluate; rerun to resume", _fit),
        ("eval", "score a model on labelled pictures", _eval),
        ("export", "write a model as ONNX or OpenVINO, to run without torch", _export),
        ("detect", "find animals in pictures and videos; rerun to resume", _detect),
        ("compare", "train several models alike, into one table and plot", _compare),
        ("levels", "remove the pyramid level that a model needs least", _levels),
        ("train", "train from a config, with mmdet's flags", _train),
        ("test", "score a checkpoint from a config, with mmdet's flags", _test),
        ("configs", "print where the shipped configs are, for use as _base_", _configs),
    ):
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def _add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda or cuda:N (default: a GPU if any)"
    )


def _add_species(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--species",
        type=Path,
        metavar="CSV",
        help="species tags for MegaDetector results (default: one beside them, else folder names)",
    )


def _add_data(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--data", type=Path, required=required, metavar="PATH", help="labelled pictures"
    )
    _add_species(parser)
    _add_device(parser)


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo"
    )
    _add_device(parser)


def _check(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="PATH", help="a folder, or a label file")
    _add_species(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--sheet",
        type=Path,
        metavar="FILE",
        help="draw pictures with their boxes in a .jpg or .png",
    )


def _add_schedule(parser: ArgumentParser, prunes: bool = True) -> None:
    _add_data(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="where the run is kept")
    add("--size", type=_SIZE, metavar="PX", help="default: 640, or a starting model's")
    add("--batch", type=_COUNT, metavar="N", help="for each device (default: what fits, up to 24)")
    add("--corrupt", type=_SHARE, metavar="SHARE", help="train with night, infrared, rain, blur")
    if prunes:
        add("--epochs", type=_COUNT, metavar="N", help="default: by the size of the set")
        add("--keep", type=_SHARE, metavar="RATIO", help="share of the MACs; 1 does not prune")
        add("--finetune-epochs", type=_COUNT, metavar="N", help="default: a third of --epochs")


def _compare(parser: ArgumentParser) -> None:
    _add_schedule(parser)
    add = parser.add_argument
    add(
        "--models",
        nargs="+",
        required=True,
        metavar="MODEL",
        help="names, configs or fit's folders",
    )
    add("--seeds", "--seed", type=_SEED, nargs="+", default=[0], metavar="N")
    add("--sweep", type=_SHARE, nargs="+", default=[], metavar="RATIO", help="for the first model")


def _levels(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="MODEL", help="a yolov3 or rtad model file")
    _add_schedule(parser, prunes=False)
    parser.add_argument(
        "--epochs",
        type=_COUNT_OR_ZERO,
        default=5,
        metavar="N",
        help="for each candidate (default: 5)",
    )
    parser.add_argument("--seed", type=_SEED, default=0, metavar="N")


def _fit(parser: ArgumentParser) -> None:
    _add_schedule(parser)
    add = parser.add_argument
    add(
        "--model",
        metavar="NAME_OR_CONFIG",
        help=f"{', '.join(MODELS)} or a file (default: {DEFAULT_MODEL})",
    )
    add("--speedup", type=_FACTOR, metavar="X", help="prune until X times as fast on this CPU")
    add("--init", type=Path, metavar="MODEL", help="start from this model file")
    add("--weights", metavar="SOURCE", help="the backbone's: a folder, a hub name, or none")
    add("--teacher", type=Path, metavar="MODEL", help="learn from this model file as well")
    add("--pretrain-epochs", type=_COUNT, metavar="N", help="first learn DINOv2's features")
    add("--unlabelled", type=Path, metavar="DIR", help="more pictures for that")
    add("--dino-weights", metavar="SOURCE", help="DINOv2's: a folder or a hub name")
    add("--seed", type=_SEED, default=0, metavar="N")


def _eval(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    _add_data(parser)
    _add_backend(parser)
    parser.add_argument("--split", choices=("train", "val", "test", "all"), help="default: val")
    parser.add_argument("--size", type=_SIZE, metavar="PX", help="default: the model's")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--corrupted", action="store_true", help="also under night, infrared, rain and blur"
    )
    parser.add_argument("--report", type=Path, metavar="FILE", help="write an .html report")


def _add_backend(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="auto",
        help="auto: bf16 in OpenVINO if the CPU has it; half: 16-bit on any device that has it",
    )


def _export(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL")
    add("--out", type=Path, required=True, metavar="FILE", help=".onnx, or .xml for OpenVINO")
    add("--size", type=_SIZE, metavar="PX", help="the size to record (default: the model's)")
    add("--int8", action="store_true", help="quantise, if that costs at most 1 AP on --data")
    add("--data", type=Path, metavar="PATH", help="labelled pictures, for --int8")
    _add_species(parser)


def _detect(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a .pth, .onnx or .xml file")
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="pictures, videos or folders")
    add("--out", type=Path, required=True, metavar="FILE", help=".json (MegaDetector's) or .csv")
    add("--threshold", type=_SCORE, metavar="T", help="default: the model's")
    add("--size", type=_SIZE, metavar="PX", help="default: the model's")
    add("--frame-step", type=_COUNT, metavar="N", help="default: a frame for each second")
    add("--csv", type=Path, metavar="FILE", help="write the table too")
    add("--coco", type=Path, metavar="FILE", help="write COCO results too")
    add("--coco-ids", type=Path, metavar="FILE", help="COCO labels whose ids those should use")
    add("--annotated", type=Path, metavar="DIR", help="copy files with animals, boxes drawn")
    add("--crops", type=Path, metavar="DIR", help="cut out each animal, by species")
    _add_device(parser)
    _add_backend(parser)


def _add_tool_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a file, or the name of a shipped one")
    add("--work-dir", metavar="DIR")
    add("--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    _add_data(parser, required=False)
    add("--launcher", choices=("none", "pytorch", "slurm", "mpi"), default="none")
    add("--local-rank", "--local_rank", type=int, default=0, help=SUPPRESS)
    # mim passes on its `--gpus 0`, as `--device cpu`, only if the help names this flag.
    add("--gpus", type=int, metavar="N", help="for mim; 0 selects the CPU")


def _train(parser: ArgumentParser) -> None:
    _add_tool_flags(parser)
    parser.add_argument("--resume", nargs="?", const="auto", metavar="CHECKPOINT")
    parser.add_argument("--amp", action="store_true", help="fp16 on a GPU, bf16 on a CPU")
    parser.add_argument("--auto-scale-lr", action="store_true", help="in proportion to the batch")


def _test(parser: ArgumentParser) -> None:
    _add_tool_flags(parser)
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT")
    add("--out", metavar="FILE", help="dump the predictions to a .pkl")
    add("--show", action="store_true")
    add("--show-dir", metavar="DIR")
    add("--wait-time", type=float, default=2, metavar="SECONDS")


def _configs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="a model name or a config's file name"
    )
