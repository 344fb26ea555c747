"""Pairs from tables, JSON and FASTA, as people save them."""

import gzip
import json
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bio2nl_runtime import (
    InputError,
    Pair,
    PinrunError,
    Text,
    fasta_pairs,
    read_fasta,
    read_pairs,
    read_texts,
)
from tests.bio2nl.support import INPUTS

CLEAN = [Pair(**row) for row in json.loads((INPUTS / "pairs-clean.json").read_bytes())]
WRAPPED = (INPUTS / "proteins-wrapped.fasta").read_text()


@pytest.fixture
def write(tmp_path):
    def write(content, name="input"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.filterwarnings("ignore:.*read as text")
@pytest.mark.parametrize("file", sorted(INPUTS.glob("pairs-*")), ids=lambda file: file.name)
def test_every_saved_form_gives_the_clean_pairs(file):
    encoding = "cp1252" if "semicolon" in file.name else None
    assert list(read_pairs(file, encoding=encoding)) == CLEAN


def test_ids_and_labels(write):
    cells = ["1", "0", "1.0", "TRUE", "false", "", "-1"]
    table = "Label,ID,sentence2,sentence1\n" + "".join(f"{cell},007,b,a\n" for cell in cells)
    labels = [1, 0, 1, 1, 0, None, None]
    assert list(read_pairs(write(table))) == [Pair("a", "b", id="007", label=x) for x in labels]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('"label": 2', "label must be 0 or 1"),
        ('"label": "similar"', "say what it means"),
        ('"label": 0.9', "round a probability"),
        ('"lable": 1', "did you mean 'label'"),
        ('"id": [1]', "id must be a string or an integer"),
        ('"sentence1": "again"', "appears twice"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is not used")
def test_a_bad_row_names_its_line(write, row, message):
    good = '{"sentence1": "a", "sentence2": "b"'
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        list(read_pairs(write(f"{good}}}\n{good}, {row}}}\n")))


TEXT = st.text(min_size=1, max_size=20)
NAME = st.none() | TEXT | st.integers(-99, 99)


@pytest.mark.filterwarnings("ignore:.*read as text")
@given(
    st.lists(st.builds(Pair, TEXT, TEXT, id=NAME, id1=NAME, label=st.none() | st.integers(0, 1)))
)
def test_pairs_survive_json_lines(write, pairs):
    lines = "".join(json.dumps(pair.to_dict()) + "\n" for pair in pairs)
    assert list(read_pairs(write(lines))) == pairs


@pytest.mark.parametrize(
    "content",
    [
        WRAPPED,
        WRAPPED.replace("*", "").replace("\n>", ".\n>"),
        gzip.compress(WRAPPED.encode()),
        WRAPPED.replace("\n", "\r\n").encode("utf-8-sig"),
        WRAPPED.replace("\n", "\r").encode("utf-16"),
        "# made today\n\n; a comment\n" + WRAPPED.replace("KQRQ", "KQ RQ\t").replace(">", " > "),
    ],
    ids=["plain", "final dot", "gzip", "Windows", "UTF-16", "spaced"],
)
def test_fasta_as_people_save_it(write, content):
    expected = Pair(CLEAN[0].sentence1, CLEAN[0].sentence2, id1="sp|P00001|A", id2="sp|P00002|B")
    assert list(fasta_pairs(write(content))) == [expected]


def test_the_order_of_fasta_pairs(write):
    queries, database = write(">a\nM\n>b\nK\n>c\nV\n>d\nL\n"), write(">x\nG\n>y\nD\n", "database")
    assert [(p.id1, p.id2) for p in fasta_pairs(queries)] == list(combinations("abcd", 2))
    assert [p.id1 + p.id2 + p.sentence2 for p in fasta_pairs(queries, database)] == [
        query + other for query in "abcd" for other in ("xG", "yD")
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no FASTA records"),
        ("MKV\n>a\nMKV\n", "line 1 comes before any"),
        (">a\nMKV\n>b\n>c\nMKV\n", r"record 2 \('b'\): there are no residues"),
        (">\nMKV\n", "no id"),
        (">P1;a\na kinase\nMKV*\n", "PIR"),
        (">a\nMK-V\n", "residue 3 is '-'"),
        (">a\nMK*V\n", r"residue 3 is '\*'"),
        (">a\nMKV>b\nMKI\n", "'>' stands inside a line"),
        (">a\nMKV*>b\nMKI\n", "'>' stands inside a line"),
        ("@a\nMKV\n+\nIII\n", "FASTQ"),
        (">a\nMKß\n", "residue 3"),
        pytest.param(">a\n" + "M" * 1_000_000 + "*\nK\n", "limit of 1,000,000", id="over-long"),
    ],
)
def test_bad_fasta(write, content, message):
    with pytest.raises(InputError, match=message):
        list(read_fasta(write(content)))


def test_a_database_that_is_replaced_loses_no_pair(write):
    pairs = fasta_pairs(write(">a\nM\n>b\nK\n"), write(">x\nG\n>y\nD\n", "database"))
    first = next(pairs)
    write(">z\nW\n", "database")
    assert [p.id1 + p.id2 for p in (first, *pairs)] == ["ax", "ay", "bx", "by"]


def test_standard_input_is_one_file():
    with pytest.raises(InputError, match="cannot both be standard input"):
        list(fasta_pairs("-", "-"))


@pytest.mark.parametrize(
    ("table", "ids"),
    [
        ("Quality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\ta\tb", ("7", "8")),
        ("qid1\tqid2\tquestion1\tquestion2\tis_duplicate\n7\t8\ta\tb\t1", ("7", "8")),
        ("text_a,text_b,labels\na,b,1.0", (None, None)),
        ("sequence_a,sequence_b,label\na,b,yes", (None, None)),
    ],
    ids=["MRPC", "QQP", "text", "sequence"],
)
def test_the_usual_headers_need_no_mapping(write, table, ids):
    assert list(read_pairs(write(table))) == [Pair("a", "b", id1=ids[0], id2=ids[1], label=1)]


def test_headers_that_leave_a_warn_of_template(write):
    with pytest.raises(InputError, match="given twice"):
        list(read_pairs(write("text_a,seq_a,text_b\na,b,c")))
    with pytest.warns(UserWarning, match="'quality' is not used"):
        assert list(read_pairs(write("sentence1,sentence2,quality\na,b,0.8"))) == [Pair("a", "b")]


def test_labels_in_the_users_own_coding():
    rows = [{"sentence": "a", "label": label} for label in (-1, 1.0, None, "-1")]
    found = read_texts(rows, labels={-1: 0, 1: 1})
    assert list(found) == [Text("a", label=label) for label in (0, 1, None, 0)]
    with pytest.raises(InputError, match=r"row 1: the label 1\.0 is unknown"):
        list(read_texts(rows, labels={"kin": 1}))


@given(st.text(">;*-\n\r\t MKv\0é", max_size=30))
def test_any_text_gives_clean_records_or_an_error(write, text):
    try:
        records = list(read_fasta(write(">" + text)))
    except PinrunError as error:
        assert "input" in str(error)
    else:
        assert all(name and residues and set(residues) <= set("MKV") for name, residues in records)
