import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from _pinrun.errors import InputError
from _pinrun.rows.json_rows import line_record
from _pinrun.rows.records import read_table
from _pinrun.rows.schema import Schema
from _pinrun.rows.text_files import Line

NULLS = [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "s")]
MARKS = ["NA", "N/A", "#N/A", "NaN", "nan", "<NA>", "None", "NULL", "null", "\\N", "."]


def record(row, **options):
    schema = Schema(["state"], ["id", "size", "label"], text=["state"], exact=["id"], **options)
    return schema.record(row, 0, "here")


@pytest.mark.parametrize("mark", [*NULLS, *MARKS, ""], ids=repr)
def test_outside_free_text_a_mark_is_an_absent_field(mark):
    assert record({"state": "s", "size": mark}).fields == {"state": "s"}


@pytest.mark.parametrize("null", NULLS, ids=repr)
def test_a_null_is_never_text(null):
    assert "no 'state'" in str(record({"state": null}).error)


def test_text_and_ids_keep_a_mark_and_only_text_is_warned_of():
    schema = Schema(["state"], ["id"], text=["state"], exact=["id"])
    with pytest.warns(UserWarning, match="row 0: 'state' is 'NA'") as caught:
        records = list(read_table([{"state": "NA", "id": "NA"}] * 2, schema))
    assert (records[1].fields, len(caught)) == ({"state": "NA", "id": "NA"}, 1)


def test_nan_as_python_writes_it_in_json_is_null():
    text = '{"a": "NaN \\" NaN", "b": NaN, "c": [NaN]}'
    found = line_record(Line(1, text), 0, "here", Schema(["a"], ["b", "c"]))
    assert found.fields == {"a": 'NaN " NaN', "c": [None]}


def test_a_named_column_comes_before_the_fields_own_name():
    found = record({"state": "Ohio", "Body": "b"}, columns={"state": "body"}, carry=True)
    assert (found.fields, found.unused) == ({"state": "b"}, ("state",))
    swapped = record({"state": "7", "id": "s"}, columns={"state": "id", "id": "state"})
    assert swapped.fields == {"state": "s", "id": "7"}


def test_an_object_of_columns_has_the_users_spelling_and_order():
    found = record({"BODY": "b", "Subject": "s"}, columns={"state": ["subject", "body"]})
    assert list(found.fields["state"].items()) == [("subject", "s"), ("body", "b")]
    half = record({"body": "b", "subject": ""}, columns={"state": ["subject", "body"]})
    assert half.fields["state"] == {"body": "b"}


def test_a_whole_table_by_columns_is_not_taken_for_one_row():
    text = pd.DataFrame({"id": [7, 8], "state": ["a", "b"]}).to_json()
    assert "orient='records'" in str(
        line_record(Line(1, text), 0, "here", Schema(["state"], ["id"])).error
    )


def test_usual_names_are_a_last_resort_and_never_a_guess():
    options = {"usual": {"state": ["text", "body"]}, "carry": True}
    assert record({"Text": "t"}, **options).fields == {"state": "t"}
    assert record({"text": "t", "state": "s"}, **options).fields == {"state": "s"}
    assert "--column state=" in str(record({"text": "t", "body": "b"}, **options).error)


def test_a_json_row_that_lacks_a_named_column_is_not_passed_in_silence():
    options = {"columns": {"state": ["subject", "body"]}, "carry": True}
    assert "did you mean 'subject'" in str(record({"subjet": "s", "body": "b"}, **options).error)
    with pytest.warns(UserWarning, match="no column 'subject'"):
        assert record({"body": "b"}, **options).fields == {"state": {"body": "b"}}


@pytest.mark.parametrize("columns", [["a"], {"state": []}, {"state": {"a", "b"}}, {"stat": "a"}])
def test_columns_are_checked(columns):
    with pytest.raises(InputError, match="column"):
        Schema(["state"], columns=columns)


def saved(write):
    def make(data, file):
        write(pa.table(data), file)
        return file

    return make


@pytest.mark.parametrize(
    "make",
    [
        lambda data, _: pd.DataFrame(data),
        lambda data, _: pa.table(data).to_pandas(),
        lambda data, _: pd.DataFrame(data).convert_dtypes(),
        lambda data, _: pd.DataFrame(data).to_dict("records"),
        lambda data, _: pl.DataFrame(data),
        lambda data, _: pa.table(data),
        saved(parquet.write_table),
        saved(feather.write_feather),
    ],
)
def test_every_kind_of_table_gives_the_same_fields(make, tmp_path):
    data = {"other": [1, 2], "State": ["s", None], "size": [None, 0.5], "tags": [["a", "b"], None]}
    schema = Schema(["state"], ["size", "tags"], carry=True)
    good, bad = read_table(make(data, tmp_path / "table"), schema)
    assert (good.fields, good.error) == ({"state": "s", "tags": ["a", "b"]}, None)
    assert (bad.fields, type(bad.fields["size"])) == ({"size": 0.5}, float)
    assert "row 1: the row has no 'state'" in str(bad.error)


@pytest.mark.parametrize("make", [lambda data, _: pl.DataFrame(data), saved(parquet.write_table)])
def test_structs_would_mix_the_options_of_all_rows(make, tmp_path):
    table = make({"options": [{"a": "x"}, {"b": "y"}]}, tmp_path / "table")
    with pytest.raises(InputError, match="'options' holds structs"):
        list(read_table(table, Schema(["options"])))


@pytest.mark.parametrize(
    ("good", "bad"), [(b"\3\0\0\0\7\0", b"\3\0\0\x7f\7\0"), (b"state", b"stat\xff")]
)
def test_a_damaged_arrow_file_is_an_error_and_no_crash(tmp_path, good, bad):
    file = tmp_path / "table"
    feather.write_feather(pa.table({"state": ["abc", "defg"]}), file, compression="uncompressed")
    file.write_bytes(file.read_bytes().replace(good, bad))
    with pytest.raises(InputError, match="damaged"):
        list(read_table(file, Schema(["state"])))
