"""The pairs that the proteins of FASTA files make: all of them, or the hits of a search."""

from collections.abc import Iterator
from contextlib import ExitStack

from _pinrun.checks import StrPath
from _pinrun.errors import InputError
from _pinrun.rows.text_files import source_name
from _pinrun.strict_json import Json
from bio2nl_runtime._files.fasta import fasta_records
from bio2nl_runtime._files.fasta_index import indexed
from bio2nl_runtime._files.hit_tables import read_hits
from bio2nl_runtime._files.pair_tables import ExampleRow, example_of
from bio2nl_runtime._files.spool import spooled
from bio2nl_runtime._pure.pairs import Pair


def fasta_pairs(
    queries: StrPath,
    database: StrPath | None = None,
    *,
    hits: StrPath | None = None,
    encoding: str | None = None,
) -> Iterator[Pair]:
    """Each query with each record of the database; with none, each pair of queries once.

    The records' ids become `id1` and `id2`. The database is copied to a temporary file at the
    start, so memory does not grow with it, and no later change to it can reach the pairs.

    Args:
        queries: A FASTA file.
        database: Another.
        hits: The table that BLAST or MMseqs2 wrote for those files. Only its pairs are given, in
            its order, with its ids, and with its other columns as `hit`.
        encoding: That of the files, if not UTF-8.

    Examples:
        >>> from pathlib import Path
        >>> from bio2nl_runtime import fasta_pairs
        >>> _ = Path("three.fasta").write_text(">a\\nMKV\\n>b\\nMKI\\n>c\\nMGD\\n")
        >>> [(pair.id1, pair.id2) for pair in fasta_pairs("three.fasta")]
        [('a', 'b'), ('a', 'c'), ('b', 'c')]
        >>> _ = Path("hits.m8").write_text("query\\ttarget\\tevalue\\nb\\ta\\t1e-5\\n")
        >>> [(pair.sentence1, pair.hit) for pair in fasta_pairs("three.fasta", hits="hits.m8")]
        [('MKI', {'evalue': 1e-05})]
    """
    examples = map(example_of, fasta_rows(queries, database, hits, encoding))
    return (example for example in examples if isinstance(example, Pair))


def fasta_rows(
    queries: StrPath,
    database: StrPath | None,
    hits: StrPath | None,
    encoding: str | None,
    *,
    both_ways: bool = False,
) -> Iterator[ExampleRow]:
    """A row for each pair, with an error where either of its proteins is bad or absent.

    With no database, `both_ways` pairs each query with the earlier ones as well as the later.
    """
    if [queries, database, hits].count("-") > 1:
        raise InputError("two of the files cannot both be standard input")
    if hits is None:
        return _all_rows(queries, database, encoding, both_ways)
    return _hit_rows([queries] if database is None else [queries, database], hits, encoding)


def _all_rows(
    queries: StrPath, database: StrPath | None, encoding: str | None, both_ways: bool
) -> Iterator[ExampleRow]:
    with spooled(fasta_records(queries if database is None else database, encoding)) as others:
        asked = others() if database is None else fasta_records(queries, encoding)
        pairs = (
            (number, query, other)
            for number, query in enumerate(asked)
            for place, other in enumerate(others())
            if database is not None or place > number or (both_ways and place < number)
        )
        for index, (number, query, other) in enumerate(pairs):
            fault = query.fault or other.fault
            example = (
                InputError(fault)
                if fault
                else Pair(query.residues, other.residues, id1=query.id, id2=other.id)
            )
            ids = {"id1": query.id, "id2": other.id}
            yield ExampleRow(index, f"{query.id} with {other.id}", ids, example, number)


def _hit_rows(files: list[StrPath], hits: StrPath, encoding: str | None) -> Iterator[ExampleRow]:
    with ExitStack() as stack:
        lookups = []
        for index, hit in enumerate(read_hits(hits, encoding)):
            if not index:  # only now, so that a wrong table is refused before a long wait
                lookups = [
                    stack.enter_context(indexed(fasta_records(file, encoding), source_name(file)))
                    for file in files
                ]
            texts, faults = [], [hit.fault] if hit.fault else []
            for residues, name in [(lookups[0], hit.query), (lookups[-1], hit.target)]:
                try:
                    texts.append(residues(name))
                except InputError as error:
                    faults.append(str(error))
            example = (
                InputError(f"{hit.where}: {'; '.join(dict.fromkeys(faults))}")
                if faults
                else Pair(texts[0], texts[1], id1=hit.query, id2=hit.target, hit=hit.columns)
            )
            known: dict[str, Json] = {"id1": hit.query, "id2": hit.target, **hit.columns}
            yield ExampleRow(index, hit.where, known, example, hit.query)
