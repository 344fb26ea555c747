"""One table, as R, databases, pandas and Hugging Face's data sets save it."""

import bz2
import csv
import gzip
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
    "write.table": '"left"\t"right"\n"1"\t"a b"\t"c"\n"7"\t"d"\t"e"\n',
    "write.table, na=''": '"left";"right";"x"\n"1";"a b";"c";\n"2";"d";"e";5\n',
    "a last delimiter": '"left","right"\n"a b","c",\n"d","e",\n',
    "psql": " left | right\n------+-------\n a b  | c\n d    | e\n(2 rows)\n\n",
    "sqlcmd": "left,right\n----,-----\na b,c\nd,e\n\n(2 rows affected)\n",
    "mysql": "+---+---+\n| left | right |\n+---+---+\n| a b | c |\n| d | e |\n+---+---+\n",
    "markdown": "| left | right |\n|:---|---:|\n| a b | c |\n| d | e |\n",
}


@pytest.mark.parametrize("tool", SAVED)
def test_each_gives_the_same_rows(read, tool):
    assert read(SAVED[tool]) == ROWS


def test_another_first_name_draws_a_warning_and_costs_no_other_row(read):
    with pytest.warns(UserWarning, match="'P53' has no header"):
        assert read('"left","right"\n"P53","a b","c"\n"d","e"\n') == ROWS


@pytest.mark.parametrize("names", ["123", "xyz"])
@pytest.mark.parametrize("gap", range(3))
def test_unquoted_row_names_shift_no_row(read, names, gap):
    rows = [f"{name},a,b,{'' if i == gap else 5}\n" for i, name in enumerate(names)]
    found = read("left,right,x\n" + "".join(rows))
    assert ["4 cells and the header 3" in row for row in found] == [True] * 3


def test_a_later_row_shows_that_quoted_rows_have_names(read):
    with pytest.warns(UserWarning, match="'P53' has no header"):
        assert read('"left","right","x"\n"P53","a b","c",\n"P54","d","e",5\n') == ROWS


def test_numbered_rows_that_all_end_empty_draw_a_warning(read):
    with pytest.warns(UserWarning, match="row.names=FALSE"):
        assert read("n,left,right\n1,a b,c,\n2,d,e,\n") == ROWS


def test_a_stray_delimiter_among_whole_rows_is_no_row_name(read):
    assert read("left,right\nx,y,z\na b,c\nd,e,\n")[1:] == ROWS
    assert read("left,right\na b,c,\nd,e\nx,y,z\n")[:2] == ROWS


def test_looking_ahead_loses_no_row_before_damage(tmp_path):
    (tmp_path / "rows").write_bytes(gzip.compress(b"left,right\n" + b"a,b,\n" * 9000)[:-4])
    records = read_table(tmp_path / "rows", Schema(["left", "right"]))
    assert next(records).fields == {"left": "a", "right": "b"}
    with pytest.raises(InputError):
        list(records)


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
