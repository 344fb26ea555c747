"""The best of a database for each query, against sorting all the margins."""

import json
import tracemalloc

import numpy as np
import pytest
from Bio import SeqIO

from _pinrun.rows.results import Results
from bio2nl_runtime import InputError, read_pairs
from bio2nl_runtime._network.heads import Network
from tests.bio2nl.support import HELD_OUT, flags, run

PROTEINS = {f"p{i}": pair.sentence1 for i, pair in enumerate(list(read_pairs(HELD_OUT))[:12])}
QUERIES = dict(list(PROTEINS.items())[:3])


@pytest.fixture
def fasta(tmp_path):
    def write(name, records):
        (tmp_path / name).write_text("".join(f">{key}\n{text}\n" for key, text in records.items()))
        return tmp_path / name

    return write


def ranked(classifier, query, database, top_k):
    margins = classifier.margins([(query, text) for text in database.values()])
    return [list(database)[index] for index in np.argsort(-margins)[:top_k]]


def test_each_form_of_database_gives_the_best_in_order(classifier, fasta):
    expected = [ranked(classifier, query, PROTEINS, 4) for query in QUERIES.values()]
    file = fasta("database", PROTEINS)
    for database in (PROTEINS, file, iter(PROTEINS.items()), SeqIO.parse(file, "fasta")):
        found = classifier.search(QUERIES, database, top_k=4)
        assert [[hit.id for hit in hits] for hits in found] == expected
    assert (found[1][0].query_id, found[1][0].sequence) == ("p1", PROTEINS[expected[1][0]])
    [hits] = classifier.search([QUERIES["p0"]], list(PROTEINS.values()), top_k=99)
    assert (len(hits), hits[0].query_id, f"p{hits[0].id}") == (12, 0, expected[0][0])


def test_a_bad_record_is_named_before_any_is_scored(classifier, monkeypatch):
    monkeypatch.delattr(Network, "classify")
    with pytest.raises(InputError, match=r"database\['z'\] contains the reserved token"):
        classifier.search(QUERIES, PROTEINS | {"z": "<|eos_v2|>"})


@pytest.mark.slow
def test_memory_does_not_grow_with_the_database(classifier):
    def peak(count):
        tracemalloc.start()
        classifier.search(["M"], ((f"{i:>2000}", "K") for i in range(count)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(3000) < peak(600) + 200_000


def rows_of(text):
    return [(row["id1"], row["id2"], "error" in row) for row in map(json.loads, text.splitlines())]


def test_the_command_without_a_database_searches_all_the_others(classifier, fasta, capsys):
    out = run(capsys, "predict", *flags(), "--fasta", fasta("all", QUERIES), "--top-k", 5)[1]
    assert rows_of(out) == [
        (name, hit, False)
        for name, query in QUERIES.items()
        for hit in ranked(classifier, query, {k: v for k, v in QUERIES.items() if k != name}, 5)
    ]


@pytest.mark.parametrize("finished", [4, 6, 11])
@pytest.mark.slow
def test_an_interrupted_search_resumes(finished, classifier, fasta, tmp_path, capsys, monkeypatch):
    database = fasta("database", PROTEINS | {"gapped": "MK-V"})
    words = ["predict", *flags("*-ft?"), "--fasta", fasta("queries", QUERIES)]
    words += ["--database", database, "--top-k", 2]
    expected = rows_of(run(capsys, *words)[1])
    best = ranked(classifier, QUERIES["p0"], PROTEINS, 2)
    assert expected[:3] == [("p0", "gapped", True), *(("p0", hit, False) for hit in best)]

    write, classify, scored = Results.write, Network.classify, []

    def interrupted(results, row):
        if results.done == finished:
            raise KeyboardInterrupt
        write(results, row)

    words += ["--out", tmp_path / "out.jsonl"]
    with monkeypatch.context() as patch:
        patch.setattr(Results, "write", interrupted)
        assert run(capsys, *words)[0] == 130
    assert "other input or options" in run(capsys, *words, "--both-orders")[2]
    monkeypatch.setattr(Network, "classify", lambda *a: scored.append(a) or classify(*a))
    run(capsys, *words)
    assert rows_of((tmp_path / "out.jsonl").read_text()) == expected
    assert len(scored) == 6 - finished // 3


def test_a_series_gives_its_index_as_ids(classifier):
    database = pytest.importorskip("pandas").Series(PROTEINS)
    [hits] = classifier.search([QUERIES["p0"]], database, top_k=3)
    assert [hit.id for hit in hits] == ranked(classifier, QUERIES["p0"], PROTEINS, 3)


def test_a_lone_sequence_is_not_taken_for_a_file(classifier):
    with pytest.raises(InputError, match="queries must be a list, even of one"):
        classifier.search(QUERIES["p0"], PROTEINS)
