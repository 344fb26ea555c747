import csv
import io
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from _pinrun.rows import tables
from _pinrun.rows.tables import split_rows
from _pinrun.rows.text_files import Line

HEADER = "id\tleft\tright\n"
JOINS = '1\t"We will rebuild, he said.\ta\n2\tRain.\tb\n3\tDone by June."\tc\n4\tPrices rose.\td\n'
STARTS = '1\t"It is safe," he said.\ta\n'
BOTH = '2\t"Safe, at last."\tb\n'


def split(text, delimiter="\t", quoting="auto", look_ahead=True):
    """The rows under the header, each a list of cells or its fault, and the warnings."""
    lines = (Line(number, line) for number, line in enumerate(io.StringIO(text, "\n"), 1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _, *rows = split_rows(lines, delimiter, "rows", quoting, look_ahead=look_ahead)
    found = [row.fault or row.cells for row in rows]
    return found, [str(warning.message) for warning in caught]


def as_csv_reads(text, **options):
    return list(csv.reader(io.StringIO(text, "\n"), delimiter="\t", **options))[1:]


@pytest.mark.parametrize(
    ("body", "is_quoted", "warns"),
    [
        (JOINS, False, True),
        (STARTS, False, False),
        (BOTH + STARTS * 2, False, False),
        (BOTH * 2 + STARTS, False, False),
        (BOTH + '3\tHe said "no".\tc\n', False, False),
        (BOTH, True, True),
        (BOTH + '3\t"a 5"" disk"\tc\n', True, False),
        (BOTH + '3\t"a\ttab"\tc\n', True, False),
        (BOTH + '3\tc\t"two\nlines"\n', True, False),
    ],
)
def test_the_rows_show_whether_tabs_come_with_quoting(body, is_quoted, warns):
    text = HEADER + body
    rows, said = split(text)
    assert rows == as_csv_reads(text, quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE)
    assert ["--quoting" in message for message in said] == [True] * warns


@pytest.mark.parametrize("body", [JOINS, BOTH])
def test_the_option_decides(body):
    text = HEADER + body
    assert split(text, quoting="none") == (as_csv_reads(text, quoting=csv.QUOTE_NONE), [])
    assert split(text, quoting="csv") == (as_csv_reads(text), [])


def test_a_quoted_header_decides():
    assert split('"id"\t"left"\t"right"\n' + BOTH) == ([["2", "Safe, at last.", "b"]], [])


def test_a_pipe_is_judged_by_its_rows_so_far():
    rows, said = split(HEADER + BOTH + STARTS + BOTH, look_ahead=False)
    assert [row[1] for row in rows] == [
        "Safe, at last.",
        '"It is safe," he said.',
        '"Safe, at last."',
    ]
    assert len(said) == 1
    assert len(split(HEADER + JOINS, look_ahead=False)[0]) == 4


def test_spaces_are_kept_unless_they_pad_a_quote():
    rows, _ = split('a,b,c\n1, x,"y, "\n2, "x,y", z\n', ",")
    assert rows == [["1", " x", "y, "], ["2", "x,y", "z"]]


def test_commas_keep_their_quoting_but_joined_rows_are_named():
    rows, said = split('a,b\n1,"x\n2,y\n3,z"\n', ",")
    assert (rows, "line 2: quotes span lines" in said[0]) == ([["1", "x\n2,y\n3,z"]], True)


def test_no_warning_uses_up_that_of_a_later_joined_row():
    _, said = split("a,b\n" + '1,"x\n2,y"\n' * 3, ",")
    assert "line 2:" in said[0] and "in 2 more place(s), at lines [4, 6]" in said[1]
    _, said = split(HEADER + BOTH + '3\t"a 5"" disk"\tc\n' + JOINS, look_ahead=False)
    assert "line 2: quotes around" in said[0] and "line 4: quotes span" in said[1]


def test_stray_quotes_that_pair_into_no_row_cost_one_row():
    bad, *rest = split('a,b\n1,"x\n2,y\n3",z\n', ",")[0]
    assert ("opens a quote" in bad, rest) == (True, [["2", "y"], ['3"', "z"]])


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    "row", ['MK","MK\n', 'a,"b\n', '"\n', 'a,"b\nc,d\n', 'a,"b\nc",d\n', '"a",b\n']
)
def test_work_is_linear_in_rows_with_stray_quotes(monkeypatch, row, delimiter):
    def lines_taken(count):
        taken.clear()
        split(("a,b\n" + row * count).replace(",", delimiter), delimiter)
        return len(taken)

    taken, take = [], tables._Lines.take
    monkeypatch.setattr(tables._Lines, "take", lambda self: taken.append(None) or take(self))
    assert lines_taken(1000) <= 11 * lines_taken(100)


CELLS = st.text(st.sampled_from('ab"" ,\t\n'), max_size=5)


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=6), st.booleans())
def test_what_csv_wrote_is_read_back_or_warned_of(rows, look_ahead):
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    found, said = split(HEADER + text.getvalue(), look_ahead=look_ahead)
    assert said or found == list(map(list, rows))
    assert split(HEADER + text.getvalue(), quoting="csv")[0] == list(map(list, rows))


@given(st.text(st.sampled_from('a" \t\t\n')), st.sampled_from(tables.QUOTINGS), st.booleans())
def test_no_text_is_lost_without_a_fault(body, quoting, look_ahead):
    rows, _ = split(HEADER + body, quoting=quoting, look_ahead=look_ahead)
    kept = sum(cell.count("a") for row in rows if isinstance(row, list) for cell in row)
    assert kept == body.count("a") or any(isinstance(row, str) for row in rows)
