import pytest

from mmrtad.utils.formatting import as_text


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_a_formula_stays_text(name):
    assert as_text(name) == f"'{name}"


def test_other_cells_are_left_alone():
    assert [as_text(cell) for cell in ("a=b", -1, None)] == ["a=b", -1, None]
