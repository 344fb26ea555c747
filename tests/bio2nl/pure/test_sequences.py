import pytest

from bio2nl_runtime import InputError
from bio2nl_runtime._pure.sequences import cleaned, is_name, is_nucleotides

PROTEIN = "MKTAYIAKQRQISFVKSHFSRQ"


@pytest.mark.parametrize(
    "text",
    [
        f">sp|P1|A a kinase\n{PROTEIN[:15]}\n{PROTEIN[15:]}\n",
        "MKTAYIAKQRQ\r\nISFVKSHFSRQ",
        "MKTAYIAKQR QISFVKSHFS RQ",
        "mktayiakqr qisfvkshfs rq",
        "MKTAY IAKQR QISFV KSHFS RQ",
        "MKTA YIAKQRQISFVKSHFSRQ",
        f"{PROTEIN}*",
        f"{PROTEIN}.",
        f" {PROTEIN}\xa0",
        "MKTAYIakqrqisFVKSHFSRQ",
        PROTEIN.lower(),
        PROTEIN.title(),
        " ".join(PROTEIN),
        " ".join(PROTEIN.lower()),
    ],
)
def test_residues_become_bare_capitals(text):
    assert cleaned(text) == PROTEIN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MKTAY--IAKQRQ..ISFVK", "residue 6 is '-'"),
        (f"{PROTEIN * 40}*{PROTEIN}", r"residue 881 is '\*'"),
        ("  1 mktayiakqr qisfvkshfs rq", "numbering"),
        (f">a\n{PROTEIN}\n>b|c\n{PROTEIN}", "a cell, of its own"),
        ("Met-Lys-Thr-Ala-Tyr-Ile", "three-letter"),
        ("MetLysThrAlaTyrIle", "three-letter"),
        *((name, "accession") for name in ["P69905", "A0A024R161", "NP_000537.3", "tr|A7TBS3|A"]),
        *((name, "a file") for name in ["db.fasta", "data/q.fa.gz", "/my data/pairs.csv"]),
    ],
)
def test_what_cannot_be_made_so_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        cleaned(text)


@pytest.mark.parametrize(
    "text", ["ATGAGCGGAATCATC", "augagcggaaucauc", "ATG AGC GGA ATC", "ATGAGCNNNNGGAATCATCRAGT"]
)
def test_nucleotides(text):
    assert is_nucleotides(cleaned(text))


@pytest.mark.parametrize(
    "text",
    [
        PROTEIN,
        "GAGAGSGAGAGSGAGAGSGAAGY",
        "> 5 is the answer",
        "> a quote\nand the reply",
        "NASA AND THE MOON",
        "INTERESTING PERSPECTIVE.",
        "The river\nruns.",
        "The cat can act.",
        "the cat ate the rat and the hen",
        "cat " * 20,
        "a" * 100,
        "accountant",
        "Kirkpatrick",
        "characteristically",
        "Internationalization considerations.",
        "How do I open pairs.csv",
        f"Is {PROTEIN} a kinase",
        "( [ ] ) { }",
        "1234567890 1234567890",
    ],
)
def test_proteins_and_prose_are_left_alone(text):
    assert (cleaned(text), is_nucleotides(text)) == (text, False)


def test_names():
    assert all(map(is_name, ["V11A", "V11A K12R", "p.Val11Ala", "g1.t1", "query", "None", "nan"]))
    assert all(map(is_name, ["mktay", "M K T", "MK*"]))
    assert not any(map(is_name, ["K", "MKVLA", "The river runs.", "In 2026 it rose"]))
