import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from _pinrun.checks import require_float, require_int, require_path
from _pinrun.errors import FormatError, InputError
from _pinrun.strict_json import Fields, dump_json, parse_json, require_json

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e308, 1e308) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(VALUES)
def test_agrees_with_the_standard_library_on_valid_json(value):
    assert parse_json(json.dumps(value)) == json.loads(dump_json(value)) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1, "b": {"c": 1, "c": 2}}', "'c' appears twice"),
        ('{"a": NaN}', "row.a is nan, not a finite"),
        ("[-Infinity]", "not a finite"),
        ("1e999", "not a finite"),
        ("9" * 401, "not a finite"),
        ("9" * 5000, "not a finite"),
        ('{"a": ["\\ud800"]}', r"row.a\[0\] has a lone surrogate"),
        ('{"\\ud800": 1}', "a key of row has a lone surrogate"),
        ("[" * 129 + "]" * 129, "more than 128 levels"),
        ("[" * 100_000, "more than 128 levels"),
        ('{\n"a": }', "line 2, column 6"),
    ],
    ids=lambda value: value[:20],
)
def test_names_what_the_standard_library_lets_through(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_json(text, "row")


@pytest.mark.parametrize("value", [b"x", {1: "x"}, {"a": object()}, 1j])
def test_values_that_json_cannot_hold_are_type_errors(value):
    with pytest.raises(TypeError) as caught:
        require_json("state", value)
    assert isinstance(caught.value, InputError)


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(InputError, match="nested"):
        require_json("state", loop)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda f: f.integer("on"), "on must be an integer of at least 0, not True"),
        (lambda f: f.choice("on", 1), "on must be 1, not True"),
        (lambda f: f.number("zero", above=0), "zero must be a number above 0, not 0"),
        (lambda f: f.children("rows")[0].text("id"), r"rows\[0\].id must be a string, but is miss"),
        (lambda f: f.children("rows")[0].only(["name"]), r"rows\[0\].nane; did you mean 'name'"),
    ],
)
def test_a_wrong_field_is_named_with_its_file(read, message):
    fields = Fields.parse(b'\xef\xbb\xbf{"on": true, "zero": 0, "rows": [{"nane": 1}]}', "c.json")
    with pytest.raises(FormatError, match=f"c.json: .*{message}"):
        read(fields)


def test_numpy_numbers_are_numbers():
    assert (require_int("n", np.int32(3)), require_float("t", np.float32(0.5))) == (3, 0.5)


@pytest.mark.parametrize(
    "value", [True, "1", None, float("nan"), 10**400, -(10**5000), -1], ids=type
)
def test_nothing_is_coerced_to_a_number(value):
    with pytest.raises(InputError, match="t must be"):
        require_float("t", value, above=0)
    with pytest.raises(InputError, match="n must be"):
        require_int("n", value, maximum=10)


@pytest.mark.parametrize("value", ["", b"a", None, "a\0"])
def test_unusable_paths_are_refused(value):
    with pytest.raises(InputError, match="out"):
        require_path("out", value)
