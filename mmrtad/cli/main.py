"""Runs a command, and turns the failures that users can mend into one sentence."""

import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from mmrtad.cli import commands
from mmrtad.cli.parser import build_parser
from mmrtad.errors import InputError, TrainingDivergedError

_STACK = ("torch", "torchvision", "mmengine", "mmcv", "mmdet", "cv2")
_INSTALLS = {
    **dict.fromkeys(_STACK, '".[full]" (in the mmrtad folder)'),
    **{name: name for name in ("av", "onnx", "onnxruntime", "openvino", "timm")},
}


def main(argv: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not exist in the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    try:
        getattr(commands, f"run_{args.command}")(args)
    except InputError as error:
        _stop(str(error))
    except TrainingDivergedError as error:
        _stop(str(error), status=1)
    except OSError as error:
        if error.filename is None:
            raise
        _stop(f"{error.filename}: {error.strerror}.")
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
