"""`hits=`: the tables of BLAST and MMseqs2, with their FASTA files."""

import csv
import gzip
import io
import json
import pickle
import shutil
import subprocess
import tracemalloc
from pathlib import Path

import pytest
from Bio import SeqIO

from bio2nl_runtime import InputError, fasta_pairs
from tests.bio2nl.support import flags, run

QUERIES = ">tr|A7TBS3|A7TBS3_NEMVE a protein\nmktayiak*\n>second\nMGDLEW\n"
DATABASE = ">sp|P00001|CYC_HUMAN\nMKTAYLAK\n>NP_000537.3 p53\nMEEPQS\n>gapped\nMK-V\n"
LINES = [
    "A7TBS3 P00001 0.875 8 1 0 1 8 1 8 5.110E-36 127",
    "A7TBS3 NP_000537.3 0.250 4 3 0 2 5 1 4 0.000E+00 20",
    "second P00001 0.500 2 1 0 1 2 1 2 3e-07 9.2",
]
TABLE = "".join(line.replace(" ", "\t") + "\n" for line in LINES)
NAMES = [
    "identity",
    "alnlen",
    "mismatch",
    "gapopen",
    "qstart",
    "qend",
    "tstart",
    "tend",
    "evalue",
    "bits",
]
EXAMPLES = Path("/usr/share/doc/mmseqs2/example-data")


@pytest.fixture
def files(tmp_path):
    def files(table, database=DATABASE):
        for name, content in {"q.fasta": QUERIES, "db.fasta": database, "hits.m8": table}.items():
            (tmp_path / name).write_bytes(content.encode())
        return tmp_path / "q.fasta", tmp_path / "db.fasta", tmp_path / "hits.m8"

    return files


def pairs_of(queries, database, hits):
    return list(fasta_pairs(queries, database, hits=hits))


def predict(capsys, queries, database, hits, *words):
    words = ["--fasta", queries, "--database", database, "--hits", hits, *words]
    return run(capsys, "predict", *flags(), *words)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.replace("\t", ","),
        TABLE.replace("P00001", '"P00001"'),
        "\ufeff" + TABLE.replace("\n", "\r\n\r\n"),
        "\t".join(["query", "target", *NAMES]) + "\n" + TABLE,
        f"# BLASTP\n# Fields: query acc.ver, subject acc.ver, {', '.join(NAMES)}\n{TABLE}# done\n",
    ],
    ids=["plain", "commas", "quotes", "Windows", "header", "comments"],
)
def test_only_the_hits_are_paired_and_they_keep_their_columns(files, table):
    pairs = pairs_of(*files(table))
    assert [(p.id1, p.id2, p.sentence1, p.sentence2) for p in pairs] == [
        ("A7TBS3", "P00001", "MKTAYIAK", "MKTAYLAK"),
        ("A7TBS3", "NP_000537.3", "MKTAYIAK", "MEEPQS"),
        ("second", "P00001", "MGDLEW", "MKTAYLAK"),
    ]
    for pair, line in zip(pairs, LINES, strict=True):
        assert pair.hit == dict(zip(NAMES, map(float, line.split()[2:]), strict=True))
        assert pair.to_dict()["evalue"] == pair.hit["evalue"]
    assert {pickle.loads(pickle.dumps(pair)) for pair in pairs} == set(pairs)


def test_columns_of_the_users_choice(files):
    [named] = pairs_of(*files("pdb\ttarget\tquery\n1E10\tP00001\tsecond\n"))
    assert (named.id1, named.id2, named.hit) == ("second", "P00001", {"pdb": "1E10"})
    [unnamed] = pairs_of(*files("second\tP00001\t007\t1e-3\n"))
    assert unnamed.hit == {"column 3": "007", "column 4": 0.001}


@pytest.mark.parametrize(
    ("header", "printed"),
    [
        ("sp|P1|A", "sp|P1|A"),
        ("P1", "sp|P1|A"),
        ("sp|P1-2|A", "P1-2"),
        ("gi|12|ref|NP_5.3|", "NP_5.3"),
        ("NP_5.3", "ref|NP_5.3|"),
        ("NP_5.3", "NP_5"),
        ("pdb|1ABC|A", "1ABC_A"),
        ("pdb|1ABC|A", "1ABC"),
        ("gnl|lab|x7", "x7"),
        ("UniRef90_Q1", "Q1"),
    ],
)
def test_ids_as_programs_print_them(files, header, printed):
    [pair] = pairs_of(*files(f"second\t{printed}\n", f">sp|P2|A\nWW\n>{header}\nMK\n"))
    assert pair.sentence2 == "MK"


def test_a_whole_id_comes_before_an_accession(files):
    assert pairs_of(*files("second\tP1\n", ">sp|P1|A\nWW\n>P1\nMK\n"))[0].sentence2 == "MK"


@pytest.mark.parametrize(
    ("table", "database", "message"),
    [
        ("second\tP00001\nthird\tP9\n", DATABASE, "line 2: .*q.fasta has no record 'third'.*'P9'"),
        ("second\tNP_000537.2\n", DATABASE, "no record 'NP_000537.2'"),
        ("second\tsp|P9|CYC_HUMAN\n", DATABASE, "no record"),
        ("second\tgapped\n", DATABASE, "residue 3 is '-'"),
        ("second\ta\n", ">a\nMK\n>a\nWW\n", "whose residues differ"),
        ("second\tP1\n", ">sp|P1|A\nMK\n>tr|P1|B\nWW\n", "whose residues differ"),
        (TABLE + "second\tP00001\t0.5\n", DATABASE, "line 4: it has 3 cells, not 12"),
        (DATABASE, DATABASE, "line 1 is no hit"),
    ],
)
def test_what_cannot_be_paired_is_named(files, table, database, message):
    with pytest.raises(InputError, match=message):
        pairs_of(*files(table, database))


def test_the_command_keeps_the_columns_of_every_hit(files, classifier, capsys):
    expected = classifier.margins(pairs_of(*files(TABLE)))
    table = TABLE + "second\t=P9\t" + "\t".join("1" * 10) + "\n"
    status, out, _ = predict(capsys, *files(table), "--format", "csv")
    *good, bad = csv.DictReader(io.StringIO(out))
    assert [float(row["logit_margin_label_1_minus_0"]) for row in good] == pytest.approx(expected)
    assert (status, [row["bits"] for row in [*good, bad]]) == (1, ["127", "20", "9.2", "1"])
    assert (bad["id2"], "no record '=P9'" in bad["error"]) == ("'=P9", True)

    best = map(json.loads, predict(capsys, *files(TABLE), "--top-k", 1)[1].splitlines())
    assert [row["bits"] for row in best] == [[127, 20][expected[:2].argmax()], 9.2]


def test_what_the_command_refuses(files, capsys):
    assert "not together" in predict(capsys, *files(TABLE * 2), "--top-k", 1)[2]
    assert "of that name" in predict(capsys, *files("query\ttarget\terror\nsecond\tP00001\tx\n"))[2]
    *_, hits = paths = files(TABLE)
    assert "also an input" in predict(capsys, *paths, "--out", hits, "--format", "csv")[2]


@pytest.mark.slow
def test_memory_grows_with_neither_the_hits_nor_the_database(files):
    def peak(count):
        table = "".join(f"second\tp{n}\n" for n in range(count))
        *fasta, hits = files(table, "".join(f">p{n}\n{'MK' * 200}\n" for n in range(count)))
        tracemalloc.start()
        assert sum(1 for _ in fasta_pairs(*fasta, hits=hits)) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(500) + 100_000 > peak(3000)


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("mmseqs") and EXAMPLES.exists()), reason="needs MMseqs2")
def test_a_real_search_agrees_with_the_sequences_that_mmseqs_prints(tmp_path):
    with gzip.open(EXAMPLES / "QUERY.fasta.gz", "rt") as file:
        SeqIO.write(list(SeqIO.parse(file, "fasta"))[:100], tmp_path / "q.fasta", "fasta")
    words = "easy-search q.fasta q.fasta hits.m8 tmp -s 1 -k 5 --threads 1 --format-mode 4"
    words += " --format-output target,query,evalue,qseq,tseq"
    subprocess.run(["mmseqs", *words.split()], cwd=tmp_path, check=True, capture_output=True)
    pairs = pairs_of(tmp_path / "q.fasta", None, tmp_path / "hits.m8")
    assert len(pairs) > 50
    assert all((p.sentence1, p.sentence2) == (p.hit["qseq"], p.hit["tseq"]) for p in pairs)
