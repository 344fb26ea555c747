"""One table, as R, databases, pandas and Hugging Face's data sets save it."""

import bz2
import csv
import io

import pytest

from _pinrun.errors import InputError
from _pinrun.rows.records import Schema, read_table
from _pinrun.rows.results import open_results

ROWS = [{"left": "a b", "right": "c"}, {"left": "d", "right": "e"}]


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "rows").write_bytes(content if isinstance(content, bytes) else content.encode())
        records = read_table(tmp_path / "rows", Schema(["left", "right"], carry=True))
        return [str(record.error) if record.error else record.fields for record in records]

    return read


SAVED = {
    "write.csv": '"","left","right"\n"1","a b","c"\n"2","d","e"\n',
    "a last delimiter": '"left","right",\n"a b","c",\n"d","e",\n',
    "psql": " left | right\n------+-------\n a b  | c\n d    | e\n",
    "markdown": "| left | right |\n|:---|---:|\n| a b | c |\n| d | e |\n",
}


@pytest.mark.parametrize("tool", SAVED)
def test_each_gives_the_same_rows(read, tool):
    assert read(SAVED[tool]) == ROWS


def test_quoted_row_names_and_a_footer_are_bad_rows(read):
    names, footer = read('"left"\t"right"\n"1"\t"a b"\t"c"\n(1 row)\n')
    assert ("row.names=FALSE" in names, "1 cell and the header 2" in footer) == (True, True)


@pytest.mark.parametrize("names", ["123", "xyz"])
@pytest.mark.parametrize("gap", range(3))
def test_unquoted_row_names_shift_no_row(read, names, gap):
    rows = [f"{name},a,b,{'' if i == gap else 5}\n" for i, name in enumerate(names)]
    found = read("left,right,x\n" + "".join(rows))
    assert ["4 cells and the header 3" in row for row in found] == [True] * 3


def test_dashes_further_down_or_in_quotes_are_a_row(read):
    dashes = {"left": "---", "right": "---"}
    assert read('left,right\n"---","---"\n---,---\n') == [dashes, dashes]


def test_an_arrow_stream(read):
    pa = pytest.importorskip("pyarrow")
    table, sink = pa.Table.from_pylist(ROWS), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)
    data = sink.getvalue().to_pybytes()
    assert read(data) == ROWS
    with pytest.raises(InputError, match="damaged"):
        read(data[:-20])


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_the_other_json_of_pandas_is_named(read, orient):
    [error] = read(pytest.importorskip("pandas").DataFrame(ROWS).to_json(orient=orient))
    assert "orient='records'" in error


def test_backslashes_before_quotes_are_named(read):
    [error] = read('"left","right"\n"a \\"b\\" c","d"\n')
    assert "qmethod" in error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('"left" "right"\n"1" "a" "b"\n', "parted by spaces"),
        (bz2.compress(b"left,right\n"), "bzip2"),
        (b"SQLite format 3\0\x10\0", "SQLite"),
    ],
    ids=["spaces", "bzip2", "sqlite"],
)
def test_what_is_not_read_is_named(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_signed_number_in_a_csv_result_stays_a_number(tmp_path):
    cells = {"a": "-12.5", "b": "+1e-30", "c": "-1+A1"}
    with open_results(tmp_path / "out.csv", job=None, columns=list(cells)) as results:
        results.write(cells)
    [row] = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert row == cells | {"c": "'-1+A1"}


def test_an_open_file_is_not_taken_for_rows():
    with pytest.raises(InputError, match="must be a path"):
        read_table(io.StringIO("left,right\na,b\n"), Schema(["left", "right"]))
