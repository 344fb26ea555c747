"""What `annotate --out x.xlsx` writes, as openpyxl reads it."""

import datetime
import io
import json
import sys
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Font, PatternFill
from openpyxl.worksheet.table import Table

import jevstyle
from jevstyle._api.engine import DecisionEngine
from jevstyle._cli import annotate as command
from jevstyle._cli import main
from jevstyle._tasks import answers
from jevstyle.testing import scripted

SHEET = "xl/worksheets/sheet2.xml"
TEAMS = ["billing", "=shipping"]
NEW = ("team_answer", "team_probability", "team_abstained", "error")


def choice(options, kind="choice"):
    return {"type": kind, "instructions": "Which?", "criteria": dict.fromkeys(options)}


def answer(state, question):
    return {question.names[1 if "parcel" in state else 0]: 0.6 if "Hmm" in state else 0.95}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "open_model", lambda arguments: scripted(answer, threshold=0.9))

    def run(table, *words, out="out.xlsx", **questions):
        Path("q.json").write_text(json.dumps(questions or {"team": choice(TEAMS)}))
        flags = ["--questions", "q.json", "--column", "state=body", "--out", out]
        return main(["annotate", table, *flags, *words]), capsys.readouterr().err

    return run


def parts_of(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(part, *replacements):
    parts = parts_of("in.xlsx")
    for old, new in replacements:
        assert not old or old in parts[part]
        parts[part] = parts.get(part, b"").replace(old, new)
    with ZipFile("in.xlsx", "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)


def save_tickets(change=lambda sheet: None):
    """A title, a header in row 3, a gap in row 6, and formulas with values on both sheets."""
    book = openpyxl.Workbook()
    book.active.append([1, "=A1+1"])
    chart = BarChart()
    chart.add_data(Reference(book.active, 1, 1, 2, 1))
    book.active.add_chart(chart)
    sheet = book.create_sheet("March")
    sheet["A1"] = "Tickets"
    sheet.merge_cells("A1:H1")
    sheet.append([])
    for row in [
        ["opened", "body", "length"],
        [datetime.date(2026, 3, 1), "Charged twice.", "=LEN(B4)"],
        [datetime.date(2026, 3, 2), "Hmm, a parcel.", 2],
        [],
        [datetime.date(2026, 3, 3), None, 3],
    ]:
        sheet.append(row)
    sheet["C3"].font = Font(bold=True)
    sheet["E4"].font = sheet["K4"].font = Font(italic=True)
    change(sheet)
    book.save("in.xlsx")
    rewrite(SHEET, (b"<f>LEN(B4)</f><v />", b"<f>LEN(B4)</f><v>14</v>"))
    rewrite("xl/worksheets/sheet1.xml", (b"<v />", b"<v>2</v>"))


def march(**options):
    return openpyxl.load_workbook("out.xlsx", **options)["March"]


def test_a_workbook_comes_back_whole_with_the_answers_beside_its_rows(run):
    save_tickets()
    before = parts_of("in.xlsx")
    assert run("in.xlsx") == (0, "1 of 3 rows failed; each has an error row in the output\n")
    after = parts_of("out.xlsx")
    assert parts_of("in.xlsx") == before and after.keys() == before.keys()
    changed = {name for name in before if before[name] != after[name]}
    assert changed == {SHEET, "xl/styles.xml", "xl/workbook.xml"}
    sheet = march()
    header, sure, unsure, gap, bad = sheet.iter_rows(3, 7, 3, 7, values_only=True)
    assert header == ("length", *NEW) and gap == (None,) * 5
    assert sure == ("=LEN(B4)", "billing", pytest.approx(0.95), False, None)
    assert unsure == (2, "=shipping", pytest.approx(0.6), True, None)
    assert bad[:4] == (3, None, None, None) and "row 7" in bad[4]
    assert (sheet["D5"].data_type, march(data_only=True)["C4"].value) == ("s", 14)
    assert sheet["G3"].font.b and sheet["K4"].font.i and sheet["A4"].is_date
    assert (sheet["E4"].number_format, sheet["E4"].font.i) == ("0.000", False)
    assert run("in.xlsx", out="in.xlsx")[0] == 2


def test_rows_for_a_person_are_coloured_above_the_sheets_own_rules(run):
    stripes = FormulaRule(formula=["ISODD(ROW())"], fill=PatternFill(bgColor="EEEEEE"))
    save_tickets(lambda sheet: sheet.conditional_formatting.add("A4:C7", stripes))
    run("in.xlsx")
    rules = {str(each.sqref): each.rules[0] for each in march().conditional_formatting}
    own, new = rules["A4:C7"], rules["A4:G7"]
    assert new.formula == ['OR($F4=TRUE,$G4<>"")'] and new.priority < own.priority
    assert (own.dxf.fill.bgColor.rgb, new.dxf.fill.bgColor.rgb) == ("00EEEEEE", "FFFFE699")


def test_filters_and_tables_sort_the_answers_with_their_rows(run):
    save_tickets(lambda sheet: setattr(sheet.auto_filter, "ref", "A3:C7"))
    run("in.xlsx")
    assert march().auto_filter.ref == "A3:G7"
    assert b"!$A$3:$G$7<" in parts_of("out.xlsx")["xl/workbook.xml"]
    save_tickets(lambda sheet: sheet.add_table(Table(displayName="Tickets", ref="A3:C7")))
    run("in.xlsx")
    table = march().tables["Tickets"]
    assert table.ref == table.autoFilter.ref == "A3:G7"
    assert [(c.id, c.name) for c in table.tableColumns][3:] == list(enumerate(NEW, 4))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"ref": "A3:B7"}, "to its right"), ({"ref": "A3:C7", "tableType": "queryTable"}, "a query")],
)
def test_a_table_that_cannot_grow_is_refused_before_the_run(run, monkeypatch, options, cause):
    monkeypatch.setattr(command, "open_model", None)
    save_tickets(lambda sheet: sheet.add_table(Table(displayName="Tickets", **options)))
    status, said = run("in.xlsx")
    assert (status, cause in said, Path("out.xlsx").exists()) == (2, True, False)


def test_a_table_grows_beside_a_column_that_differs_only_in_case(run):
    def change(sheet):
        sheet["D3"] = "Error"
        sheet.add_table(Table(displayName="Tickets", ref="A3:D7"))

    save_tickets(change)
    run("in.xlsx")
    table = march().tables["Tickets"]
    assert (table.ref, table.column_names[-1], march()["H3"].value) == ("A3:H7", *["error.1"] * 2)


def test_nothing_beside_the_table_is_overwritten_and_no_answer_is_hidden(run):
    def change(sheet):
        sheet["E5"] = "ask Ana"
        sheet.merge_cells("E5:F5")
        sheet.column_dimensions.group("F", "XFD", hidden=True)

    save_tickets(change)
    run("in.xlsx")
    sheet = march()
    assert (sheet["E5"].value, sheet["G3"].value) == ("ask Ana", "team_answer")
    hidden = [(each.min, each.max) for each in sheet.column_dimensions.values() if each.hidden]
    assert hidden == [(6, 6), (11, 16384)]


def test_a_sheet_as_other_programs_write_it(run):
    """With a prefix on every tag, and with cells that have no address."""
    save_tickets()
    marked = b'xmlns:mc="urn:mc" xmlns:x14ac="urn:x14ac" mc:Ignorable="x14ac" xmlns:x='
    addresses = [(f' r="{letter}4"'.encode(), b"") for letter in "ABC"]
    rewrite(SHEET, (b"<", b"<x:"), (b"<x:/", b"</x:"), (b"xmlns=", marked), *addresses)
    run("in.xlsx")
    assert [cell.value for cell in march()[4]][1:4] == ["Charged twice.", "=LEN(B4)", "billing"]
    assert marked in parts_of("out.xlsx")[SHEET]


@pytest.mark.filterwarnings("default")
def test_what_cannot_be_carried_over_is_named(run):
    save_tickets()
    assert "has no macros" in run("in.xlsx", out="out.xlsm")[1]
    plain = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main"
    rewrite("[Content_Types].xml", (plain, b"application/vnd.ms-excel.sheet.macroEnabled.main"))
    rewrite("xl/vbaProject.bin", (b"", b"macros"))
    rewrite("_xmlsignatures/sig1.xml", (b"", b"<Signature/>"))
    status, err = run("in.xlsx")
    assert status == 2 and "has macros, so the name of out.xlsx must end in .xlsm" in err
    assert "signature does not hold" in run("in.xlsx", out="out.xlsm")[1]
    assert parts_of("out.xlsm")["xl/vbaProject.bin"] == b"macros"


def test_damage_that_the_reader_passes_over_shows_before_the_run(run, monkeypatch):
    save_tickets()
    rewrite("xl/media/logo.png", (b"", b"sound bytes"))
    Path("in.xlsx").write_bytes(Path("in.xlsx").read_bytes().replace(b"sound", b"wrong"))
    monkeypatch.setattr(command, "open_model", None)
    status, err = run("in.xlsx")
    assert status == 2 and "in.xlsx is a damaged workbook: xl/media/logo.png" in err


def test_a_killed_run_resumes(run, monkeypatch):
    save_tickets()
    run("in.xlsx", out="whole.xlsx")
    monkeypatch.setattr(answers, "BATCH_ROWS", 1)
    calls, real = [], DecisionEngine.answer

    def interrupted_once(engine, jobs):
        calls.append(jobs)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real(engine, jobs)

    monkeypatch.setattr(DecisionEngine, "answer", interrupted_once)
    assert run("in.xlsx")[0] == 130 and not Path("out.xlsx").exists()
    assert "resuming after the 1 rows" in run("in.xlsx")[1]
    assert parts_of("out.xlsx") == parts_of("whole.xlsx") and len(calls) == 3


@pytest.mark.parametrize("table", ["in.jsonl", "-"])
def test_in_a_new_workbook_text_stays_text(run, monkeypatch, table):
    texts = ["=1+1", "#N/A", "007", " @a ", "bell\a", "one\r\ntwo"]
    rows = [{"body": text, "=id": 2**53 + 1, "n": -0.5, "more": ["a"]} for text in texts]
    Path("in.jsonl").write_text(lines := "\n".join(map(json.dumps, rows)))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    assert run(table)[0] == 0
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert {cell.data_type for cell in (*sheet["A"], *sheet[1])} == {"s"}
    assert [cell.value for cell in sheet[2]][1:5] == ["9007199254740993", -0.5, '["a"]', "billing"]
    written = [openpyxl.utils.escape.unescape(cell.value) for cell in sheet["A"]]
    assert written == ["body", *texts]


def test_a_cell_is_never_cut_to_fit(run, monkeypatch):
    Path("in.csv").write_text(f"body,note\nLate.,{'a' * 32_768}\n")
    monkeypatch.setattr(command, "open_model", None)
    status, err = run("in.csv")
    assert status == 2 and "line 2: 'note' has 32,768 characters" in err


def drop_downs(book):
    """Each label column's options, by its header."""
    sheet, found = book.worksheets[0], {}
    for rule in sheet.data_validations.dataValidation:
        (area,) = rule.sqref.ranges
        assert (area.min_row, area.max_row) == (2, sheet.max_row)
        if rule.formula1.startswith('"'):
            options = rule.formula1.strip('"').split(",")
        else:
            title, cells = rule.formula1.split("!")
            options = [cell.value for (cell,) in book[title][cells] if cell.data_type == "s"]
        found[sheet.cell(1, area.min_col).value] = options
    return found


def test_a_sample_has_an_empty_drop_down_for_each_question(run):
    save_tickets()
    many = [f"desk {n}" for n in range(60)]
    questions = {
        "team": choice(["a, b", *TEAMS]),
        "desk": choice(many),
        "late": "Late?",
        "mood": {"type": "score", "criteria": ["calm", "angry"]},
        "topics": choice("ab", "tags"),
    }
    status, err = run("in.xlsx", "--sample", "2", "--column", "team=queue", **questions)
    assert status == 0 and "without other sheets" in err
    book = openpyxl.load_workbook("out.xlsx")
    assert drop_downs(book) == {
        "queue": ["a, b", *TEAMS],
        "desk": many,
        "late": ["yes", "no"],
        "mood": ["calm", "angry"],
        "topics": ["a", "b", "none"],
    }
    assert [sheet.title for sheet in book if sheet.sheet_state == "visible"] == ["March"]
    assert sorted(book["March"].iter_rows(2, max_col=8, values_only=True)) == [
        (datetime.datetime(2026, 3, 1), "Charged twice.", 14, *[None] * 5),
        (datetime.datetime(2026, 3, 2), "Hmm, a parcel.", 2, *[None] * 5),
    ]


def test_labels_that_the_table_has_are_kept(run):
    Path("in.csv").write_text("Team,body\nbilling,Charged twice.\n")
    run("in.csv", "--sample", "5")
    book = openpyxl.load_workbook("out.xlsx")
    assert drop_downs(book) == {"Team": TEAMS}
    assert next(book.active.values) == ("Team", "body", *NEW) and book.active["A2"].value


@pytest.mark.filterwarnings("ignore:10 row.s. have no label")
def test_a_sample_that_is_partly_filled_in_goes_straight_to_evaluate(run):
    Path("in.csv").write_text("body\n" + "".join(f"parcel {n}\nbill {n}\n" for n in range(20)))
    questions = {"team": choice(TEAMS), "topics": choice("ab", "tags")}
    run("in.csv", "--sample", "30", **questions)
    book = openpyxl.load_workbook("out.xlsx")
    for body, team, topics in book.active.iter_rows(2, 21, max_col=3):
        team.value, topics.value = (
            ("=shipping", "a, b") if "parcel" in body.value else ("billing", "none")
        )
        team.data_type = "s"
    book.save("out.xlsx")
    found = jevstyle.evaluate(
        scripted(answer), "out.xlsx", questions=questions, columns={"state": "body"}
    )
    assert len(found.predictions) == 20 * 3
    assert all(each.correct for each in found.predictions)
