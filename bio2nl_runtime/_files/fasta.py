"""The records of a FASTA file."""

import re
from collections.abc import Iterable, Iterator

import attrs

from _pinrun.checks import StrPath, short_repr
from _pinrun.errors import InputError
from _pinrun.rows.text_files import read_lines, source_name
from bio2nl_runtime._pure.pairs import MAX_CHARACTERS
from bio2nl_runtime._pure.sequences import bare_residues

_COMMENT_MARKS = (";", "#", "!", "//", "%")


@attrs.frozen
class FastaRecord:
    id: str
    residues: str
    fault: str | None


class IdAndResidues(tuple[str, str]):
    """A tuple that is known not to be a pair of texts. It pickles as a plain one."""

    def __reduce__(self) -> tuple[type[tuple[str, ...]], tuple[list[str]]]:
        return tuple, (list(self),)


def read_fasta(source: StrPath, *, encoding: str | None = None) -> Iterator[tuple[str, str]]:
    """Stream the id and residues of each record of a FASTA file, plain or gzip.

    The id is the header's first word. Residues are upper-cased, and a final `*` or `.` is dropped.

    Examples:
        >>> from pathlib import Path
        >>> from bio2nl_runtime import read_fasta
        >>> _ = Path("one.fasta").write_text(">P1 a kinase\\nmktay\\nIAK*\\n")
        >>> dict(read_fasta("one.fasta"))
        {'P1': 'MKTAYIAK'}
    """
    for record in fasta_records(source, encoding):
        if record.fault:
            raise InputError(record.fault)
        yield IdAndResidues((record.id, record.residues))


def fasta_records(source: StrPath, encoding: str | None) -> Iterator[FastaRecord]:
    from Bio.SeqIO.FastaIO import SimpleFastaParser  # takes 0.3 s

    name = source_name(source)
    records = SimpleFastaParser(_guarded(read_lines(source, encoding), name))
    for number, (header, sequence) in enumerate(records, 1):
        record_id = next(iter(header.split()), "")
        try:
            if not record_id:
                raise InputError("the header has no id")
            if len(sequence.removesuffix("*")) > MAX_CHARACTERS:
                raise InputError(f"it is longer than the limit of {MAX_CHARACTERS:,} residues")
            record = FastaRecord(record_id, bare_residues(sequence), None)
        except InputError as error:
            fault = f"{name}, record {number} ({short_repr(record_id)}): {error}"
            record = FastaRecord(record_id, "", fault)
        yield record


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
