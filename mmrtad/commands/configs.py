"""`mmrtad configs`."""

from dataclasses import dataclass
from typing import Annotated

from mmrtad.training.model_zoo import find_config, shipped_configs
from mmrtad.utils.options import TEXT, Flag, Options


@dataclass(frozen=True)
class _Flags(Options):
    name: Annotated[str | None, Flag(TEXT, "a model name or a config's file name")] = None


def main(flags: _Flags) -> None:
    """Print where the shipped configs are, for use as _base_."""
    for path in [find_config(flags.name)] if flags.name else shipped_configs():
        print(path)
