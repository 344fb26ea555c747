"""The tabular output of BLAST, MMseqs2 and DIAMOND: a line for each hit of a query."""

import csv
import re
from collections.abc import Iterator, Sequence

import attrs

from _pinrun.checks import StrPath, fold, short_repr
from _pinrun.errors import InputError
from _pinrun.rows.text_files import read_lines, source_name
from _pinrun.strict_json import Json

# The columns after the two ids, by default and in MMseqs2's `--format-mode 2`. BLAST gives the
# identity in percent and MMseqs2 as a fraction, so it takes neither program's name.
_USUAL = "identity alnlen mismatch gapopen qstart qend tstart tend evalue bits qlen tlen"
_QUERY = {"query", "qseqid", "qacc", "qaccver", "queryid", "queryacc.", "queryacc.ver"}
_TARGET = {"target", "sseqid", "sacc", "saccver", "subjectid", "subjectacc.", "subjectacc.ver"}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+([eE][+-]?0?\d\d?|[eE]-\d{3})?|e-\d+)?", re.ASCII)


@attrs.frozen
class TableHit:
    """One line. `columns` are its cells but for the two ids."""

    where: str
    query: str
    target: str
    columns: dict[str, Json]
    fault: str | None


def read_hits(source: StrPath, encoding: str | None) -> Iterator[TableHit]:
    """The columns are named by a header, by a `# Fields:` comment, or else by their number."""
    file = source_name(source)
    names: list[str] = []
    for number, line in enumerate(read_lines(source, encoding), 1):
        where = f"{file}, line {number}"
        if line.startswith("# Fields:"):
            names = _header(re.split(r",\s*", line.removeprefix("# Fields:").strip()), where)
        if line.startswith("#") or not any(cells := _cells(line)):
            continue
        if _is_header(cells):
            names = _header(cells, where)
            continue
        if not names and (len(cells) < 2 or line.startswith((">", "<", "{"))):
            raise InputError(
                f"{where} is no hit: {short_repr(line.strip())}. Give the table of "
                "`mmseqs easy-search`, or of BLAST with `-outfmt 6`"
            )
        names = names or _names_by_position(cells)
        named = dict(zip(names, cells, strict=False))
        query, target = named.pop("id1", ""), named.pop("id2", "")
        fault = None
        if len(cells) != len(names):
            fault = f"it has {len(cells)} cells, not {len(names)}: {line.strip()!r}"
        columns = {name: _value(named.get(name)) for name in names if name not in ("id1", "id2")}
        yield TableHit(where, query, target, columns, fault)


def _cells(line: str) -> list[str]:
    if "\t" in line:
        return [re.sub(r'^"([^"]*)"$', r"\1", cell.strip()) for cell in line.split("\t")]
    if "," not in line and ";" not in line:
        return line.split()
    delimiter = max(",;", key=line.count)  # `-outfmt 10`, or saved by a spreadsheet
    return [cell.strip() for cell in next(csv.reader([line.strip()], delimiter=delimiter))]


def _is_header(cells: Sequence[str]) -> bool:
    words = set(map(fold, cells))
    return bool(words & _QUERY and words & _TARGET) and not any(map(_NUMBER.fullmatch, cells))


def _header(cells: Sequence[str], where: str) -> list[str]:
    names = list(cells)
    for ours, theirs in [("id1", _QUERY), ("id2", _TARGET)]:
        places = [place for place, name in enumerate(names) if fold(name) in theirs]
        if not places:
            raise InputError(f"{where}: the columns need the query's id and the target's")
        names[places[0]] = ours
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(f"{where}: two columns are called {short_repr(min(repeated))}")
    return names


def _names_by_position(cells: Sequence[str]) -> list[str]:
    is_usual = len(cells) in (12, 14) and all(cell.isdigit() for cell in cells[3:10])
    others = _USUAL.split() if is_usual else [f"column {n + 3}" for n in range(len(cells))]
    return ["id1", "id2", *others[: len(cells) - 2]]


def _value(cell: str | None) -> Json:
    if cell is None or not (number := _NUMBER.fullmatch(cell)):
        return cell
    return float(cell) if number[2] else int(cell)
