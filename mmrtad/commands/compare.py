"""`mmrtad compare`."""

from mmrtad.commands.process import prepare_for_torch
from mmrtad.training.options import CompareOptions


def main(flags: CompareOptions) -> None:
    """Train several models alike, into one table and plot."""
    prepare_for_torch()
    from mmrtad.training.compare import compare

    if (markdown := compare(flags)) is not None:
        print(f"\n{markdown}\nWrote comparison.md, .csv and .svg in {flags.out}")
