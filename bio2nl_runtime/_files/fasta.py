"""Proteins from FASTA files, and the pairs that they make."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

import attrs
import numpy as np

from _pinrun.checks import StrPath, is_named_series, require_iterable, short_repr
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.text_files import read_lines, source_name
from bio2nl_runtime._files.pair_tables import ExampleRow, example_of
from bio2nl_runtime._files.spool import spooled
from bio2nl_runtime._pure.pairs import MAX_CHARACTERS, Pair, as_id, require_sentence

_COMMENT_MARKS = (";", "#", "!", "//", "%")


@attrs.frozen
class _Protein:
    id: str
    residues: str
    fault: str | None


def read_fasta(source: StrPath) -> Iterator[tuple[str, str]]:
    """Stream the id and residues of each record of a FASTA file, plain or gzip.

    The id is the header's first word. Residues are upper-cased, and a final `*` is dropped.

    Examples:
        >>> from pathlib import Path
        >>> from bio2nl_runtime import read_fasta
        >>> _ = Path("one.fasta").write_text(">P1 a kinase\\nmktay\\nIAK*\\n")
        >>> dict(read_fasta("one.fasta"))
        {'P1': 'MKTAYIAK'}
    """
    for protein in _proteins(source):
        if protein.fault:
            raise InputError(protein.fault)
        yield protein.id, protein.residues


def fasta_pairs(queries: StrPath, database: StrPath | None = None) -> Iterator[Pair]:
    """Each query with each record of the database; with none, each pair of queries once.

    The records' ids become `id1` and `id2`. The database is copied to a temporary file at the
    start, so memory does not grow with it, and no later change to it can reach the pairs.

    Examples:
        >>> from pathlib import Path
        >>> from bio2nl_runtime import fasta_pairs
        >>> _ = Path("three.fasta").write_text(">a\\nMKV\\n>b\\nMKI\\n>c\\nMGD\\n")
        >>> [(pair.id1, pair.id2) for pair in fasta_pairs("three.fasta")]
        [('a', 'b'), ('a', 'c'), ('b', 'c')]
    """
    examples = map(example_of, fasta_rows(queries, database))
    return (example for example in examples if isinstance(example, Pair))


def fasta_rows(
    queries: StrPath, database: StrPath | None, *, both_ways: bool = False
) -> Iterator[ExampleRow]:
    """A row for each pair, with an error where either of its proteins is bad.

    With no database, `both_ways` pairs each query with the earlier ones as well as the later.
    """
    if queries == database == "-":
        raise InputError("the queries and the database cannot both be standard input")
    with spooled(_proteins(queries if database is None else database)) as others:
        pairs = (
            (number, query, other)
            for number, query in enumerate(others() if database is None else _proteins(queries))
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


def named_sequences(name: str, source: object) -> Iterator[tuple[str | int, str]]:
    """The id and text of each member of a FASTA file, a mapping or a list.

    A member of a list is a text, an id with a text, or a Biopython record.
    """
    if isinstance(source, str) and source.isalpha() and not os.path.lexists(source):
        raise InputTypeError(
            f"{name} must be a list, even of one, or a file, not {short_repr(source)}"
        )
    if is_named_series(source):  # not through a dict, which would drop a repeated id
        source = getattr(source, "items")()  # noqa: B009
    if isinstance(source, str | os.PathLike):
        yield from read_fasta(source)
        return
    members = source.items() if isinstance(source, Mapping) else require_iterable(name, source)
    for index, member in enumerate(members):
        if isinstance(member, tuple | list | np.ndarray):
            if len(member) != 2:
                raise InputTypeError(f"{name}[{index}] must be a text, or an id and a text")
            given, text = member
        else:
            given, text = getattr(member, "id", None), member
        found = as_id(given)
        yield index if found is None else found, require_sentence(f"{name}[{index}]", text)


def _proteins(source: StrPath) -> Iterator[_Protein]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser  # takes 0.3 s

    name = source_name(source)
    records = SimpleFastaParser(_guarded(read_lines(source), name))
    for number, (header, sequence) in enumerate(records, 1):
        record_id = next(iter(header.split()), "")
        residues = sequence.removesuffix("*")
        fault = _fault(record_id, residues)
        where = f"{name}, record {number} ({short_repr(record_id)})" if fault else ""
        yield _Protein(record_id, residues.upper(), fault and f"{where}: {fault}")


def _fault(record_id: str, residues: str) -> str | None:
    if not record_id:
        return "the header has no id"
    if not residues:
        return "there are no residues"
    if len(residues) > MAX_CHARACTERS:
        return f"it is longer than the limit of {MAX_CHARACTERS:,} residues"
    if ">" in residues:
        return (
            "a '>' stands inside a line, as when files without a last line break are joined; "
            "start a new line before it"
        )
    if stray := re.search("[^A-Za-z]", residues):
        return f"residue {stray.start() + 1} is {stray[0]!r}; remove gaps, stops and numbering"
    return None


def _guarded(lines: Iterable[str], name: str) -> Iterator[str]:
    """Biopython would skip any text above the first header, and hold a record of any size."""
    size = None
    for number, line in enumerate(lines, 1):
        text = line.strip()
        if not text or text.startswith(_COMMENT_MARKS if size is None else ";"):
            continue
        if re.match(">(P1|F1|DL|DC|RL|RC|XX);", text):
            raise InputError(f"{name}, line {number}: this is a PIR header; convert it to FASTA")
        if text.startswith(">"):
            size = 0
            yield text
        elif size is None:
            kind = "; it looks like FASTQ" if text.startswith("@") else ""
            raise InputError(
                f"{name} is not FASTA: line {number} comes before any '>' header{kind}"
            )
        elif size <= MAX_CHARACTERS + 1:
            residues = "".join(text.split())
            size += len(residues)
            yield residues
    if size is None:
        raise InputError(f"{name} has no FASTA records")
