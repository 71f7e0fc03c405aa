"""`mmrtad check` and `mmrtad.check`."""

import json
from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from mmrtad.labels.options import Data, LabelOptions
from mmrtad.structures.sizes import DEFAULT_SIZE, SIZE
from mmrtad.utils.files import check_output, contains, write_atomically, write_image
from mmrtad.utils.options import PATH, SWITCH, AnyPath, Flag, takes

if TYPE_CHECKING:
    from mmrtad.labels.record import LabelSet
    from mmrtad.labels.summary import LabelSummary

_SHEET_MARK = "mmrtad check --sheet"


@dataclass(frozen=True)
class CheckOptions(LabelOptions):
    """The options of `check`."""

    data: Data
    _: KW_ONLY
    size: Annotated[
        int, Flag(SIZE, f"say if the animals are too small for it (default: {DEFAULT_SIZE})")
    ] = DEFAULT_SIZE
    sheet: Annotated[
        AnyPath | None, Flag(PATH, "draw pictures with their boxes in a .jpg or .png", "FILE")
    ] = None
    list: Annotated[
        AnyPath | None, Flag(PATH, "write each picture's split, station and burst", "FILE.csv")
    ] = None


@dataclass(frozen=True, kw_only=True)
class _Flags(CheckOptions):
    json: Annotated[bool, Flag(SWITCH, "print JSON")] = False


def _check(options: CheckOptions) -> "LabelSummary":
    """Read a labelled set, and return what it holds and what is wrong with it."""
    from mmrtad.labels.reading import read_labels
    from mmrtad.labels.summary import LIST_HEADER, image_list, summarise

    if options.sheet is not None:
        check_output(options.sheet, (".jpg", ".jpeg", ".png"), contains(_SHEET_MARK.encode()))
    if options.list is not None:
        check_output(options.list, (".csv",), contains(LIST_HEADER.encode()))
    labels = read_labels(options.data, options)
    if options.sheet is not None:
        _write_sheet(labels, options.sheet)
    if options.list is not None:
        options.list.parent.mkdir(parents=True, exist_ok=True)
        table = image_list(labels)
        encoding = "ascii" if table.isascii() else "utf-8-sig"  # Excel needs the mark for accents
        write_atomically(options.list, table.encode(encoding, "surrogateescape"))
    return summarise(labels, options.size)


def _write_sheet(labels: "LabelSet", path: Path) -> None:
    from PIL import ExifTags, Image

    from mmrtad.reports.contact_sheet import contact_sheet

    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SHEET_MARK
    kind = "PNG" if path.suffix.lower() == ".png" else "JPEG"
    write_image(path, contact_sheet(labels), kind, exif=exif)


check = takes(CheckOptions)(_check)


def main(flags: _Flags) -> None:
    """Say what a labelled set holds and what is wrong with it."""
    summary = _check(flags)
    print(json.dumps(asdict(summary), indent=2) if flags.json else summary)
