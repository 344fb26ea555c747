"""Python's objects as states."""

import dataclasses
import datetime
import decimal
import enum
import uuid

import attrs
import numpy as np
import pandas as pd
import pydantic
import pytest

from jevstyle import InputBudgetError, InputError
from jevstyle._pure.budget import state_text

Plan = enum.Enum("Plan", {"PRO": "pro"})
WHEN, ID = datetime.datetime(2026, 1, 2, 3, 4), uuid.UUID(int=1)
FIELDS = {"id": ID, "when": WHEN, "plan": Plan.PRO, "sum": decimal.Decimal("1.50"), "n": [1]}
WRITTEN = f'{{"id": "{ID}", "when": "2026-01-02T03:04:00", "plan": "pro", "sum": "1.50", "n": [1]}}'
TYPES = {name: type(value) for name, value in FIELDS.items()}


@pytest.mark.parametrize(
    "kind",
    [
        dict,
        dataclasses.make_dataclass("Order", FIELDS),
        attrs.make_class("Order", list(FIELDS)),
        pydantic.create_model("Order", **TYPES),
        lambda **fields: pd.Series(fields),
    ],
)
def test_a_record_reads_the_same_whatever_holds_it(kind):
    assert state_text(kind(**FIELDS)) == WRITTEN
    assert state_text([kind(**FIELDS)]) == f"[{WRITTEN}]"


@pytest.mark.parametrize(
    ("state", "text"),
    [
        ([np.int64(1), np.float32(0.1), np.True_, np.eye(1)], "[1, 0.1, true, [[1.0]]]"),
        ({Plan.PRO: {"b", "c", "a"}}, '{"pro": ["a", "b", "c"]}'),
        (
            [pd.Timestamp(WHEN), np.datetime64(WHEN, "ns")],
            f'["{WHEN.isoformat()}", "{WHEN.isoformat()}"]',
        ),
        (np.str_("late"), "late"),
        (enum.Enum("Note", {"LATE": "late"}, type=str).LATE, "late"),
    ],
)
def test_other_values(state, text):
    assert f"{state_text(state)}" == text


def test_pydantic_keeps_its_secrets_and_may_hold_arrays():
    class User(pydantic.BaseModel, arbitrary_types_allowed=True):
        key: pydantic.SecretStr
        note: str = pydantic.Field("private", exclude=True)
        seen: np.ndarray

    assert state_text(User(key="k", seen=np.arange(2))) == '{"key": "**********", "seen": [0, 1]}'


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (pd.NA, "the state is missing"),
        ({"paid": pd.NaT}, "the state.paid is missing"),
        ({"sum": np.float32("nan")}, "the state.sum is missing"),
        (pd.DataFrame({"a": [1]}), "type DataFrame"),
        (dataclasses.make_dataclass("Order", ["id"]), "type type"),
        ({"pro": 1, Plan.PRO: 2}, "'pro' appears twice"),
        (pd.Series(["a", "b"], index=["x", "x"]), "type Series"),
    ],
)
def test_what_has_no_faithful_form_is_refused(state, message):
    with pytest.raises(InputError, match=message):
        state_text(state)


@pytest.mark.slow
def test_an_object_that_holds_itself_or_too_much_is_refused_unread():
    node = dataclasses.make_dataclass("Node", ["next"])
    loop = node(None)
    loop.next = ["x" * 1000, loop]
    for state in (loop, node("x" * 5_000_000), np.broadcast_to(0, 10**10)):
        with pytest.raises(InputBudgetError, match="far larger"):
            state_text(state)
