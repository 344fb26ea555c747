import csv
import io

import pytest
from pyarrow import parquet

from _pinrun.errors import InputError
from _pinrun.rows.cells import escape_formula, unescape_formula
from _pinrun.rows.labels import option_label
from _pinrun.rows.records import Schema, read_table
from _pinrun.rows.saving import TableFile, storable
from tests.support import DATA

REPORTED = DATA / "inputs/reported"


def read(source, **options):
    schema = Schema(["state"], text=["state"], carry=True, canonical=True)
    return list(read_table(source, schema, **options))


def saved(source, out, **options):
    """The table with the column `ok`, which says whether each row was read."""
    records, file = read(source, **options), io.BytesIO()
    rows = [storable({**record.cells, "ok": not record.error}) for record in records]
    TableFile(out, source).save(rows.__iter__, file, new={"ok": bool}, header=records[0].header)
    return file.getvalue()


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-1+A1", "@SUM(1)", " \n=1", "\tx", "\rx", "\uff1d1", "-1e1*A1", "+4 4"]
)
def test_a_formula_stays_text_however_often_it_is_saved(text):
    assert escape_formula(text) == escape_formula(escape_formula(text)) == f"'{text}"
    assert unescape_formula(f"'{text}") == text


@pytest.mark.parametrize("text", ["-0.5", "+1e-30", "-1.234,5", "-5%", "-", "a=b", "'tis", ""])
def test_other_cells_are_left_alone(text):
    assert escape_formula(text) == unescape_formula(text) == text


def test_saved_formulas_are_read_back_as_they_were(tmp_path):
    (out := tmp_path / "out.csv").write_bytes(saved(REPORTED / "formulas.csv", out))
    assert [row["state"] for row in csv.DictReader(out.read_text().splitlines())] == [
        '\'=HYPERLINK("http://example.org","refund")',
        "'@SUM(1)",
        "-0.5",
    ]
    assert [each.fields for each in read(out)] == [
        each.fields for each in read(REPORTED / "formulas.csv")
    ]
    assert option_label("'+ve", {"-ve": 0, "+ve": 1}) == 1


@pytest.mark.parametrize(
    ("name", "text", "encoding", "out", "wanted"),
    [
        ("a.csv", "state;=x\né;1\n", "utf-8-sig", "b.csv", "state;'=x;ok\r\né;1;true\r\n"),
        ("a.csv", "state|x\né|1\n", "utf-8", "b.csv", "state|x|ok\r\né|1|true\r\n"),
        ("a.txt", "state\tx\né\t1\n", "utf-16", "b.txt", "state\tx\tok\r\né\t1\ttrue\r\n"),
        ("a.csv", "state;x\né;1\n", "utf-8", "b.tsv", "state\tx\tok\r\né\t1\ttrue\r\n"),
        ("a.tsv", "state\tx\né\t1\n", "utf-8", "b.csv", "state,x,ok\r\né,1,true\r\n"),
    ],
)
def test_text_comes_back_with_its_delimiter_and_mark(tmp_path, name, text, encoding, out, wanted):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert saved(tmp_path / name, out) == wanted.encode(encoding)


def test_a_code_page_is_named_and_comes_back_as_marked_utf8():
    with pytest.raises(InputError, match=r"line 2: .*encoding="):
        read(REPORTED / "polish-cp1250.csv")
    wanted = "id,state,ok\r\n1,Przesyłka się spóźnia.,true\r\n".encode("utf-8-sig")
    assert saved(REPORTED / "polish-cp1250.csv", "out.csv", encoding="cp1250") == wanted


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("bad-unused-cell.jsonl", r"1,I was charged twice.,cut \ud83d,true"),
        ("one-comma-too-many.csv", "1,Late, very late,a@example.org,false"),
    ],
)
def test_nothing_that_was_written_vanishes(name, row):
    assert saved(REPORTED / name, "out.csv").decode().splitlines()[1] == row


@pytest.mark.parametrize(
    ("numbers", "wanted"),
    [
        ([2**53 + 1, 0.5], ["9007199254740993", "0.5"]),
        ([2**53 + 1, 1], [2**53 + 1, 1]),
        ([2**64, 1], ["18446744073709551616", "1"]),
        ([1, 0.5], [1.0, 0.5]),
    ],
)
def test_parquet_rounds_no_number(tmp_path, numbers, wanted):
    (tmp_path / "rows").write_text("".join(f'{{"state": "a", "n": {n}}}\n' for n in numbers))
    table = parquet.read_table(io.BytesIO(saved(tmp_path / "rows", "out.parquet")))
    assert table["n"].to_pylist() == wanted
