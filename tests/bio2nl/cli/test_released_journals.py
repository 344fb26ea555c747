"""Journals that release a063435 left after one row of the demo."""

import json
import shutil

import pytest

from tests.bio2nl.support import run
from tests.support import DATA

INPUTS = {
    "pairs": b"sentence1,sentence2,label,text\nMKV,MKI,1,a\nMKV,MGD,0,b\nMKI,MGD,0,c\n",
    "fasta": b">a\nMKV\n>b\nMKI\n>c\nMGD\n",
}

pytestmark = pytest.mark.filterwarnings("ignore:.*is not used")


@pytest.fixture
def resume(tmp_path, capsys):
    def resume(kind, flags):
        journal = DATA / "formats" / f"bio2nl-journal-v1-{kind}.partial"
        shutil.copyfile(journal, tmp_path / "out.jsonl.partial")
        (tmp_path / "input").write_bytes(INPUTS[kind])
        words = [*flags.split(), tmp_path / "input", "--out", tmp_path / "out.jsonl"]
        status, _, err = run(capsys, "predict", "--model-id", "demo", *words)
        return status, err

    return resume


@pytest.mark.parametrize("kind", INPUTS)
def test_it_resumes_under_its_own_options(resume, kind, tmp_path):
    status, err = resume(kind, f"--{kind}")
    assert (status, "resuming after the 1 rows" in err) == (0, True)
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [row["id"] for row in rows] == [0, 1, 2]


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("fasta", "--top-k 1 --fasta"),
        ("pairs", "--column id=text --pairs"),
        ("pairs", "--label 1=0 --label 0=1 --pairs"),
        ("pairs", "--keep text --pairs"),
        ("pairs", "--quoting none --pairs"),
        ("pairs", "--texts"),
    ],
)
def test_an_option_that_changes_the_rows_is_refused(resume, kind, flags):
    status, err = resume(kind, flags)
    assert (status, "other input or options" in err) == (1, True)
