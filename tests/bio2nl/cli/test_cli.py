"""The commands: streamed rows, error rows, resuming, and wrong usage."""

import csv
import io
import json
import subprocess
import sys
import time
from itertools import chain

import pytest

from _pinrun.rows.records import Record
from bio2nl_runtime import InputError, PairClassifier, Study, evaluate, read_pairs
from bio2nl_runtime._files.catalog_files import CatalogFiles
from bio2nl_runtime._network.heads import Network
from bio2nl_runtime._tasks.rows import score_records
from tests.bio2nl.support import (
    CASES,
    CLASSIFIER,
    HELD_OUT,
    INPUTS,
    LANGUAGE_MODEL,
    PAIRS,
    TINY,
    flags,
    run,
)
from tests.support import run_module

MESSY = """\
{"id": "=a", "sentence1": "the river", "sentence2": "the sea", "label": 1}
{"id": "b", "sentence1": "<|eos_v2|>", "sentence2": "the sea"}
{"id": "c", "sentence1": "the river"
{"id": "d", "sentence1": "the river", "sentence2": 7}
{"sentence1": "the river", "sentence2": "the hill"}
"""


def rows_of(text):
    return [json.loads(line) for line in text.splitlines()]


def assert_same_rows(found, expected):
    key = "probability_label_1"
    assert [(r["model_id"], r["id"]) for r in found] == [(r["model_id"], r["id"]) for r in expected]
    assert [r.get(key) for r in found] == pytest.approx([r.get(key) for r in expected], abs=1e-4)


@pytest.fixture
def messy(tmp_path):
    (tmp_path / "messy.jsonl").write_text(MESSY)
    return tmp_path / "messy.jsonl"


def test_verify(capsys):
    status, out, _ = run(capsys, "verify", *flags("EP-pt0"))
    assert (status, json.loads(out)) == (
        0,
        {
            "model_id": "EP-pt0",
            "checkpoint_sha256": "20cd5e22b5ca2bbb5a5587021e0f4366e0fa1f3a57ed1c04f251267aa5d1a552",
            "catalog_sha256": CASES["catalog_sha256"],
            "device": "cpu",
            "precision": "float32",
            "verified": True,
        },
    )
    for name, expected in [("demo", "demo-EP-pt0-ft0"), ("demo-EE-pt1", "demo-EE-pt1")]:
        assert json.loads(run(capsys, "verify", "--model-id", name)[1])["model_id"] == expected
    assert len(json.loads(run(capsys, "verify", "--model-id", "demo*")[1])) == 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", *flags("EP-pt0-ft1"), "--checkpoint", TINY / CLASSIFIER], "is pinned"),
        (["verify", *flags("*"), "--checkpoint", TINY / CLASSIFIER], "3 models match"),
        (["predict", *flags("EP-pt0"), "--pairs", HELD_OUT], "is a language model"),
        (["predict", *flags(), "--pairs", "absent.csv"], "cannot read absent.csv"),
        (["predict", *flags(), "--fasta", HELD_OUT], "is not FASTA"),
        (["predict", *flags(), "--pairs", HELD_OUT, "--out", "absent/a.json"], "cannot write"),
        (["evaluate", *flags(), "--pairs", HELD_OUT, "--plot", "roc.gif"], "suffix"),
        (["evaluate", *flags(), "--pairs", HELD_OUT, "--confidence", 95], "--confidence"),
        (["evaluate", *flags(), "--pairs", HELD_OUT, "--contrast", "EP", "ES"], "no mix or model"),
        (["evaluate", *flags(), "--pairs", HELD_OUT, "--groups", "lable"], "did you mean 'label'"),
        (["predict", *flags(), "--pairs", HELD_OUT, "--keep", "error"], "of that name already"),
    ],
)
def test_failures_print_one_line_and_no_result(arguments, message, capsys):
    status, out, err = run(capsys, *arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("verify", "needs --model-id"),
        ("predict --model-id demo", "either --pairs or --fasta"),
        ("predict --model-id demo --pairs a --database b", "--database needs --fasta"),
        ("predict --model-id demo --pairs a --batch-size 0", "positive"),
        ("predict --model-id demo --pairs a --plot b.png", "--plot is for evaluate"),
        ("predict --model-id demo --pairs a --out b.xlsx", "give --format"),
        ("predict --model-id demo* --pairs a --out b.json", "holds one model"),
        ("predict --model-dir a --pairs a", "go together"),
        ('predict --model-dir a --pairs a --layout {"end":null}', "must be stated"),
        ("verify --model-id demo --catalog a", "go together"),
        ("predict --model-id demo --model-id demo-EE-pt0-ft0 --pairs a --out b.json", "one model"),
        ("predict --model-id demo --pairs a --top-k 3", "--top-k needs --fasta"),
        ("predict --model-id demo --fasta a --top-k 3 --format json", "jsonl or csv"),
        ("predict --model-id demo --fasta a --keep b", "--keep needs --pairs"),
        ("predict --model-id demo --pairs a --max-length 9", "needs --model-dir"),
        ("predict --model-id demo --pairs a --label a=2", "NAME=0 or NAME=1"),
        ("predict --model-id demo --pairs a --label a=0 --label a=1", "both meanings"),
        ("predict --model-id demo --pairs a --contrast a b", "is for evaluate"),
        ("predict --model-id demo --pairs a --seed 0", "--seed is for evaluate"),
        ("predict --model-id demo --pairs a --hits b", "--hits needs --fasta"),
        ("predict --model-id demo --pairs a --tokenizer b", "needs --model-dir"),
        ("predict --model-id demo --fasta a --sheet b", "--sheet needs --pairs"),
        ("predict --model-id demo --fasta a --quoting none", "--quoting needs --pairs"),
        ("predict --model-id demo --texts a --both-orders", "--both-orders needs"),
        ("download --model-id demo --dtype int8", "--dtype is for"),
    ],
)
def test_wrong_usage(command, message, capsys):
    status, out, err = run(capsys, *command.split())
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("form", ["json", "jsonl"])
def test_the_input_is_never_overwritten(messy, form, capsys):
    files = ["--pairs", messy, "--out", messy, "--format", form]
    status, _, err = run(capsys, "predict", *flags(), *files)
    assert (status, "is also an input" in err, messy.read_text()) == (1, True, MESSY)


def test_list(capsys):
    status, out, _ = run(capsys, "list", *flags("*-ft?"))
    assert (status, out.split()[::4]) == (0, ["EP-pt0-ft0", "EP-pt0-ft1"])


def test_bad_rows_become_error_rows_for_every_model(messy, classifier, capsys):
    status, out, err = run(capsys, "predict", *flags("EP-*"), "--pairs", messy)
    rows = rows_of(out)
    assert (status, "6 of 10 rows failed" in err) == (1, True)
    assert [row["model_id"] for row in rows] == ["EP-pt0-ft0"] * 5 + ["EP-pt0-ft1"] * 5
    assert [row["id"] for row in rows] == ["=a", "b", 2, "d", 4] * 2
    assert all(f"line {number + 1}:" in rows[number]["error"] for number in (1, 2, 3))
    first, last = classifier.predict([("the river", "the sea"), ("the river", "the hill")])
    assert rows[0] == {"model_id": "EP-pt0-ft0", "id": "=a", "label": 1, **first.to_dict()}
    assert rows[4] == {"model_id": "EP-pt0-ft0", "id": 4, **last.to_dict()}


def test_csv(messy, tmp_path, capsys):
    expected = rows_of(run(capsys, "predict", *flags(), "--pairs", messy, "--out", "-")[1])
    assert run(capsys, "predict", *flags(), "--pairs", messy, "--out", tmp_path / "a.csv")[0] == 1
    rows = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text())))
    assert [row["id"] for row in rows] == ["'=a", "b", "2", "d", "4"]
    assert [row["error"] for row in rows] == [row.get("error", "") for row in expected]
    assert float(rows[4]["probability_label_1"]) == expected[4]["probability_label_1"]
    assert set(rows[0]) >= set(expected[0])


def test_fasta_against_a_database(tmp_path, classifier, capsys):
    (tmp_path / "database").write_text(f">gapped\nMK-V\n>long\n{'W' * 600}\n")
    files = ["--fasta", INPUTS / "proteins-wrapped.fasta", "--database", tmp_path / "database"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.stderr, "isatty", lambda: True)
        status, out, err = run(capsys, "predict", *flags(), *files, "--both-orders")
    rows = rows_of(out)
    assert [(row["id1"][-1], row["id2"], "error" in row) for row in rows] == [
        (query, *other) for query in "AB" for other in [("gapped", True), ("long", False)]
    ]
    assert (status, "2 of 2 pairs were truncated" in err, "it/s" in err) == (1, True, True)
    with pytest.warns(UserWarning, match="truncated"):
        [both] = classifier.margins([("W" * 600, "MKTAYIAKQRQISFVKSHFSRQ")], both_orders=True)
    assert rows[1]["logit_margin_label_1_minus_0"] == pytest.approx(both, abs=1e-4)


def test_good_rows_before_a_damaged_part_are_written(tmp_path, capsys):
    (tmp_path / "queries").write_bytes(b">a\nMKV\n>b\nMKI\n>c\nM\0\n")
    files = ["--fasta", tmp_path / "queries", "--database", INPUTS / "proteins-wrapped.fasta"]
    status, out, err = run(capsys, "predict", *flags(), *files)
    assert (status, [row["id1"] for row in rows_of(out)]) == (1, ["a", "a", "b", "b"])
    assert "line 6" in err


def test_records_in_rows_out(classifier):
    records = [
        Record(7, "row 7", {"sentence1": a, "sentence2": b}) for a, b in [("", "b"), PAIRS[0]]
    ]
    bad, good = score_records(classifier, records)
    assert bad["error"] == "InputError: row 7: sentence1 is empty"
    assert good == {"model_id": "EP-pt0-ft0", "id": 7, **classifier.predict(PAIRS[:1])[0].to_dict()}


@pytest.mark.parametrize("finished", [1, 2, 3])
def test_an_interrupted_run_of_many_models_resumes(finished, messy, tmp_path, capsys, monkeypatch):
    command = ["predict", *flags("EP-*"), "--pairs", messy]
    expected = rows_of(run(capsys, *command)[1])
    command += ["--out", tmp_path / "out.jsonl"]
    classify, load, budget, loaded = (
        Network.classify,
        CatalogFiles.weights,
        iter(range(finished)),
        [],
    )

    def interrupted(*arguments):
        for prediction in classify(*arguments):
            if next(budget, None) is None:
                raise KeyboardInterrupt
            yield prediction

    with monkeypatch.context() as patch:
        patch.setattr(Network, "classify", interrupted)
        assert run(capsys, *command)[0] == 130
    assert not (tmp_path / "out.jsonl").exists()
    assert "other input or options" in run(capsys, *command, "--both-orders")[2]

    monkeypatch.setattr(CatalogFiles, "weights", lambda *a: loaded.append(a[1].id) or load(*a))
    assert "6 of 10 rows failed" in run(capsys, *command)[2]
    assert_same_rows(rows_of((tmp_path / "out.jsonl").read_text()), expected)
    assert loaded == ["EP-pt0-ft0", "EP-pt0-ft1"][finished > 1 :]


@pytest.mark.slow
def test_standard_input_in_a_real_process():
    pairs = (INPUTS / "pairs-excel-unicode.txt").read_bytes()
    done = run_module(
        "bio2nl_runtime", "predict", "--model-id", "demo", "--pairs", "-", stdin=pairs
    )
    predictions = json.loads(done.stdout)["predictions"]
    assert (done.returncode, done.stderr.count("\n"), "is 'NA'" in done.stderr) == (0, 1, True)
    assert (len(predictions), predictions[0]["predicted_label"]) == (3, 1)


@pytest.mark.slow
def test_a_killed_run_resumes(tmp_path, capsys):
    command = ["predict", "--model-id", "demo*", "--pairs", str(HELD_OUT), "--batch-size", "1"]
    expected = rows_of(run(capsys, *command)[1])
    command += ["--out", str(tmp_path / "out.jsonl")]
    journal = tmp_path / "out.jsonl.partial"
    with subprocess.Popen([sys.executable, "-m", "bio2nl_runtime", *command]) as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size > 9000):
            time.sleep(0.01)
        process.kill()
    assert "resuming" in run(capsys, *command)[2]
    assert_same_rows(rows_of((tmp_path / "out.jsonl").read_text()), expected)


def test_repeated_model_flags_all_run(messy, capsys):
    names = ["demo-EE-pt1-ft0", "demo-EP-*", "demo"]
    models = [word for name in names for word in ("--model-id", name)]
    rows = rows_of(run(capsys, "predict", *models, "--pairs", messy)[1])
    expected = ["demo-EE-pt1-ft0", "demo-EP-pt0-ft0", "demo-EP-pt1-ft0"]
    assert [row["model_id"] for row in rows[::5]] == expected
    assert len(json.loads(run(capsys, "verify", *models[:2], *models[4:])[1])) == 2


def test_their_columns_and_labels_are_mapped_and_kept(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("q,t,verdict,family\nMKV,MKI,kin,007\nMKV,,other,PF2\n")
    mapping = ["sentence1=q", "sentence2=t", "label=verdict"]
    words = [word for item in mapping for word in ("--column", item)]
    words += ["--label", "kin=1", "--label", "other=0", "--keep", "family", "--format", "csv"]
    out = run(capsys, "predict", *flags(), "--pairs", tmp_path / "in.csv", *words)[1]
    rows = list(csv.DictReader(io.StringIO(out)))
    assert [(row["family"], row["label"], bool(row["error"])) for row in rows] == [
        ("007", "1", False),
        ("PF2", "0", True),
    ]


def test_a_kept_cell_that_has_shifted_is_not_lost(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("sentence1,sentence2,note\na,b,c\nyes, no,b,mine\n")
    words = ["--pairs", tmp_path / "in.csv", "--keep", "note", "--format", "jsonl"]
    assert "'mine'" in rows_of(run(capsys, "predict", *flags(), *words)[1])[1]["error"]


def test_no_output_replaces_a_file_of_the_model(release, capsys):
    for name in ("model_catalog.json", "config.json", CLASSIFIER, LANGUAGE_MODEL):
        file = release / name
        words = ["--pairs", HELD_OUT, "--out", file, "--format", "json"]
        assert "is also an input" in run(capsys, "predict", *flags(root=release), *words)[2]


def test_a_sheet_or_an_encoding_wherever_a_table_is_read(tmp_path, capsys):
    rows = [["sentence1", "sentence2", "label"], ["café", "tea", 1], ["river", "sea", 0]]
    book = pytest.importorskip("openpyxl").Workbook()
    for name, cells in {"February": rows[:2], "March": rows}.items():
        list(map(book.create_sheet(name).append, cells))
    book.save(tmp_path / "in.xlsx")
    (tmp_path / "in.csv").write_text("\n".join(",".join(map(str, r)) for r in rows), "cp1252")
    study, model = Study.from_pretrained("demo-EP-pt0-ft0"), PairClassifier.from_pretrained("demo")
    expected = model.predict([row[:2] for row in rows[1:]])
    for name, option, value in [("in.xlsx", "sheet", "March"), ("in.csv", "encoding", "cp1252")]:
        file, options = tmp_path / name, {option: value}
        assert (
            model.predict(file, **options) == model.predict(read_pairs(file, **options)) == expected
        )
        assert evaluate(file, study.margins(file, **options), **options).pairs == 2
        words = ["--model-id", "demo", "--pairs", file]
        assert f"--{option}" in run(capsys, "predict", *words)[2]
        found = json.loads(run(capsys, "predict", *words, f"--{option}", value)[1])["predictions"]
        assert [row["encoded_length"] for row in found] == [one.encoded_length for one in expected]


def test_a_worker_advises_no_option_that_it_lacks(classifier):
    record = Record(0, "", {"sentence1": "a", "sentence2": "b", "label": "kin"})
    [row] = score_records(classifier, [record])
    assert row["error"].endswith("not 'kin'; recode the column, or drop it")


def test_bad_rows_in_a_row_are_not_held(classifier):
    read = []
    records = (read.append(i) or Record(i, "", error=InputError("bad")) for i in range(3000))
    good = Record(0, "", {"sentence1": "a", "sentence2": "b"})
    for written, _ in enumerate(score_records(classifier, chain([good], records))):
        assert len(read) - written <= 256
    assert written == 3000


def test_download_alone_lists_the_releases(capsys):
    status, out, _ = run(capsys, "download")
    assert (status, "dnagpt/bio2nl-models" in out, "demo" in out) == (0, True, True)
    assert run(capsys, "--version")[1].startswith("bio2nl_runtime (pinrun ")
