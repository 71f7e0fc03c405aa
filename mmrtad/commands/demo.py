"""`mmrtad demo`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from mmrtad.commands.fit import print_result
from mmrtad.commands.process import prepare_for_torch
from mmrtad.inference.options import Device
from mmrtad.utils.options import PATH, Flag, Options


@dataclass(frozen=True, kw_only=True)
class _Flags(Options):
    out: Annotated[Path, Flag(PATH, "default: demo", "DIR")] = Path("demo")
    device: Device = "auto"


def main(flags: _Flags) -> None:
    """Run the whole recipe on generated pictures."""
    prepare_for_torch()
    from mmrtad.training.demo import demo

    print_result(demo(flags.out, flags.device))
