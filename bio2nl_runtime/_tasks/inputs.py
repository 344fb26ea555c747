"""Pairs from where they live: tables, JSON and FASTA."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

import attrs

from _pinrun.checks import StrPath, brief, require_path
from _pinrun.errors import InputError
from _pinrun.files.artifacts import open_regular
from _pinrun.rows.records import Record, read_records
from _pinrun.rows.text_files import read_lines, source_name
from _pinrun.strict_json import Json
from bio2nl_runtime._pure.pairs import MAX_CHARACTERS, Pair

REQUIRED = ("sentence1", "sentence2")
OPTIONAL = ("id", "id1", "id2", "label")

# As people, pandas and spreadsheets write them. -1 is how test sets say "unknown".
_LABELS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1, "-1": None, "none": None}


def read_pairs(source: StrPath) -> Iterator[Pair]:
    """Stream the pairs of a JSON array, JSON Lines, or a table, as people save them.

    Rows have `sentence1` and `sentence2`, and may have `id`, `id1`, `id2` and `label`. A bad row
    raises an `InputError` that names its line. `-` is standard input.

    Examples:
        >>> from pathlib import Path
        >>> from bio2nl_runtime import read_pairs
        >>> _ = Path("pairs.csv").write_text("ID;Sentence1;Sentence2;Label\\n007;MKV;MKI;1\\n")
        >>> list(read_pairs("pairs.csv"))
        [Pair(sentence1='MKV', sentence2='MKI', id='007', id1=None, id2=None, label=1)]
    """
    return map(pair_of, pair_records(source))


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

    The records' ids become `id1` and `id2`. The second file is read again for each query, so
    memory does not grow with either.

    Examples:
        >>> from pathlib import Path
        >>> from bio2nl_runtime import fasta_pairs
        >>> _ = Path("three.fasta").write_text(">a\\nMKV\\n>b\\nMKI\\n>c\\nMGD\\n")
        >>> [(pair.id1, pair.id2) for pair in fasta_pairs("three.fasta")]
        [('a', 'b'), ('a', 'c'), ('b', 'c')]
    """
    return map(pair_of, fasta_records(queries, database))


def pair_records(source: StrPath) -> Iterator[Record]:
    return read_records(source, required=REQUIRED, optional=OPTIONAL)


def pair_of(record: Record) -> Pair:
    if record.error:
        raise record.error
    try:
        fields = {**record.fields, "label": _label(record.fields.get("label"))}
        return Pair(**fields)  # type: ignore[arg-type]  # it checks its own fields
    except InputError as error:
        raise InputError(f"{record.where}: {error}") from None


def _label(value: Json) -> int | None:
    try:
        return _LABELS[str(value).strip().lower()]
    except KeyError:
        raise InputError(f"label must be 0 or 1, not {brief(value)}") from None


@attrs.frozen
class _Protein:
    id: str
    residues: str
    fault: str | None


def fasta_records(queries: StrPath, database: StrPath | None) -> Iterator[Record]:
    """A record for each pair, with an error where either of its proteins is bad."""
    again = queries if database is None else database
    if again == "-":
        raise InputError("this FASTA is read once for each query, so it cannot be standard input")
    open_regular(require_path("the FASTA file", again)).close()
    pairs = (
        (query, other)
        for number, query in enumerate(_proteins(queries), 1)
        for other in islice(_proteins(again), number if database is None else 0, None)
    )
    for index, (query, other) in enumerate(pairs):
        fault = query.fault or other.fault
        texts = {"sentence1": query.residues, "sentence2": other.residues}
        fields = {"id1": query.id, "id2": other.id, **texts}
        error = InputError(fault) if fault else None
        yield Record(index, f"{query.id} with {other.id}", fields, error)


def _proteins(source: StrPath) -> Iterator[_Protein]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser  # takes 0.3 s

    name = source_name(source)
    records = SimpleFastaParser(_guarded(read_lines(source), name))
    for number, (header, sequence) in enumerate(records, 1):
        record_id = next(iter(header.split()), "")
        residues = sequence.removesuffix("*")
        fault = _fault(record_id, residues)
        where = f"{name}, record {number} ({brief(record_id)})" if fault else ""
        yield _Protein(record_id, residues.upper(), fault and f"{where}: {fault}")


def _fault(record_id: str, residues: str) -> str | None:
    if not record_id:
        return "the header has no id"
    if not residues:
        return "there are no residues"
    if len(residues) > MAX_CHARACTERS:
        return f"it is longer than the limit of {MAX_CHARACTERS:,} residues"
    if stray := re.search("[^A-Za-z]", residues):
        return f"residue {stray.start() + 1} is {stray[0]!r}; remove gaps, stops and numbering"
    return None


def _guarded(lines: Iterable[str], name: str) -> Iterator[str]:
    """Biopython would skip any text above the first header, and hold a record of any size."""
    size = None
    for number, line in enumerate(lines, 1):
        text = line.strip()
        if not text or text.startswith(";"):
            continue
        if re.match(">(P1|F1|DL|DC|RL|RC|XX);", text):
            raise InputError(f"{name}, line {number}: this is a PIR header; convert it to FASTA")
        if text.startswith(">"):
            size = 0
            yield text
        elif size is None:
            raise InputError(f"{name} is not FASTA: line {number} comes before any '>' header")
        elif size <= MAX_CHARACTERS + 1:
            residues = "".join(text.split())
            size += len(residues)
            yield residues
    if size is None:
        raise InputError(f"{name} has no FASTA records")
