"""Looking up the records of a FASTA file by the ids that search programs print for them."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache

from _pinrun.checks import short_repr
from _pinrun.errors import FileAccessError, InputError
from bio2nl_runtime._files.fasta import FastaRecord

# NCBI's and UniProt's ids begin with a database's tag, as in `tr|A7TBS3|A7TBS3_NEMVE`.
_TAGGED = re.compile(r"(?:gi\|\d+\|)?(?:(?:gnl|pat)\|[^|]*|[a-z]{2,3})\|+([^|]+)\|?([^|]*)")


def accessions(record_id: str) -> list[str]:
    """What a program may print in place of a whole id."""
    if not (tagged := _TAGGED.match(record_id)):
        return re.findall(r"^UniRef\d+_(.+)", record_id)
    return [f"{tagged[1]}_{tagged[2]}", tagged[1]] if "pdb|" in record_id else [tagged[1]]


@contextmanager
def indexed(records: Iterable[FastaRecord], file: str) -> Iterator[Callable[[str], str]]:
    """Give a function from an id to its residues. The index is a temporary file, of any size."""
    with closing(sqlite3.connect("", check_same_thread=False)) as index:
        try:
            index.execute("CREATE TABLE records (id, residues, fault)")
            index.execute("CREATE TABLE names (name, rank, record)")
            for record in records:
                values = record.id, record.residues, record.fault
                row = index.execute("INSERT INTO records VALUES (?, ?, ?)", values).lastrowid
                names = [record.id, *accessions(record.id)]
                unversioned = [
                    name.rpartition(".")[0] for name in names if re.search(r"\.\d+$", name)
                ]
                ranked = [(name, rank, row) for rank, name in enumerate(names + unversioned)]
                index.executemany("INSERT INTO names VALUES (?, ?, ?)", ranked)
            index.execute("CREATE INDEX by_name ON names (name, rank)")
        except sqlite3.OperationalError as error:
            raise FileAccessError(f"cannot write a temporary index of {file}: {error}") from None

        @lru_cache(maxsize=8)
        def residues(wanted: str) -> str:
            for name in [wanted, *accessions(wanted)]:
                if found := index.execute(_MATCHES, [name, name]).fetchall():
                    return _only(found, wanted, file)
            raise InputError(f"{file} has no record {wanted!r}")

        yield residues


# A record with that very id comes before any that only has it as its accession.
_MATCHES = """
    SELECT min(id), residues, fault FROM names JOIN records ON records.rowid = record
    WHERE name = ? AND (rank = 0 OR NOT EXISTS (SELECT 1 FROM names WHERE name = ? AND rank = 0))
    GROUP BY residues, fault LIMIT 2
"""


def _only(found: list[tuple[str, str, str | None]], wanted: str, file: str) -> str:
    (_, residues, fault), *others = found
    if others:
        ids = " and ".join(short_repr(record[0]) for record in found)
        raise InputError(f"{wanted!r} could be {ids} of {file}, whose residues differ")
    if fault:
        raise InputError(fault)
    return residues
