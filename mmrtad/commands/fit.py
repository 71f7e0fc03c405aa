"""`mmrtad fit` and `mmrtad.fit`."""

from typing import TYPE_CHECKING

from mmrtad.commands.process import prepare_for_torch
from mmrtad.compat.stack import load_stack
from mmrtad.training.options import FitOptions
from mmrtad.utils.formatting import text_table
from mmrtad.utils.options import takes
from mmrtad.utils.ranks import current_rank

if TYPE_CHECKING:
    from mmrtad.training.summary import FitResult

_COLUMNS = {
    "name": ("phase", ""),
    "ap": ("AP", ".1f"),
    "ap50": ("AP50", ".1f"),
    "params": ("parameters", ","),
    "gmacs": ("GMACs", ".3f"),
    "images_per_second": ("pictures/s", ".1f"),
}


def _fit(options: FitOptions) -> "FitResult":
    """Train, prune, fine-tune and evaluate a detector, resuming whatever is unfinished."""
    load_stack()
    from mmrtad.training.fit import fit

    return fit(options)


fit = takes(FitOptions)(_fit)


def print_result(result: "FitResult") -> None:
    """Print a run's figures and files, on the first rank."""
    if current_rank().number:
        return
    rows = [[heading for heading, _ in _COLUMNS.values()]]
    for phase in result.metrics["phases"]:
        rows.append([format(phase[key], spec) for key, (_, spec) in _COLUMNS.items()])
    print(f"\n{text_table(rows)}\n")
    if result.outcomes is not None:
        from mmrtad.evaluation.outcomes import describe

        print(describe(result.outcomes), "", *result.caveats, "", sep="\n")
    if speedup := result.metrics.get("speedup"):
        print(f"Exported, the pruned model is {speedup:.2f} times as fast on this CPU.")
    print(f"Model:  {result.model}\nReport: {result.report}")


def main(flags: FitOptions) -> None:
    """Train, prune, fine-tune and evaluate; rerun to resume."""
    prepare_for_torch()
    print_result(_fit(flags))
