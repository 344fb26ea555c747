"""The one reader of users' rows: files, told apart by their content, data frames and dicts."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain
from typing import Protocol, TypeAlias

from _pinrun.checks import StrPath, fold, require_choice, short_repr, suggestion
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.frames import arrow_file_records, as_frame, frame_records, is_arrow_file
from _pinrun.rows.json_rows import split_json
from _pinrun.rows.schema import Record as Record
from _pinrun.rows.schema import Schema as Schema
from _pinrun.rows.schema import how_to_map
from _pinrun.rows.sources import is_regular
from _pinrun.rows.table_records import table_records
from _pinrun.rows.tables import DELIMITERS, QUOTINGS, Quoting, TableText, split_cells, width_of
from _pinrun.rows.text_files import Line, scan, source_name, whole_lines

MAX_LINES_BEFORE_HEADER = 50


class Frame(Protocol):
    """A pandas or Polars `DataFrame`, or an Arrow `Table`."""

    @property
    def columns(self) -> object: ...

    @property
    def shape(self) -> object: ...


Table: TypeAlias = StrPath | Frame | Iterable[Mapping[str, object]]


def read_table(
    table: Table, schema: Schema, *, quoting: Quoting = "auto", comments: bool = False
) -> Iterator[Record]:
    """Stream the rows of a file, of standard input for `-`, of a data frame, or of dicts.

    A bad row is yielded with its error and the rest go on; only a fault of the whole table is
    raised. With `comments`, JSON Lines may have lines that start with `#`.
    """
    require_choice("quoting", quoting, QUOTINGS)
    if isinstance(table, str | os.PathLike):
        return _file_records(table, schema, quoting, comments)
    if (frame := as_frame(table)) is not None:
        return frame_records(frame, schema)
    if isinstance(table, Mapping | bytes | io.IOBase) or not isinstance(table, Iterable):
        raise InputTypeError(
            "the table must be a path, a data frame or an iterable of rows, each a dict, "
            f"not {short_repr(table)}"
        )
    return (schema.record(row, index, f"row {index}") for index, row in enumerate(table))


def known_length(table: object) -> int | None:
    """The number of rows, for a progress bar, where it is known without reading them."""
    return len(table) if isinstance(table, Sized) and not isinstance(table, str) else None


def _file_records(
    source: StrPath, schema: Schema, quoting: Quoting, comments: bool
) -> Iterator[Record]:
    name = source_name(source)
    if is_arrow_file(source):
        yield from arrow_file_records(source, schema)
        return
    pieces = scan(source)
    seen: list[Line] = []
    # The first line that only one form can hold decides. What is above it is a title or a bad row.
    for piece in pieces:
        start = piece.text.strip()
        if not start or (comments and start.startswith("#")):
            continue
        seen.append(piece)
        if len(seen) == 1 and (start == "{" or re.match(r'\[\s*([][{"]|\d+\s*,|$)', start)):
            if not _is_a_line_of_its_own(seen, pieces):
                rows = split_json(chain(seen, pieces), name, array=start != "{")
                yield from (_json_record(row, i, name, schema) for i, row in enumerate(rows))
                return
        elif delimiter := _header_delimiter(piece, schema, quoting):
            lines = whole_lines(chain([piece], pieces))
            text = TableText(lines, delimiter, name, quoting, look_ahead=is_regular(source))
            yield from table_records(text, delimiter, name, schema)
            return
        elif not start.startswith("{"):
            if len(seen) > MAX_LINES_BEFORE_HEADER or piece.is_cut:
                break
            continue
        for line in whole_lines(chain(seen, pieces)):
            if line.text.strip() and not (comments and line.text.lstrip().startswith("#")):
                yield _json_record(line, line.number - 1, name, schema)
        return
    if seen:
        raise _no_header(name, seen, schema)


def _no_header(name: str, seen: Sequence[Line], schema: Schema) -> InputError:
    wanted = schema.wanted()
    problem = f"{name} is neither JSON nor a table with a header that names "
    problem += " and ".join(map(repr, wanted))
    if seen[0].fault:
        return InputError(f"{problem} (line {seen[0].number}: {seen[0].fault})")
    if schema.is_header(word.strip('"') for word in seen[0].text.split()):
        return InputError(
            f"{problem} (line {seen[0].number} is parted by spaces); save it with commas or tabs"
        )
    splits = (
        (line, split_cells(line.text[:10_000], delimiter) or [])
        for line in seen[:5]
        for delimiter in DELIMITERS
    )
    line, cells = max(splits, key=lambda split: width_of(split[1]))
    titles = [cell.text[:40] for cell in cells[:20]]
    absent = [field for field in schema.required if field not in schema.find(titles)]
    lacking = [header for header in wanted if fold(header) not in map(fold, titles)]
    if absent and absent[0] in wanted:
        advice = how_to_map(absent[0])
    else:
        advice = suggestion(lacking[0], titles) if lacking else "check its quotes"
    return InputError(f"{problem} (line {line.number} has {titles}); {advice}")


def _is_a_line_of_its_own(seen: list[Line], pieces: Iterator[Line]) -> bool:
    """Tell JSON Lines whose first row is wrongly an array from a file that is one array."""
    if seen[0].is_cut or not seen[0].text.rstrip().endswith("]"):
        return False
    following = next((piece for piece in pieces if piece.text.strip()), None)
    if following:
        seen.append(following)
    return following is not None and following.text.lstrip().startswith(("{", "["))


def _json_record(row: Line, index: int, name: str, schema: Schema) -> Record:
    return schema.parse(row, index, f"{name}, line {row.number}")


def _header_delimiter(line: Line, schema: Schema, quoting: Quoting) -> str | None:
    if line.is_cut or line.text.lstrip().startswith("{"):
        return None
    splits = {
        delimiter: split_cells(line.text, delimiter, quotes=quoting != "none") or []
        for delimiter in DELIMITERS
    }
    fitting = [key for key, cells in splits.items() if schema.is_header(c.text for c in cells)]
    return max(fitting, key=lambda delimiter: len(splits[delimiter]), default=None)
