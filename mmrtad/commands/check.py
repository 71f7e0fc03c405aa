"""`mmrtad check` and `mmrtad.check`."""

import json
from dataclasses import KW_ONLY, asdict, dataclass
from typing import TYPE_CHECKING, Annotated

from mmrtad.labels.options import Data, LabelOptions
from mmrtad.utils.files import check_output
from mmrtad.utils.options import PATH, SWITCH, AnyPath, Flag, takes

if TYPE_CHECKING:
    from mmrtad.labels.summary import LabelSummary


@dataclass(frozen=True)
class CheckOptions(LabelOptions):
    """The options of `check`."""

    data: Data
    _: KW_ONLY
    sheet: Annotated[
        AnyPath | None, Flag(PATH, "draw pictures with their boxes in a .jpg or .png", "FILE")
    ] = None


@dataclass(frozen=True, kw_only=True)
class _Flags(CheckOptions):
    json: Annotated[bool, Flag(SWITCH, "print JSON")] = False


def _check(options: CheckOptions) -> "LabelSummary":
    """Read a labelled set, and return what it holds and what is wrong with it."""
    from mmrtad.labels.reading import read_labels
    from mmrtad.labels.summary import summarise

    if options.sheet is not None:
        check_output(options.sheet, (".jpg", ".jpeg", ".png"))
    labels = read_labels(options.data, options)
    if options.sheet is not None:
        from mmrtad.reports.contact_sheet import contact_sheet

        options.sheet.parent.mkdir(parents=True, exist_ok=True)
        contact_sheet(labels).save(options.sheet)
    return summarise(labels)


check = takes(CheckOptions)(_check)


def main(flags: _Flags) -> None:
    """Say what a labelled set holds and what is wrong with it."""
    summary = _check(flags)
    print(json.dumps(asdict(summary), indent=2) if flags.json else summary)
