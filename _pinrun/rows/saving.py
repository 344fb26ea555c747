"""Saving the user's own rows with new columns beside them, in the format that a name asks for."""

import base64
import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import attrs

from _pinrun.checks import StrPath
from _pinrun.errors import InputError, needs_extra
from _pinrun.rows.batches import batches
from _pinrun.rows.cells import escape_formula, plain
from _pinrun.rows.frames import arrow_type, is_arrow_file, open_arrow_file
from _pinrun.rows.results import Row
from _pinrun.rows.schema import Header
from _pinrun.strict_json import Json, dump_json

Rows = Callable[[], Iterator[Row]]

_DELIMITED = (".csv", ".tsv", ".txt")
_SUFFIXES = (*_DELIMITED, ".jsonl", ".ndjson", ".json", ".parquet")
_GROUP_ROWS = 16_384


class _LongInteger(int):
    """One that an int64 holds, and a float would round."""


class TableFile:
    """How the finished rows of `source` become the file `out`. It is JSON Lines without a suffix.

    Attributes:
        needs_cells: Whether the rows must hold the user's cells. From Parquet to Parquet they are
            copied from the source instead, so that they keep their types.
    """

    def __init__(self, out: StrPath | None, source: StrPath) -> None:
        self._suffix = Path(out).suffix.lower() if out else ""
        if self._suffix and self._suffix not in _SUFFIXES:
            raise InputError(f"the name of {out} must end in one of {', '.join(_SUFFIXES)}")
        if self._suffix == ".parquet":
            with needs_extra("parquet"):
                import pyarrow  # noqa: F401
        self._source = source
        self.needs_cells = not (self._suffix == ".parquet" and is_arrow_file(source))

    def save(
        self, rows: Rows, file: BinaryIO, *, new: Mapping[str, type], header: Header | None = None
    ) -> None:
        """`new` has the type of each added column, and `header` is the source's own."""
        if self._suffix in _DELIMITED:
            _save_delimited(rows, file, new, self._dialect(header))
        elif self._suffix == ".json":
            file.write(b"[")
            for index, row in enumerate(rows()):
                file.write((",\n" if index else "\n").encode() + dump_json(row).encode())
            file.write(b"\n]\n")
        elif self._suffix != ".parquet":
            file.writelines(f"{dump_json(row)}\n".encode() for row in rows())
        elif self.needs_cells:
            _save_parquet(rows, file, new)
        else:
            _extend_parquet(self._source, rows(), file, new)

    def _dialect(self, header: Header | None) -> Header:
        """Text comes back as it was saved, unless it is to change between CSV and TSV."""
        if header is None or header.sheet is not None:
            # Whoever has a workbook has Excel, which recognises UTF-8 only by the mark.
            header = Header(has_mark=header is not None)
        if self._suffix == ".tsv":
            return attrs.evolve(header, delimiter="\t")
        if header.delimiter == "\t" and Path(self._source).suffix.lower() in (".tsv", ".tab"):
            return attrs.evolve(header, delimiter=",")
        return header


def storable(value: object) -> Json:
    """A user's cell as JSON can hold it. Bytes become Base64, and other strangers their text."""
    match value := plain(value):
        case str():
            return value.encode(errors="backslashreplace").decode()
        case None | int():
            return value
        case float() if abs(value) != float("inf"):
            return value
        case Mapping():
            return {str(storable(key)): storable(member) for key, member in value.items()}
        case list():
            return list(map(storable, value))
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)


def _own_columns(rows: Rows, new: Mapping[str, type]) -> dict[str, set[type]]:
    """The user's columns in their order, with the types in each. JSON's rows may all differ."""
    kinds: defaultdict[str, set[type]] = defaultdict(set)
    for row in rows():
        for name, value in row.items():
            kinds[name].add(_kind(value))
    return {name: found - {type(None)} for name, found in kinds.items() if name not in new}


def _kind(value: Json) -> type:
    if type(value) is not int or abs(value) <= 2**53:
        return type(value)
    return _LongInteger if abs(value) < 2**63 else str


def _as_text(value: Json) -> str | None:
    return value if value is None or isinstance(value, str) else dump_json(value)


def _save_delimited(rows: Rows, file: BinaryIO, new: Mapping[str, type], dialect: Header) -> None:
    header = [*_own_columns(rows, new), *new]
    text = io.TextIOWrapper(file, dialect.encoding, newline="")
    try:
        text.write("\ufeff" * dialect.has_mark)
        writer = csv.writer(text, delimiter=dialect.delimiter)
        writer.writerow(map(escape_formula, header))
        for row in rows():
            writer.writerow(escape_formula(_as_text(row.get(name)) or "") for name in header)
    finally:
        text.detach()


def _save_parquet(rows: Rows, file: BinaryIO, new: Mapping[str, type]) -> None:
    """A column that is not all booleans, or all numbers that one type holds, is stored as text."""
    import pyarrow as pa
    from pyarrow import parquet

    def common(kinds: set[type]) -> type:
        fitting = ({bool}, bool), ({int, _LongInteger}, int), ({int, float}, float)
        return next((kind for allowed, kind in fitting if kinds and kinds <= allowed), str)

    types = {name: common(kinds) for name, kinds in _own_columns(rows, new).items()} | dict(new)
    schema = pa.schema({name: arrow_type(kind) for name, kind in types.items()})
    with parquet.ParquetWriter(file, schema) as writer:
        for batch in batches(rows(), _GROUP_ROWS):
            writer.write_table(pa.table(_arrays(batch, types), schema=schema))


def _extend_parquet(
    source: StrPath, rows: Iterator[Row], file: BinaryIO, new: Mapping[str, type]
) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    with open_arrow_file(source) as (schema, parts):
        for name, kind in new.items():
            schema = schema.append(pa.field(name, arrow_type(kind)))
        with parquet.ParquetWriter(file, schema) as writer:
            for group in batches(parts, 16):
                own = pa.Table.from_batches(group)
                added = _arrays(list(islice(rows, own.num_rows)), new)
                writer.write_table(pa.table([*own.columns, *added], schema=schema))


def _arrays(rows: list[Row], types: Mapping[str, type]) -> list[Any]:
    import pyarrow as pa

    def cell(value: Json, kind: type) -> object:
        return _as_text(value) if kind is str or value is None else kind(value)

    return [
        pa.array([cell(row.get(name), kind) for row in rows], arrow_type(kind))
        for name, kind in types.items()
    ]
