"""`mmrtad records` and `mmrtad.records`."""

from collections import Counter
from typing import TYPE_CHECKING

from mmrtad.reports.records.options import RecordsOptions
from mmrtad.utils.formatting import text_table
from mmrtad.utils.options import takes

if TYPE_CHECKING:
    from mmrtad.reports.records.run import RecordsResult


def _records(options: RecordsOptions) -> "RecordsResult":
    """Turn a detector's results into independent events, write them, and return them."""
    from mmrtad.reports.records.run import make_records

    return make_records(options)


records = takes(RecordsOptions)(_records)


def main(flags: RecordsOptions) -> None:
    """Turn detections into a table of independent events."""
    result = _records(flags)
    print(
        f"{len(result.events)} independent records in {result.files} files from"
        f" {len(result.stations)} stations, at a gap of {flags.gap:g} minutes"
    )
    if counts := Counter(event.species for event in result.events):
        print(text_table([("", "records"), *counts.most_common()]))
    if result.review:
        print("To review:", ", ".join(f"{n} {reason}" for reason, n in result.review.items()))
    print(*result.notes, *(f"Wrote {path}" for path in result.written), sep="\n")
