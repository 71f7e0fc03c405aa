"""A comparison as Markdown, CSV and a plot."""

import csv
import re
from io import StringIO
from pathlib import Path

from mmrtad.reports.plots import accuracy_against_latency
from mmrtad.utils.files import write_atomically
from mmrtad.utils.formatting import as_text

# Key, heading and format. The figures are those of the RTAD paper's table 3.
_COLUMNS = (
    ("model", "Model", ""),
    ("start", "Start", ""),
    ("epochs", "Epochs", "d"),
    ("ap", "AP", ".1f"),
    ("ap_sd", "± SD", ".1f"),
    ("ap50", "AP50", ".1f"),
    ("ap75", "AP75", ".1f"),
    ("ap_m", "APM", ".1f"),
    ("ap_l", "APL", ".1f"),
    ("ar1", "AR1", ".1f"),
    ("ar10", "AR10", ".1f"),
    ("ar100", "AR100", ".1f"),
    ("gmacs", "GMACs", ".2f"),
    ("params", "Parameters", ",.0f"),
    ("network_ms", "Network, ms", ".1f"),
    ("end_to_end_ms", "End to end, ms", ".1f"),
)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", " ".join(text.split()))


def write_comparison(folder: Path, rows: list[dict], data_name: str, hardware: str) -> str:
    """Write comparison.md, .csv and .svg in `folder`, and return the Markdown."""
    columns = [c for c in _COLUMNS if c[0] != "ap_sd" or any(row["seeds"] > 1 for row in rows)]
    lines = [[heading for _, heading, _ in columns], ["---:" if c[2] else "---" for c in columns]]
    for row in rows:
        cells = (
            "-" if row.get(key) is None else format(row[key], spec) for key, _, spec in columns
        )
        lines.append([*map(_escaped, cells)])
    sizes = " and ".join(dict.fromkeys(str(row["size"]) for row in rows))
    usual = rows[0]["backend"]
    others = "".join(f"; {r['model']} in {r['backend']}" for r in rows if r["backend"] != usual)
    setting = f"{data_name} at {sizes} px; {usual} on {hardware}, batch 1{others}"
    markdown = "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{_escaped(setting)}.\n"

    table = StringIO()
    keys = [key for key, _, _ in _COLUMNS] + ["seeds", "size", "backend"]
    csv.writer(table).writerows([keys, *([as_text(row.get(key)) for key in keys] for row in rows)])
    write_atomically(folder / "comparison.md", markdown.encode(errors="replace"))
    write_atomically(folder / "comparison.csv", table.getvalue().encode("utf-8-sig", "replace"))
    write_atomically(folder / "comparison.svg", accuracy_against_latency(rows, setting))
    return markdown
