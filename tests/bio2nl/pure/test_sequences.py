import pytest

from bio2nl_runtime._pure.sequences import Oddity, oddity

PROTEIN = "MKTAYIAKQRQISFVKSHFSRQ"


@pytest.mark.parametrize(
    "text",
    [
        ">sp|P1|A\nMKTAYIAKQRQ",
        "MKTAYIAKQRQ\r\nISFVKSHF",
        "MKTAYIAKQR QISFVKSHFS RQ",
        "  1 mktayiakqr qisfvkshfs rq",
        f"{PROTEIN}*",
        f" {PROTEIN}",
        f"{PROTEIN * 40}*",
        "MKTAY--IAKQRQ..ISFVK",
        "MKTAYIakqrqisFVKSHFSRQ",
        PROTEIN.lower(),
        " ".join(PROTEIN),
        "Met-Lys-Thr-Ala-Tyr-Ile",
        "MetLysThrAlaTyrIle",
    ],
    ids=lambda text: text[:30],
)
def test_residues_that_are_not_bare_capitals(text):
    assert oddity(text) is Oddity.PASTED


@pytest.mark.parametrize(
    "text", ["ATGAGCGGAATCATC", "augagcggaaucauc", "ATG AGC GGA ATC", "ATGAGCNNNNGGAATCATCRAGT"]
)
def test_nucleotides(text):
    assert oddity(text) is Oddity.NUCLEOTIDES


@pytest.mark.parametrize(
    "text",
    [
        PROTEIN,
        "GAGAGSGAGAGSGAGAGSGAAGY",
        "> 5 is the answer",
        "NASA AND THE MOON",
        "The river\nruns.",
        "The cat can act.",
        "characteristically",
        "Internationalization considerations.",
        "( [ ] ) { }",
        "1234567890 1234567890",
    ],
)
def test_proteins_and_prose_pass(text):
    assert oddity(text) is None
