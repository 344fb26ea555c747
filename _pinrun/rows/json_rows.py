"""The rows of JSON Lines, and of a JSON document. Only the cells that are used must be sound."""

import json
import re
from collections.abc import Iterator, Mapping

import attrs

from _pinrun.errors import InputError
from _pinrun.rows.schema import UNPARSED, Record, Schema
from _pinrun.rows.text_files import Line, TextFile
from _pinrun.strict_json import Json, RepeatedKeys, decoding, members, require_json

MAX_DOCUMENT_CHARACTERS = 256 << 20

# NaN is how `json.dumps` writes pandas' missing values.
_DECODER = json.JSONDecoder(
    object_pairs_hook=members, parse_constant=lambda name: None if name == "NaN" else float(name)
)
_GAP = re.compile(r"[\s,\ufeff]*")


def starts_document(text: str) -> bool:
    """Whether a first line opens an array of objects, or an object that spans several lines."""
    return bool(re.match(r"\s*(\[\s*([]{]|$)|\{\s*$)", text))


def line_record(line: Line, index: int, where: str, schema: Schema) -> Record:
    try:
        if line.fault:
            raise InputError(line.fault)
        with decoding("the row"):
            row = _DECODER.decode(line.text)
    except InputError as error:
        cells = {UNPARSED: line.text.rstrip("\r\n")}
        return Record(index, where, error=InputError(f"{where}: {error}"), cells=cells)
    return _record(row, index, where, schema)


def document_records(first: Line, file: TextFile, schema: Schema) -> Iterator[Record]:
    """An array, or indented objects one after another as jq prints them. Neither streams."""
    text = "\n" * (first.number - 1) + first.text + file.rest(MAX_DOCUMENT_CHARACTERS)
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise InputError(
            f"{file.name} is JSON of more than {MAX_DOCUMENT_CHARACTERS:,} characters; "
            "save it as JSON Lines, with one object on each line"
        )
    for number, line in enumerate(text.split("\n"), 1) if file.undecodable(text) else ():
        if fault := file.undecodable(line):
            raise InputError(f"{file.name}, line {number}: {fault}")
    index = end = 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        with decoding(file.name):
            value, end = _DECODER.raw_decode(text, gap.end())
        for row in value if isinstance(value, list) else [value]:
            yield _record(row, index, f"{file.name}, row {index}", schema)
            index += 1


def _record(row: Json, index: int, where: str, schema: Schema) -> Record:
    record = schema.record(row, index, where)
    used = {key: cell for key, cell in record.cells.items() if key not in record.unused}
    try:
        if index == 0 and (form := _whole_table(row)):
            raise InputError(f"this is a whole table {form}; save it with orient='records'")
        if isinstance(row, RepeatedKeys) and row.repeated & used.keys():
            row.refuse("the row")
        if isinstance(row, Mapping):
            require_json("the row", used)
    except InputError as error:
        return attrs.evolve(record, fields={}, error=InputError(f"{where}: {error}"))
    return record


def _whole_table(row: Json) -> str | None:
    """Which of the forms of pandas' `to_json` a row is, if it is not one of its records."""
    if not (isinstance(row, Mapping) and row):
        return None
    if set(row) in ({"columns", "data"}, {"columns", "index", "data"}, {"schema", "data"}):
        return "with its header apart"
    keys = [list(member) if isinstance(member, Mapping) else [] for member in row.values()]
    if not all(each and each == keys[0] for each in keys):
        return None
    if all(map(str.isdigit, row)):
        return "by its index"
    return "by columns" if len(keys) > 1 and all(map(str.isdigit, keys[0])) else None
