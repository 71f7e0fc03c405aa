"""One reader for the tables that people save: delimited text, and Excel workbooks."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from mmrtad.errors import InputError, list_first
from mmrtad.utils.dates import parse_times
from mmrtad.utils.text import MAX_SET_BYTES, load_text

_WORKBOOKS = (".xlsx", ".xlsm")
_UNREAD_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *_WORKBOOKS, *_UNREAD_WORKBOOKS)
MAX_TITLE_ROWS = 50
MAX_COLUMNS = 1000
_MAX_SHEET_ROWS = 2**20  # Excel's own
_DELIMITERS = ",;\t|"
_PADDING = re.compile(r'" +(?=[,;\t|\r\n]|$)')  # after a closing quote
_THOUSANDS = re.compile(r"([1-9]\d{0,2}(?:[,.'\s](?!000$)\d{3}|[,'\s]000){1,2})(?:[.,]00?)?")
_DATE_AND_TIME = ("datetimeoriginal", "datetime|dateandtime", "timestamp", "(date)?captured")

_Rows = Iterator[tuple[int, list[str]]]  # each with its number in the file


class NoHeaderError(InputError):
    """A table lacks a column that is needed.

    Attributes:
        first_rows: The rows that were searched, so that a caller can tell what table it is.
    """

    def __init__(self, message: str, first_rows: Sequence[list[str]] = ()) -> None:
        super().__init__(message)
        self.first_rows = first_rows


def parse_count(cell: str) -> int | None:
    """A whole number as a spreadsheet may write it: `3`, `3.0`, `1,200` or `1.2E+03`."""
    grouped = _THOUSANDS.fullmatch(cell)
    with suppress(ValueError):
        number = float(re.sub(r"\D", "", grouped[1]) if grouped else cell.replace(",", "."))
        if number.is_integer() and 0 <= number < 1e9:
            return int(number)
    return None


def header_key(header: str) -> str:
    """A header in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", header.casefold())


@dataclass
class Table:
    """The rows below a header, as stripped text, each as long as the header.

    A column is asked for by its names, best first. Each is a regular expression for a
    `header_key`, so `filename` finds `File Name` and `FILE_NAME`.
    """

    path: Path
    headers: list[str]
    rows: list[list[str]] = field(default_factory=list)
    row_numbers: list[int] = field(default_factory=list)  # in the file, for messages

    def find(self, *names: str) -> list[int]:
        """The positions of the columns that have the first of these names that any has."""
        keys = [header_key(header) for header in self.headers]
        for name in names:
            if found := [i for i, key in enumerate(keys) if re.fullmatch(name, key)]:
                return found
        return []

    def column(self, *names: str) -> list[str]:
        """The cells of the first column with one of these names; all blank if there is none."""
        found = self.find(*names)
        return [row[found[0]] if found else "" for row in self.rows]

    def times(self) -> list[str | None]:
        """Each row's time, from one column or from a date and a time; see `parse_times`."""
        return parse_times(self.time_cells())

    def time_cells(self) -> list[str]:
        """Each row's time as it is written."""
        if self.find(*_DATE_AND_TIME):
            return self.column(*_DATE_AND_TIME)
        dates, clocks = self.column("(capture|photo)?date"), self.column("(capture|photo)?time")
        return [f"{d} {c}".strip() for d, c in zip(dates, clocks, strict=True)]


def read_table(path: Path, required: Mapping[str, Sequence[str]]) -> Table:
    """Read a table, below the first row that has all the required columns.

    Title rows, empty rows and repeats of the header are passed over. A workbook gives the rows
    of every visible sheet that has the header.

    Args:
        required: For each role, such as `file`, the names that its column may have.

    Raises:
        NoHeaderError: No row among the first `MAX_TITLE_ROWS` has them all.
    """
    if path.suffix.lower() in _UNREAD_WORKBOOKS:
        raise InputError(f"{path} is a kind of workbook that is not read; save it as .xlsx or CSV.")
    is_workbook = path.suffix.lower() in _WORKBOOKS
    table: Table | None = None
    searched: list[list[str]] = []
    for titles, rows in _sheets(path) if is_workbook else _with_each_delimiter(path):
        for _, cells in islice(titles, MAX_TITLE_ROWS):
            searched.append(cells)
            if all(Table(path, cells).find(*names) for names in required.values()):
                table = table or Table(path, cells)
                _add_rows(table, cells, rows, is_workbook)
                break
        if table and not is_workbook:
            break
    if table is None:
        # The header is likely to be the first row with the most cells.
        likely = max(([*filter(None, cells)] for cells in searched), key=len, default=[])
        seen = f"; its columns seem to be {list_first((c[:40] for c in likely), 12)}"
        wanted = " and ".join(f"a `{role}`" for role in required)
        raise NoHeaderError(
            f"{path} has no header row with {wanted} column{seen if likely else ''}.", searched
        )
    return table


def _add_rows(table: Table, headers: list[str], rows: _Rows, is_workbook: bool) -> None:
    if [*map(header_key, headers)] != [*map(header_key, table.headers)]:
        raise InputError(f"{table.path} has sheets with different columns; keep only one kind.")
    width = len(headers)
    if width > MAX_COLUMNS:
        raise InputError(f"{table.path} has more than the limit of {MAX_COLUMNS:,} columns.")
    for number, cells in rows:
        if len(cells) != width:
            # In text, a delimiter inside a cell has shifted the cells after it.
            if any(cells[width:]) and not is_workbook:
                raise InputError(
                    f"Row {number} of {table.path} has more cells than its header:"
                    f" {list_first(cells)}."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        if any(cells) and cells != headers:
            table.rows.append(cells)
            table.row_numbers.append(number)


def _with_each_delimiter(path: Path) -> Iterator[tuple[_Rows, _Rows]]:
    """The rows to search for a header, and the rows after the last one searched."""
    text = io.StringIO(load_text(path, MAX_SET_BYTES), newline="")
    for delimiter in _DELIMITERS:
        text.seek(0)
        titles = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        yield _title_rows(titles), _text_rows(path, text, titles)


def _title_rows(titles: Any) -> _Rows:
    with suppress(csv.Error):  # with the wrong delimiter, anything can happen
        for cells in filter(None, titles):
            yield titles.line_num, [cell.strip() for cell in cells]


def _text_rows(path: Path, lines: Iterable[str], titles: Any) -> _Rows:
    """Strictly, as a quote that is never closed would swallow the rows after it."""
    reader = csv.reader(map(_unpadded, lines), titles.dialect, strict=True)
    number = titles.line_num + 1
    try:
        for cells in reader:
            yield number, [cell.strip() for cell in cells]
            number = titles.line_num + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Row {number} of {path} is not valid CSV: {error}.") from error


def _unpadded(line: str) -> str:
    return _PADDING.sub('"', line) if '" ' in line else line


def _sheets(path: Path) -> Iterator[tuple[_Rows, _Rows]]:
    from openpyxl import load_workbook

    with _blaming(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_SET_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_SET_BYTES >> 20:,} MiB.")
    with _blaming(path):
        workbook = load_workbook(path, read_only=True, data_only=True, keep_links=False)
    with closing(workbook):
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                rows = _sheet_rows(path, sheet)
                yield rows, rows


def _sheet_rows(path: Path, sheet: Any) -> _Rows:
    sheet.reset_dimensions()  # programs state wrong ones
    with _blaming(path):
        for number, cells in enumerate(islice(sheet.iter_rows(), _MAX_SHEET_ROWS), 1):
            texts = [_cell_text(cell) for cell in cells[:MAX_COLUMNS]]
            while texts and not texts[-1]:
                texts.pop()
            if texts:
                yield number, texts


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format:
        value = value.date()
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Blame the workbook for whatever its parser raises, which is of many unrelated types."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable Excel workbook: {error}.") from error
