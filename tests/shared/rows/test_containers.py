"""One table gives the same fields from every container, whatever its other rows hold."""

import datetime
import json
import pickle
from decimal import Decimal
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

from _pinrun.errors import InputError
from _pinrun.rows.labels import binary_label, option_label
from _pinrun.rows.records import Schema, read_table

DAY, TIME = datetime.datetime(2026, 3, 14), datetime.datetime(2026, 3, 14, 9, 30)
TABLE = {
    "body": [" Late.\n", "=1+1"],
    "count": [42, None],
    "price": [19.8 + 0.1, 1e-7],
    "paid": [True, False],
    "code": ["007", "2310009E13"],
    "day": [DAY, TIME],
}
STATES = [
    '{"body": "Late.", "count": 42, "price": 19.9, "paid": true, "code": "007", '
    '"day": "2026-03-14"}',
    '{"body": "=1+1", "price": 1e-07, "paid": false, "code": "2310009E13", '
    '"day": "2026-03-14T09:30:00"}',
]


def states(table, columns):
    schema = Schema(
        ["state"], columns={"state": columns}, text=["state"], carry=True, canonical=True
    )
    return [each.error or json.dumps(each.fields["state"]) for each in read_table(table, schema)]


def as_workbook(file):
    with file.open("wb") as handle, pd.ExcelWriter(handle, "openpyxl") as writer:
        pd.DataFrame(TABLE).to_excel(writer, index=False)
        writer.book.active["A3"].data_type = "s"


CONTAINERS = {
    "pandas": lambda _: pd.DataFrame(TABLE),
    "float32": lambda _: pd.DataFrame(TABLE).astype({"price": "float32", "body": "category"}),
    "dicts": lambda _: pd.DataFrame(TABLE).to_dict("records"),
    "polars": lambda _: pl.DataFrame(TABLE).cast({"price": pl.Float32, "code": pl.Categorical}),
    "arrow": lambda _: pa.table(TABLE | {"price": pa.array(TABLE["price"], pa.float32())}),
    "decimals": lambda _: pa.table(TABLE | {"price": [Decimal("19.90"), Decimal("1e-7")]}),
    "pandas' CSV": lambda file: pd.DataFrame(TABLE).to_csv(file),
    "polars' CSV": lambda file: pl.DataFrame(TABLE).write_csv(file),
    "parquet": lambda file: pd.DataFrame(TABLE).to_parquet(file),
    "lines": lambda file: pl.DataFrame(TABLE).write_ndjson(file),
    "array": lambda file: pd.DataFrame(TABLE).to_json(file, orient="records", date_format="iso"),
    "workbook": as_workbook,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_cell_has_one_spelling(container, tmp_path):
    table = CONTAINERS[container](tmp_path / "table")
    table = tmp_path / "table" if table is None else table
    assert states(table, list(TABLE)) == STATES
    assert (states(table, "body"), states(table, "count")[0]) == (['"Late."', '"=1+1"'], '"42"')


def test_lists_and_objects_do_not_depend_on_other_rows(tmp_path):
    rows = [{"a": {"x": 1}, "b": [1]}, {"a": {"x": 0.5, "y": 2}, "b": [0.5]}]
    pd.DataFrame(rows).to_csv(tmp_path / "table")
    for table in rows, pa.Table.from_pylist(rows), tmp_path / "table":
        assert states(table, ["a", "b"]) == list(map(json.dumps, rows))


@pytest.mark.parametrize("columns", ["a", ["a", "b"]])
def test_a_cell_that_contains_itself_is_left_for_the_field_to_refuse(columns):
    loop = {}
    loop.update(left=loop, right=loop)
    with pytest.raises(ValueError, match="Circular reference"):
        states([{"a": loop, "b": 1}], columns)


@pytest.mark.parametrize("text", ["+49", "1,5", "[draft]", "1E5"])
def test_what_is_not_plainly_a_value_stays_text(text):
    assert states([{"a": text, "b": None}], ["a", "b"]) == [json.dumps({"a": text})]


@pytest.mark.parametrize("kind", [pl.Date, pl.Datetime("ms"), pl.Duration("ms")], ids=str)
@pytest.mark.parametrize("container", ["polars", "arrow", "parquet"])
def test_a_time_out_of_range_spoils_only_a_row_that_reads_it(kind, container, tmp_path):
    times = pl.Series([2**31 - 1 if kind == pl.Date else 2**62, 1]).cast(kind)
    table = pl.DataFrame({"body": ["a", "b"], "when": times})
    if container == "arrow":
        table = table.to_arrow()
    elif container == "parquet":
        parquet.write_table(table.to_arrow(), table := tmp_path / "table")
    bad, good = states(table, ["body", "when"])
    assert ("row 0: in 'when'" in str(bad), '"when"' in good) == (True, True)
    assert states(table, "body") == ['"a"', '"b"']


def test_a_named_range_index_is_a_column(tmp_path):
    index = pd.RangeIndex(101, 105, 2, name="ticket")
    pd.DataFrame({"state": ["a", "b"]}, index).to_parquet(tmp_path / "table")
    records = read_table(tmp_path / "table", Schema(["state"], carry=True))
    assert [list(each.cells.items()) for each in records] == [
        [("ticket", 101), ("state", "a")],
        [("ticket", 103), ("state", "b")],
    ]


def coded(names):
    """As `datasets` 5 writes a `ClassLabel`, and a list of them."""
    label = {"names": names, "_type": "ClassLabel"}
    features = {"label": label, "tags": {"feature": label, "_type": "List"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({"label": [1, 0, -1], "tags": [[1, 0], [], None]}, metadata=metadata)


class Dataset(list):
    def __init__(self, table):
        super().__init__(table.to_pylist())
        self.features = SimpleNamespace(arrow_schema=table.schema)


def labels_of(table):
    schema = Schema(["label"], ["tags"], exact=["label", "tags"])
    return [each.fields for each in read_table(table, schema)]


def test_class_labels_are_their_names(tmp_path):
    parquet.write_table(table := coded(["billing", "shipping"]), tmp_path / "table")
    for container in table, tmp_path / "table", Dataset(table):
        first, second, withheld = pickle.loads(pickle.dumps(labels_of(container)))
        assert first == {"label": "shipping", "tags": ["shipping", "billing"]}
        assert option_label(second["label"], {"shipping": 0, "billing": 1}) == 1
        assert option_label(withheld["label"], {"shipping": 0, "billing": 1}) is None


def test_a_code_counts_only_where_no_name_does():
    def first(*names):
        return binary_label(labels_of(coded(names))[0]["label"])

    assert (first("not_equivalent", "equivalent"), first("yes", "no")) == (1, 0)
    for names in [("no", "unsure"), ("entailment", "neutral", "contradiction")]:
        with pytest.raises(InputError, match=names[1]):
            first(*names)


def test_a_version_keeps_its_last_zero_and_a_large_amount_its_digits(tmp_path):
    (file := tmp_path / "t.csv").write_text("appVersion,paid,sum\n3.10,19.90,1234567890123.25\n")
    assert states(file, ["appVersion", "paid", "sum"]) == [
        '{"appVersion": "3.10", "paid": 19.9, "sum": 1234567890123.25}'
    ]
    assert states(file, "paid") == ['"19.90"']


@pytest.mark.filterwarnings("ignore:.*has no column")
def test_a_named_column_must_be_in_some_row(tmp_path):
    rows = [{"a": "x"}, {"a": "y", "b": "z"}]
    (file := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for table in rows, file, pd.DataFrame(rows):
        assert len(states(table, ["a", "b"])) == 2
        with pytest.raises(InputError, match="has no column 'c'"):
            states(table, ["a", "c"])
