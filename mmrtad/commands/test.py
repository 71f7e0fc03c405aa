"""`mmrtad test`, which `mim test mmrtad` runs."""

from mmrtad.commands.process import prepare_for_torch
from mmrtad.training.tool_options import TestOptions


def main(flags: TestOptions) -> None:
    """Score a checkpoint from a config, with mmdet's flags."""
    prepare_for_torch()
    from mmrtad.training.tools import test

    test(flags)
