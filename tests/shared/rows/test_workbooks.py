import datetime
import zipfile

import openpyxl
import pytest

from _pinrun.errors import InputError, VerificationError
from _pinrun.rows import workbooks
from _pinrun.rows.records import Schema, read_table
from tests.support import DATA

TABLE = [["id", "state"], [1, "a"], [2, "b"]]


@pytest.fixture
def book(tmp_path):
    def book(**sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "book")
        return tmp_path / "book"

    return book


def rewrite(file, *changes):
    """Edit the XML, to what other programs than openpyxl write."""
    with zipfile.ZipFile(file) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for old, new in changes:
        assert any(old in part for part in parts.values())
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return file


def read(file, **options):
    return list(read_table(file, Schema(["state"], text=["state"], carry=True), **options))


def states(file, **options):
    return [str(each.error or each.fields["state"]) for each in read(file, **options)]


def test_a_colleagues_workbook():
    schema = Schema(["state"], columns={"state": "body"}, carry=True)
    first, *_ = read_table(DATA / "inputs/reported/tickets-workbook.xlsx", schema)
    assert first.fields == {"state": "I was charged twice."}
    assert list(first.cells.values())[:4] == [101, datetime.date(2026, 3, 14), "Ana Field", 1250.5]


def test_rows_keep_their_places_under_a_title(book):
    rows = [["Tickets"], [], [None, " STATE "], [None, " a "], [], [None, 42, None, "aside"]]
    first, second = read(book(March=rows))
    assert (first.header.sheet, first.header.line, first.line, second.line) == ("March", 3, 4, 6)
    assert (first.fields, second.fields) == ({"state": "a"}, {"state": "42"})
    assert (second.cells["column 4"], second.where[-20:]) == ("aside", "sheet 'March', row 6")


def test_the_one_visible_sheet_with_the_header_is_meant(book):
    file = book(Notes=[["Read me"]], Hidden=[["state"], ["old"]], March=TABLE)
    assert (states(file), states(file, sheet="hidden")) == (["a", "b"], ["old"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "sheets 'March', 'April'; say which, as in --sheet 'March'"),
        ({"sheet": "Marhc"}, "did you mean 'March'"),
        ({"sheet": "Notes"}, r"row 1 of 'Notes' has \['body'\]"),
        ({"sheet": 0}, "sheet must be a string"),
        ({"encoding": "cp1252"}, "is for a text file"),
    ],
)
def test_a_sheet_is_never_guessed(book, options, cause):
    with pytest.raises(InputError, match=cause):
        read(book(March=TABLE, April=TABLE, Notes=[["body"]]), **options)


def test_a_formula_is_read_by_its_stored_value(book):
    rows = [["state", "sum"], ['="a"&"b"', "=1+1"], ['="c"', 1], ["d", None], ['=""', 2]]
    file = rewrite(
        book(March=rows),
        (b'<c r="A2"><f>"a"&amp;"b"</f><v />', b'<c r="A2" t="str"><f>"a"&amp;"b"</f><v>ab</v>'),
        (b'<c r="A5">', b'<c r="A5" t="str">'),
    )
    stored, unsaved, plain, empty = states(file)
    assert (stored, plain, "has no 'state'" in empty) == ("ab", "d", True)
    assert "row 3: in 'state', A3 is a formula with no stored value" in unsaved
    assert read(file)[0].cells["sum"] == "=1+1"


def test_the_zero_that_xlsxwriter_stores_is_no_value(book):
    file = rewrite(book(March=[["state"], ["=1-1"], [0]]), (b"<v />", b"<v>0</v>"))
    assert ["no stored value" in each for each in states(file)] == [True, False]
    assert states(rewrite(file, (b'fullCalcOnLoad="1"', b""))) == ["0", "0"]


def test_cells_are_read_as_they_are_shown(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ["state"], [7], ["a_x000D_\nb"], [None], [datetime.datetime(2026, 3, 1, 9, 30)]:
        workbook.active.append(row)
    workbook.active["A2"].number_format = workbook.active["A4"].number_format = "000"
    workbook.save(tmp_path / "book")
    assert states(tmp_path / "book") == ["007", "a\r\nb", "2026-03-01T09:30:00"]


def test_a_wrong_stated_range_loses_no_row(book):
    assert states(rewrite(book(March=TABLE), (b'ref="A1:B3"', b'ref="A1"'))) == ["a", "b"]


def test_a_workbook_past_the_limit_is_not_unpacked(book, monkeypatch):
    file = book(March=TABLE)
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 2 * file.stat().st_size)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(InputError, match=r"unpacks to [\d,]+ bytes"):
        read(file)


@pytest.mark.parametrize(
    "change",
    [
        (b"</sheetData>", b""),
        (b"<v>2</v>", b"<v>two</v>"),
        (b'<row r="3"', b'<row r="3" x="&x;"'),
        (b"<worksheet ", b'<!DOCTYPE x [<!ENTITY x "x">]><worksheet '),
        (b"spreadsheetml.sheet.main", b"wordprocessingml.document.main"),
    ],
)
def test_damage_is_named(book, change):
    file = rewrite(book(March=TABLE), change)
    with pytest.raises(InputError, match="is damaged, or is not an Excel workbook"):
        read(file)


def test_a_workbook_that_is_saved_meanwhile_stops_the_reading(book):
    records = read_table(file := book(March=TABLE), Schema(["state"], carry=True))
    next(records)
    file.write_bytes(file.read_bytes() + b"\0")
    with pytest.raises(VerificationError, match="changed"):
        list(records)
