import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from _pinrun.errors import InputError
from _pinrun.rows.cells import parse_cell

TEXT = st.text(st.sampled_from("a '\"\\\n,[]é🙂\x00"), max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=3))
def test_what_python_prints_is_read_back(value):
    assert parse_cell(repr(value), "the cell") == value


@pytest.mark.parametrize(
    "text",
    [
        str(np.array(["billing", "shipping"])),
        str(list(np.array(["billing", "shipping"]))),
        "['billing'\n 'shipping']",
        "('billing', 'shipping',)",
        'c("billing", "shipping")',
    ],
)
def test_lists_as_other_tools_print_them(text):
    assert parse_cell(text, "the cell") == ["billing", "shipping"]


@pytest.mark.parametrize(
    "text",
    [
        "a,b",
        "{'a', 'b'}",
        "['a' ... 'z']",
        "{'a': 1, 'a': 2}",
        "[len('a')]",
        "['\\d']",
        "['a'",
        "['\\x']",
    ],
)
def test_what_is_not_plainly_a_value_is_refused(text):
    with pytest.raises(InputError, match="the cell is not JSON"):
        parse_cell(text, "the cell")
