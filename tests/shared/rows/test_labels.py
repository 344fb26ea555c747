import numpy as np
import pandas as pd
import pytest

from _pinrun.errors import InputError
from _pinrun.rows.labels import binary_label, check_coding, option_label


@pytest.mark.parametrize(
    ("labels", "meant"),
    [
        ([1, 1.0, "1", " 1.0", True, np.True_, np.float32(1), "TRUE", "Yes", "t"], 1),
        ([0, 0.0, "0.0", False, np.int8(0), "False", "no", "N"], 0),
        ([None, float("nan"), pd.NA, "", "NA", "None", -1, -1.0, "-1.0"], None),
    ],
)
def test_the_codings_of_two_labels(labels, meant):
    assert [binary_label(label) for label in labels] == [meant] * len(labels)


@pytest.mark.parametrize("label", [0.1, "0.9", 2, -2, "maybe", [1], float("inf")])
def test_a_label_that_would_be_a_guess_is_named(label):
    with pytest.raises(InputError, match="label must be 0 or 1"):
        binary_label(label)


def test_an_options_own_spelling_comes_first():
    positions = {"none": 0, "-1": 1, "Billing": 2, "2.0": 3, "2": 4, "7": 5}
    labels = ["none", -1, " billing", 2.0, 2, "7.0", "NA"]
    assert [option_label(label, positions) for label in labels] == [0, 1, 2, 3, 4, 5, None]
    with pytest.raises(InputError, match="unknown"):
        option_label("us", {"US": 0, "Us": 1})


@pytest.mark.parametrize(
    ("labels", "count", "message"),
    [([1, "-1.0"], 2, "1 and -1"), ([1, 2], 2, "count from 1"), ([1, 3, None], 3, "count from 1")],
)
def test_a_column_in_another_coding_is_refused_until_a_zero_settles_it(labels, count, message):
    with pytest.raises(InputError, match=message):
        check_coding("q", labels, count)
    for settled in (
        [*labels, 0],
        [*labels, False if count == 2 else "0.0"],
        labels[:1],
        labels[1:],
    ):
        check_coding("q", settled, count)
