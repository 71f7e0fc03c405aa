"""`mmrtad levels`."""

from mmrtad.commands.process import prepare_for_torch
from mmrtad.training.options import LevelsOptions
from mmrtad.utils.formatting import text_table

_COLUMNS = {
    "network_ms": ("ms", ".1f"),
    "params": ("parameters", ","),
    "ap": ("AP", ".1f"),
    "delay_saved": ("delay saved", ".2f"),
    "params_saved": ("parameters saved", ".2f"),
    "ap_kept": ("AP kept", ".2f"),
    "sum": ("sum", ".2f"),
}


def main(flags: LevelsOptions) -> None:
    """Remove the pyramid level that a model needs least."""
    prepare_for_torch()
    from mmrtad.training.levels import choose_level

    if (candidates := choose_level(flags)) is None:
        return
    rows = [["without stride", *(heading for heading, _ in _COLUMNS.values())]]
    for row in candidates:
        name = f"{row['removed']} (chosen)" if "chosen" in row else row.get("removed", "none")
        cells = [
            format(row[key], spec) if key in row else "" for key, (_, spec) in _COLUMNS.items()
        ]
        rows.append([name, *cells])
    print(f"\n{text_table(rows)}\n\nModel: {flags.out / 'model.pth'}")
