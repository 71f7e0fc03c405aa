"""`mmrtad train`, which `mim train mmrtad` runs."""

from mmrtad.commands.process import prepare_for_torch
from mmrtad.training.tool_options import TrainOptions


def main(flags: TrainOptions) -> None:
    """Train from a config, with mmdet's flags."""
    prepare_for_torch()
    from mmrtad.training.tools import train

    train(flags)
