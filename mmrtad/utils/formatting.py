"""Tables as plain text, and cells that a spreadsheet leaves alone."""

from collections.abc import Sequence

_FORMULA_STARTS = ("=", "+", "-", "@")


def text_table(rows: Sequence[Sequence[object]]) -> str:
    """Align rows as plain text, with the first column on the left and the others on the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, values, others)]) for name, *values in cells
    )


def as_text(cell: object) -> object:
    """Quote a CSV cell that a spreadsheet would take for a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
