import csv
import gzip
import io
import json
import os
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _pinrun.errors import FormatError, InputError, VerificationError
from _pinrun.rows import json_rows, tables, text_files
from _pinrun.rows.records import Schema, read_table
from tests.support import DATA

pytestmark = pytest.mark.filterwarnings("ignore:.*(is not used|quotes span|read as text)")

ROWS = [{"left": 'Où, é; "x"', "right": "two\nlines"}, {"left": "NA", "right": "007"}]
GOOD = '{"left": "a", "right": "b"}'


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        file = tmp_path / "rows"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(
            read_table(file, Schema(["left", "right"], ["id"], exact=["left", "right"]), **options)
        )

    return read


def outcomes(records):
    return [str(record.error) if record.error else record.fields for record in records]


def as_table(rows, delimiter=",", **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter=delimiter, lineterminator="\n", **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


FORMS = {
    "array": lambda rows: json.dumps(rows, ensure_ascii=False),
    "indented array": lambda rows: json.dumps(rows, ensure_ascii=False, indent=2) + "\n",
    "lines": lambda rows: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows),
    "indented objects": lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
    "commas": lambda rows: as_table(rows, quoting=csv.QUOTE_ALL),
    "semicolons": lambda rows: as_table(rows, ";", quoting=csv.QUOTE_ALL),
    "tabs": lambda rows: as_table(rows, "\t", quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("file", sorted((DATA / "inputs").glob("pairs-*")), ids=lambda f: f.name)
def test_files_as_people_saved_them(file):
    wanted = json.loads((DATA / "inputs/pairs-clean.json").read_bytes())
    fields = ["sentence1", "sentence2"]
    encoding = "windows-1252" if "semicolon" in file.name else None
    assert outcomes(read_table(file, Schema(fields, text=fields), encoding=encoding)) == wanted


@pytest.mark.parametrize("form", FORMS)
def test_every_encoding_and_line_end(read, form):
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252", "mac_roman"]:
        named = {} if encoding in ("utf-8", "utf-8-sig", "utf-16") else {"encoding": encoding}
        for end in ["\n", "\r\n", "\r"]:
            data = FORMS[form](ROWS).replace("\n", end).encode(encoding)
            inside = "\n" if "\\n" in FORMS[form](ROWS) else end  # JSON escapes it
            wanted = [ROWS[0] | {"right": f"two{inside}lines"}, ROWS[1]]
            assert outcomes(read(data, **named)) == wanted
            assert outcomes(read(gzip.compress(data), **named)) == wanted


@pytest.mark.parametrize("form", [form for form in FORMS if form != "indented objects"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Przesyłka się", "cp1250"), ("café", "cp1252"), ("遅延", "cp932"), ("a", "utf-16-le")],
)
def test_no_encoding_is_guessed(read, form, text, encoding):
    rows = [{"left": text, "right": "b"}]
    data = FORMS[form](rows).encode(encoding)
    with pytest.raises(InputError, match=r"line \d: .*encoding="):
        raise read(data)[0].error  # in JSON Lines, which only that row spoils
    assert outcomes(read(data, encoding=encoding)) == rows


def test_a_byte_order_mark_outranks_the_option(read):
    assert outcomes(read(as_table(ROWS).encode("utf-8-sig"), encoding="cp1250")) == ROWS


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"encoding": "no-such"}, "encoding must be"),
        ({"encoding": "hex"}, "encoding must be"),
        ({"sheet": "March"}, "is for a workbook"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(read, options, cause):
    with pytest.raises(InputError, match=cause):
        read(GOOD, **options)


@pytest.mark.parametrize("form", FORMS)
@given(st.data())
@pytest.mark.slow
def test_any_text_survives(read, form, data):
    text = st.text(st.sampled_from('a"\\,;\t\n{}[]# é🙂\u2028\x85'), min_size=1)
    rows = data.draw(st.lists(st.fixed_dictionaries({"left": text, "right": text}), min_size=1))
    assert outcomes(read(FORMS[form](rows))) == rows


@given(st.lists(st.sampled_from([*'[]{},"\\\n\r\0; ', GOOD, "left,right\n", "\udcff", "é"])))
def test_any_bytes_give_records_or_an_input_error(read, parts):
    with suppress(InputError):
        for record in read("".join(parts).encode(errors="surrogateescape")):
            assert record.error or {"left", "right"} <= record.fields.keys()


@pytest.mark.parametrize(
    "text",
    [
        "Run 3\n\n,,\n RIGHT ,notes,Left,\nb,n,a,\n,,,\n\n",
        'sep=;\nleft; right\na; "b"\n',
        "left|right\na|b\nleft|right\n",
        "[2026-12-01] export\nleft,right\na,b",
        "left,right\nRight,Left\nb,a",
        "[draft] pairs\nleft,right\na,b",
        ",left,right\n0,a,b\n",
        '{"Left": "a", " right": "b", "idx": 1}',
    ],
)
def test_headers_titles_and_padding(read, text):
    assert outcomes(read(text)) == [{"left": "a", "right": "b"}]


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('{"left": "a", "left": "c", "right": "b"}', "appears twice"),
        ('{"left": "a", "LEFT": "c", "right": "b"}', "given twice"),
        ('{"left": Infinity, "right": "b"}', "not a finite number"),
        ('{"left": "\\ud800", "right": "b"}', "lone surrogate"),
        ('{"left": "a", "rigth": "b"}', "did you mean 'right'"),
        ('{"left": "a"}', "no 'right'"),
        ("[1, 2]", "must be a JSON object"),
        ("{not json}", "not JSON"),
        ("oops", "not JSON"),
        ('{"left": "a", "right": "b}', "not JSON"),
        ('{"left": "a", "right": "5" disk"}', "not JSON"),
        ('{"left": ' + "[" * 2000 + "]" * 2000 + "}", "nested"),
        ('{"left": "é\udce9", "right": "b"}', "0xE9 is not utf-8"),
        ('{"left": {"a": 1, "a": 2}, "right": "b"}', "appears twice"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_json_row_costs_only_itself(read, row, cause, position):
    rows = [GOOD, GOOD]
    rows.insert(position, row)
    text = "\n".join(rows)
    found = outcomes(read(text.encode(errors="surrogateescape")))
    error = found.pop(position)
    assert cause in error
    assert f"line {position + 1}:" in error
    assert found == [json.loads(GOOD)] * 2


def test_a_bad_row_of_an_array_costs_only_itself(read):
    good, *errors = outcomes(read(f'[{GOOD}, 7, {{"left": 1e999, "right": 1}}]'))
    assert good == json.loads(GOOD)
    assert ["row 1: a row must be" in errors[0], "row 2: the row.left" in errors[1]] == [True] * 2


@pytest.mark.parametrize(
    ("unused", "cells"),
    [
        ('"x": "cut \\ud83d"', {"x": "cut \ud83d"}),
        ('"x": -Infinity', {"x": float("-inf")}),
        ('"x": 1, "x": 2', {"x": 1, "x.1": 2}),
        ('"x": {"k": 1, "k": 2}', {"x": {"k": 1, "k.1": 2}}),
    ],
)
def test_a_bad_cell_that_is_not_used_spoils_nothing(read, unused, cells):
    for text in (row := f"{GOOD[:-1]}, {unused}}}", f"[{row}]"):
        (record,) = read(text)
        assert (record.error, record.cells) == (None, json.loads(GOOD) | cells)


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("left,right\nLate, very late,a@b\n", ["Late", " very late", "a@b"]),
        ("left,right\nLate, very late,\n", ["Late", " very late"]),
        ('left,right\n"a,b,c\n', ['"a', "b", "c"]),
        ("left,right\na\n", ["a", ""]),
        ("left;right\na;b;c;;d\n", ["a", "b", "c;;d"]),
        ('{"left": "a", "right": "b\n', ['{"left": "a", "right": "b']),
        ('{"left": "\\ud83d", "right": 1}', ["\ud83d", 1]),
        (f"[1, 2]\n{GOOD}", [[1, 2]]),
    ],
)
def test_a_bad_row_keeps_all_that_was_written(read, text, cells):
    record = read(text)[0]
    assert (bool(record.error), list(record.cells.values())) == (True, cells)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,b,c", "3 cells"),
        ("1,b,c", "row.names"),
        ("a", "1 cell and the header 2"),
        ("a,", "no 'right'"),
        ('"a,b', "opens a quote"),
    ],
)
def test_a_bad_table_row_costs_only_itself(read, row, cause):
    error, *rest = outcomes(read(f'left,right\n{row}\nc,d\n"e,",5" disk\n'))
    assert cause in error
    assert "line 2:" in error
    assert rest == [{"left": "c", "right": "d"}, {"left": "e,", "right": '5" disk'}]


@pytest.mark.parametrize("form", ["lines", "commas", "tabs"])
@pytest.mark.parametrize("position", [0, 1])
def test_a_row_over_the_limit_costs_only_itself(read, monkeypatch, form, position):
    for module in (text_files, tables):
        monkeypatch.setattr(module, "MAX_ROW_CHARACTERS", 70)
    rows = [{"left": "\\" * 7, "right": '"' * 7}] * 9
    rows.insert(position, {"left": "x\\" * 200, "right": "b"})
    found = outcomes(read(FORMS[form](rows)))
    assert "longer than the limit" in found.pop(position)
    assert found == rows[2:] + rows[-1:]


def test_an_array_has_a_limit_of_its_own(read, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_ROW_CHARACTERS", 70)
    assert outcomes(read(json.dumps(ROWS * 9))) == ROWS * 9
    monkeypatch.setattr(json_rows, "MAX_DOCUMENT_CHARACTERS", 500)
    with pytest.raises(InputError, match="save it as JSON Lines"):
        read(json.dumps(ROWS * 9))


def test_a_row_that_starts_with_a_quotation_does_not_wait_for_more():
    lines = iter([text_files.Line(1, '"Hello" he said\tb\n'), text_files.Line(2, "a\tb\n")])
    assert next(tables.split_rows(lines, "\t", "rows", "csv", look_ahead=False)).fault
    assert next(lines).number == 2


def test_a_row_from_python_may_have_any_keys():
    assert Schema(["left"]).record({None: 1, "left": "a"}, 0, "row 0").error


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n1,2\n", "header that names 'left' and 'right'"),
        (f"[{GOOD},", "not JSON: Expecting value at column 30"),
        (f"[\n{GOOD}\n]\n[", "not JSON: Expecting value at line 4"),
        ("left,right,Left\n", "given twice"),
        (b"PAR1\x15\x04cut", "damaged Parquet"),
        (gzip.compress(b"PAR1\x15\x04", mtime=0), "only as a plain file"),
        (b"PK\x03\x04rest", "Excel"),
        (gzip.compress(GOOD.encode() * 99, mtime=0)[:-9], "damaged gzip"),
        (GOOD.encode("utf-16")[:-1], "not valid utf-16"),
    ],
)
def test_a_fault_of_the_whole_file_is_raised(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_json_lines_are_indexed_by_line_and_may_have_comments(read):
    text = f"# note\n\n{GOOD}\n# more\n{GOOD}\n"
    assert [record.index for record in read(text, comments=True)] == [2, 4]
    assert [record.index for record in read(text) if record.error] == [0, 3]


def test_a_column_is_not_ignored_in_silence(read):
    with pytest.warns(UserWarning, match="line 1: the field 'notes' is not used"):
        read("left,right,notes\na,b,c\n")


def test_standard_input_is_read_row_by_row(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", 0) as feed:
        monkeypatch.setattr(sys, "stdin", stdin)
        records = read_table("-", Schema(["n"]))
        for n in range(3):
            feed.write(b'{"n": %d}\n' % n)
            assert next(records).fields == {"n": n}
        records.close()
        assert not stdin.closed


def test_a_tab_separated_file_without_quoting_keeps_its_rows_and_its_quote_marks(read):
    text = 'left\tright\n"We will,\ta\nRain.\tb\nBy June."\tc\n"Safe."\td\n"No," he said.\te\n'
    found = outcomes(read(text))
    assert found == list(csv.DictReader(io.StringIO(text), delimiter="\t", quoting=csv.QUOTE_NONE))


def test_a_pointer_is_not_taken_for_its_table(read):
    with pytest.raises(FormatError, match="Git LFS"):
        read("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")


@pytest.mark.parametrize("replaced", [False] if os.name == "nt" else [False, True])
def test_a_file_that_changes_while_it_is_read_stops_the_reading(tmp_path, replaced):
    (file := tmp_path / "rows").write_text("n\n1\n2\n")
    records = read_table(file, Schema(["n"]))
    next(records)
    (tmp_path / "new" if replaced else file).write_text("n\n1\n")
    if replaced:
        (tmp_path / "new").replace(file)
    with pytest.raises(VerificationError, match="changed"):
        list(records)


def test_a_cell_that_equals_its_header_is_a_row(tmp_path):
    (file := tmp_path / "rows").write_text("n,body\n1,Body\nn,body\n2,b\n")
    found = read_table(file, Schema(["state"], columns={"state": "body"}, carry=True))
    assert [record.fields["state"] for record in found] == ["Body", "b"]


def test_columns_of_one_name_are_all_carried(read):
    (record,) = read("left,right,x,x,x.1,,x\na, b ,1,2,3,4,5\n")
    assert record.fields == {"left": "a", "right": "b"}
    assert list(record.cells.values()) == ["a", " b ", *"12345"]
