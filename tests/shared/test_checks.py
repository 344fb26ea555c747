import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord

from _pinrun.checks import (
    is_missing,
    misspelling,
    plain,
    refuse_misspelt,
    require_bool,
    require_iterable,
    require_list,
)
from _pinrun.errors import InputError


class Ticket(pydantic.BaseModel):
    text: str = "late"


@pytest.mark.parametrize(
    "make",
    [
        *(tuple, np.array, pd.Series, pd.Index, pd.Categorical, pl.Series, pa.array),
        lambda items: pa.chunked_array([items]),
        lambda items: dict.fromkeys(items).keys(),
        lambda items: pd.Series(items).unique(),
        lambda items: (item for item in items),
    ],
)
@pytest.mark.parametrize("items", [["b", "a"], [2, 1], [True, False], [0.5, 0.1]])
def test_columns_become_lists_of_plain_values(make, items):
    found = require_list("it", make(items))
    assert (found, list(map(type, found))) == (items, list(map(type, items)))


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        *((each, "") for each in ["ab", b"ab", {"a": 1}, 5, None, np.array("ab"), Ticket()]),
        *((each, "") for each in [Seq("MKV"), SeqRecord(Seq("MKV"))]),
        ({"a", "b"}, "sort it"),
        *((table({"a": [1]}), "its columns") for table in [pd.DataFrame, pl.DataFrame, pa.table]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_iterate_as_something_else_is_refused_at_once(value, advice):
    with pytest.raises(TypeError, match=f"(?s)it must be a list.*{advice}"):
        require_iterable("it", value)


def test_a_generator_is_not_read_ahead():
    numbers = iter(range(3))
    assert next(require_iterable("it", numbers)) == 0
    assert list(numbers) == [1, 2]


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        (np.float32(0.1), 0.1),
        (np.array(3), 3),
        (np.str_("a"), "a"),
        (np.datetime64("2026-01-02"), datetime.date(2026, 1, 2)),
        (np.datetime64("2026-01-02T03:04", "ns"), datetime.datetime(2026, 1, 2, 3, 4)),
        (np.timedelta64(10**9, "ns"), datetime.timedelta(seconds=1)),
    ],
)
def test_numpy_scalars(value, wanted):
    assert (plain(value), type(plain(value))) == (wanted, type(wanted))


def test_marks_for_a_missing_value():
    marks = [np.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT"), decimal.Decimal("nan")]
    assert all(is_missing(mark) and is_missing(plain(mark)) for mark in [*marks, np.ma.masked])
    assert not any(map(is_missing, [None, "nan", 0, np.inf, [np.nan], np.array([np.nan])]))


def test_a_numpy_boolean_is_one():
    assert require_bool("it", np.True_) is True


def test_slips_are_told_from_other_words():
    known = ["id", "max_len", "options"]
    found = [misspelling(word, known) for word in ["Max Len", "optoins", "idx", "notes"]]
    assert found == ["max_len", "options", None, None]
    refuse_misspelt(["options", "option", 5], known)
    with pytest.raises(InputError, match="'option'; did you mean 'options'"):
        refuse_misspelt(["option"], known)
