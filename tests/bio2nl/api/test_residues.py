"""Every entry point gives a model the same residues, and refuses what is not for it to read."""

import json
import pickle

import pytest
from Bio.Seq import Seq

from _pinrun.rows.schema import Record
from bio2nl_runtime import (
    InputError,
    LanguageModel,
    Pair,
    PairClassifier,
    PairLayout,
    Study,
    evaluate,
    fasta_pairs,
    read_fasta,
)
from bio2nl_runtime._tasks.rows import score_records
from tests.bio2nl.folders import logits_of, save, save_tokenizer
from tests.bio2nl.support import flags, load, run

FIRST, SECOND = "MKTAYIAKQRQISFVKSHFSRQ", "MKTAYIAKQRQLSFVKAHFSRQ"
DNA = "ATGAGCGGAATCATCTCGAGTGGG"


@pytest.fixture(scope="module")
def language_model():
    return load(model_id="EP-pt0", cls=LanguageModel)


@pytest.fixture
def entry_points(classifier, language_model, tmp_path, capsys):
    """For a text beside `FIRST`, or alone: what each gives, or the error that it reports."""

    def command(text):
        (tmp_path / "in.json").write_text(json.dumps([{"sentence1": FIRST, "sentence2": text}]))
        status, out, err = run(capsys, "predict", *flags(), "--pairs", tmp_path / "in.json")
        return or_raise(status and err) or json.loads(out)["predictions"]

    def worker(text):
        [row] = score_records(classifier, [Record(0, "", {"sentence1": FIRST, "sentence2": text})])
        return or_raise(row.get("error")) or row

    def or_raise(message):
        if message:
            raise InputError(message)

    return {
        "predict": lambda text: classifier.predict([(FIRST, Seq(text))]),
        "margins": lambda text: classifier.margins([(text, FIRST)]).tolist(),
        "compare": lambda text: classifier.compare(FIRST, [text]),
        "search": lambda text: classifier.search([FIRST], [text]),
        "study": lambda text: str(Study.from_pretrained("demo-EP-pt0-*").margins([(FIRST, text)])),
        "command": command,
        "worker": worker,
        "embed": lambda text: classifier.embed([text]).tolist(),
        "score": lambda text: language_model.score([text]),
    }


@pytest.mark.filterwarnings("error")
def test_the_same_residues(entry_points):
    for name, call in entry_points.items():
        assert call("mktayiakqr qlsfvkahfs rq*\n") == call(SECOND), name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DNA, "is DNA or RNA"),
        ("Q9H0H5", "accession"),
        ("proteins.fasta", "names a file"),
        ("MKTAYIAK--QLSFVKAHFSRQ", "gaps"),
        ("V11A", "a name or a mutation"),
    ],
)
def test_what_is_not_for_the_model_to_read(entry_points, text, message):
    for name, call in entry_points.items():
        if text != "V11A" or name not in ("embed", "score"):
            with pytest.raises(InputError, match=message):
                call(text)


def test_fasta_for_score_and_embed(language_model, classifier, tmp_path):
    file = tmp_path / "proteins"
    file.write_bytes(f">g1 caf\xe9\n{FIRST.lower()}.\n>g2\n{SECOND}*\n".encode("cp1252"))
    expected = language_model.score([FIRST, SECOND])
    assert language_model.score(str(file), encoding="cp1252") == expected
    assert language_model.score(read_fasta(file, encoding="cp1252")) == expected
    assert language_model.score({"a": FIRST, "b": SECOND}) == expected
    assert (classifier.embed(file, encoding="cp1252") == classifier.embed([FIRST, SECOND])).all()
    assert classifier.search([FIRST], file, encoding="cp1252")[0][0].id in ("g1", "g2")
    assert [pair.sentence1 for pair in fasta_pairs(file, encoding="cp1252")] == [FIRST]
    with pytest.raises(InputError, match="encoding"):
        language_model.score(file)


def test_one_thing_given_for_another(classifier, language_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my proteins.seq").write_text(f">INS\n{FIRST}\n")
    for call, message in [
        (lambda: classifier.margins(read_fasta("my proteins.seq")), "use fasta_pairs"),
        (lambda: classifier.search(["my proteins.seq"], [FIRST]), "names a file"),
        (lambda: classifier.predict([(FIRST, "my proteins.seq")]), "names a file"),
        (lambda: classifier.embed([(FIRST, SECOND)]), "and no pair"),
        (lambda: classifier.embed([("It runs.", "It ran.")]), "and no pair"),
        (lambda: classifier.embed([None]), "must be a string"),
        (lambda: language_model.score("The river runs."), "must be a list"),
        (lambda: language_model.score([FIRST], encoding="cp1252"), "is for a file"),
        (lambda: classifier.predict([(FIRST, SECOND)], sheet="March"), "are for a file"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    [record] = pickle.loads(pickle.dumps(list(read_fasta("my proteins.seq"))))
    assert (type(record), record) == (tuple, ("INS", FIRST))


def test_a_model_of_ones_own(tmp_path):
    model, tokenizer = save(tmp_path), save_tokenizer(tmp_path)
    layout = PairLayout.from_tokenizer(tmp_path, max_length=99)

    def expected(*pairs):
        return pytest.approx(logits_of(model, tokenizer, pairs, 99).diff()[:, 0].numpy(), abs=1e-4)

    mine = PairClassifier.from_directory(tmp_path, layout=layout)
    assert mine.margins([(DNA, DNA)]) == expected((DNA, DNA))
    with pytest.warns(UserWarning, match="1 of 1 pairs were read as bare capital .* verbatim=True"):
        assert mine.margins([(FIRST.lower(), SECOND)]) == expected((FIRST, SECOND))
    with pytest.raises(InputError, match="mutation.*verbatim=True"):
        mine.margins([(FIRST, "V11A")])
    with pytest.raises(InputError, match="both_orders is for pairs"):
        mine.margins([FIRST], both_orders=True)

    odd = [(" ".join(FIRST), "MKTAYIAK--QLSFVKAHFSRQ"), (FIRST, "V11A")]
    as_written = PairClassifier.from_directory(tmp_path, layout=layout, verbatim=True)
    assert pickle.loads(pickle.dumps(as_written)).margins(odd) == expected(*odd)


def test_the_baseline_reads_the_same_residues():
    pairs = [Pair(FIRST, SECOND.lower(), label=1), Pair(FIRST, "MKTGDLEWPNLVTGCAEELD", label=0)]
    assert evaluate(pairs, {}).baselines["3-mer overlap"].auroc.value == 1


def test_a_result_is_no_condition(classifier):
    [[hit]] = classifier.search([FIRST], [SECOND])
    for result, advice in [(hit, r"\.margin"), (hit.prediction, r"\.predicted_label")]:
        with pytest.raises(TypeError, match=advice):
            bool(result)
