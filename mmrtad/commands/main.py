"""The command line: runs a command, and turns the failures that users can mend into a sentence."""

import io
import logging
import sys
import warnings
from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import MISSING
from importlib import import_module
from typing import Any, NoReturn

from mmrtad import __version__
from mmrtad.errors import InputError, TrainingDivergedError, UnreadFilesError, as_input_errors
from mmrtad.utils.options import PATH, SWITCH, Options, flag_name, flags_of
from mmrtad.utils.ranks import current_rank
from mmrtad.utils.urls import hide_camera_url

# Each command's module has `main(flags)`. The annotation of `flags` gives its options, and the
# first line of its docstring the summary.
_MODULES = {
    "demo": "demo",
    "check": "check",
    "fit": "fit",
    "eval": "evaluate",
    "export": "export",
    "detect": "detect",
    "watch": "watch",
    "records": "records",
    "compare": "compare",
    "levels": "levels",
    "train": "train",
    "test": "test",
    "configs": "configs",
}
_STACK = ("torch", "torchvision", "mmengine", "mmcv", "mmdet", "cv2")
_PHOTO = ("transformers", "huggingface_hub", "safetensors")
_INSTALLS = {
    **dict.fromkeys(_STACK, '".[full]" (in the mmrtad folder)'),
    **dict.fromkeys(_PHOTO, '".[full,photo]" (in the mmrtad folder)'),
    **{name: name for name in ("av", "onnx", "onnxruntime", "openvino", "timm")},
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {hide_camera_url(message)} (see --help).\n")


class _StoreOnce(Action):
    """A second file would take the first one's place without a word."""

    def __call__(
        self, parser: ArgumentParser, parsed: Namespace, value: Any, flag: str | None = None
    ) -> None:
        if getattr(parsed, self.dest, value) != value:
            parser.error(f"{flag} takes one path, but was given twice")
        setattr(parsed, self.dest, value)


def _add_flags(parser: ArgumentParser, options: type[Options]) -> None:
    # Required ones first.
    for field, flag in sorted(flags_of(options), key=lambda pair: pair[0].default is not MISSING):
        spec: dict[str, Any] = {"help": flag.help, "default": SUPPRESS}
        if flag.kind is SWITCH:
            spec["action"] = "store_true"
        else:
            spec["metavar"] = flag.metavar or flag.kind.metavar
            if flag.many:
                spec |= {"nargs": "+", "action": "extend"}
            elif flag.alone is not None:
                spec |= {"nargs": "?", "const": flag.alone}
            elif not field.kw_only and field.default is not MISSING:
                spec |= {"nargs": "?", "default": field.default}
            elif flag.kind is PATH:
                spec["action"] = _StoreOnce
        if field.kw_only:
            spec["required"] = field.default is MISSING
        parser.add_argument(*filter(None, (flag_name(field), flag.alias)), **spec)


def _build_parser() -> ArgumentParser:
    parser = _Parser(prog="mmrtad", description="Train small, fast animal detectors.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _MODULES.items():
        command = import_module(f"mmrtad.commands.{module}").main
        summary = (command.__doc__ or "").partition("\n")[0]
        own = commands.add_parser(name, help=summary, description=summary)
        own.set_defaults(command=command)
        _add_flags(own, command.__annotations__["flags"])
    return parser


@contextmanager
def _showing_messages(stream: Any) -> Iterator[None]:
    """Print the package's log messages; of several ranks, only the first one's notes."""
    logger, handler = logging.getLogger("mmrtad"), logging.StreamHandler(stream)
    logger.setLevel(logging.WARNING if current_rank().number else logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def main(argv: Sequence[str] | None = None) -> None:
    """Run `mmrtad` with these arguments, and exit with a status above 0 if it fails."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not exist in the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    # These come from the stack's layers, and a user can do nothing about them.
    warnings.filterwarnings("ignore", r".*(torch\.cuda\.amp|MMCV v1)", module=r"mm(cv|det)\b")
    arguments = vars(_build_parser().parse_args(argv))
    command = arguments.pop("command")
    import_module("mmrtad.utils.images").silence_pillow()  # not before --help, as it loads NumPy
    try:
        with (
            as_input_errors(),
            _showing_messages(sys.stderr if "json" in arguments else sys.stdout),
        ):
            command(command.__annotations__["flags"](**arguments))
    except TrainingDivergedError as error:
        _stop(str(error), status=1)
    except UnreadFilesError as error:
        _stop(str(error), status=3)
    except InputError as error:
        _stop(str(error))
    except ImportError as error:
        if "libGL" in str(error) or "libgthread" in str(error) or "libglib" in str(error):
            _stop("OpenCV lacks a system library; run: apt install libgl1 libglib2.0-0")
        if error.name not in _INSTALLS:
            raise
        _stop(f"This command needs {error.name}; run: pip install {_INSTALLS[error.name]}")
    except KeyboardInterrupt:
        _stop("Interrupted.", status=130)


def _stop(message: str, status: int = 2) -> NoReturn:
    print(f"mmrtad: {message}", file=sys.stderr)
    sys.exit(status)
