"""The one reader of users' rows: a JSON array, JSON Lines or a table, told apart by content."""

import difflib
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain

import attrs

from _pinrun.checks import StrPath, brief
from _pinrun.errors import InputError
from _pinrun.rows.json_rows import split_json
from _pinrun.rows.tables import DELIMITERS, split_cells, split_rows
from _pinrun.rows.text_files import Line, scan, source_name, whole_lines
from _pinrun.strict_json import Json, parse_json

MAX_LINES_BEFORE_HEADER = 50

_MAX_WARNINGS = 10


@attrs.frozen
class Record:
    """One row of input, good or bad.

    Attributes:
        index: Its place, from 0: the line in JSON Lines, the row elsewhere.
        where: Its file and line, for messages.
        fields: The known fields that it has, under their proper names. An empty cell is absent.
        error: What is wrong with it. `fields` then holds what could be read, such as an id.
        tabular: Whether it came from a table, where every value is text.
    """

    index: int
    where: str
    fields: Mapping[str, Json] = attrs.field(factory=dict)
    error: InputError | None = None
    tabular: bool = False


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]", "", name[:100]).casefold()


class Schema:
    """The fields that a row may have. Case, spaces, `-` and `_` in their names do not matter."""

    def __init__(self, required: Collection[str], optional: Collection[str] = ()) -> None:
        self.required = tuple(required)
        self._known = {_fold(name): name for name in (*required, *optional)}
        self._ignored: set[str] = set()

    def is_header(self, cells: Iterable[str]) -> bool:
        return set(map(_fold, self.required)) <= set(map(_fold, cells))

    def count_known(self, cells: Iterable[str]) -> int:
        return len(self._known.keys() & map(_fold, cells))

    def name_fields(self, keys: Iterable[str], where: str, *, warn: bool = True) -> dict[str, str]:
        """The proper name of each known key. Others are ignored, unless they look misspelt."""
        names: dict[str, str] = {}
        unknown = []
        for key in keys:
            name = self._known.get(_fold(key))
            if name is None:
                unknown.append(key)
            elif name in names.values():
                raise InputError(f"{where}: {name!r} is given twice; keep one")
            else:
                names[key] = name
        absent = tuple(name for name in self._known.values() if name not in names.values())
        for key in filter(None, unknown):
            if meant := _misspelt(key[:100], absent):
                raise InputError(
                    f"{where}: unknown field {brief(key)}; did you mean {meant!r}? "
                    "If not, rename it"
                )
            if warn and key not in self._ignored and len(self._ignored) < _MAX_WARNINGS:
                self._ignored.add(key)
                warnings.warn(f"{where}: the field {brief(key)} is not used", stacklevel=2)
        return names

    def parse(self, row: Line, index: int, where: str) -> Record:
        """Check the text of one JSON row."""
        try:
            if row.fault:
                raise InputError(row.fault)
            value = parse_json(row.text, "the row")
        except InputError as error:
            return Record(index, where, error=InputError(f"{where}: {error}"))
        return self.record(value, index, where)

    def record(self, row: object, index: int, where: str, *, tabular: bool = False) -> Record:
        """Check one parsed row."""
        if not (isinstance(row, Mapping) and all(isinstance(key, str) for key in row)):
            error = InputError(f"{where}: a row must be a JSON object, not {brief(row)}")
            return Record(index, where, error=error)
        fields = {self._known[name]: row[key] for key in row if (name := _fold(key)) in self._known}
        try:
            self.name_fields(row, where)
            if missing := [name for name in self.required if name not in fields]:
                raise InputError(f"{where}: the row has no {' and no '.join(map(repr, missing))}")
        except InputError as error:
            return Record(index, where, fields, error, tabular)
        return Record(index, where, fields, None, tabular)


@lru_cache(maxsize=256)
def _misspelt(key: str, names: tuple[str, ...]) -> str | None:
    # Short names are left out: `idx` is a column of its own, not a misspelt `id`.
    candidates = {_fold(name): name for name in names if len(name) > 3}
    close = difflib.get_close_matches(_fold(key), candidates, n=1, cutoff=0.8)
    return candidates[close[0]] if close else None


def read_records(
    source: StrPath,
    *,
    required: Collection[str],
    optional: Collection[str] = (),
    comments: bool = False,
) -> Iterator[Record]:
    """Stream the rows of a file, or of standard input for `-`.

    A bad row is yielded with its error and the rest go on; only a fault of the whole file is
    raised. With `comments`, JSON Lines may have lines that start with `#`.
    """
    name, schema = source_name(source), Schema(required, optional)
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
        elif delimiter := _header_delimiter(piece, schema):
            yield from _table(whole_lines(chain([piece], pieces)), delimiter, name, schema)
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
        cause = seen[0].fault or f"it reads {brief(seen[0].text.strip())}"
        raise InputError(
            f"{name} is neither JSON nor a table with a header that names "
            f"{' and '.join(map(repr, schema.required))} (line {seen[0].number}: {cause})"
        )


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


def _header_delimiter(line: Line, schema: Schema) -> str | None:
    if line.is_cut or line.text.lstrip().startswith("{"):
        return None
    splits = {delimiter: split_cells(line.text, delimiter) or [] for delimiter in DELIMITERS}
    fitting = [delimiter for delimiter, cells in splits.items() if schema.is_header(cells)]
    return max(fitting, key=lambda delimiter: len(splits[delimiter]), default=None)


def _table(lines: Iterator[Line], delimiter: str, name: str, schema: Schema) -> Iterator[Record]:
    header: list[str] = []
    names: dict[str, str] = {}
    index = 0
    for line, cells in split_rows(lines, delimiter):
        where, fault = f"{name}, line {line.number}", line.fault
        # A later header starts a second file, joined to the first.
        if not header or (
            schema.count_known(cells) >= min(len(names), 2) and schema.is_header(cells)
        ):
            header, names = cells, schema.name_fields(cells, where)
            width = max(column for column, title in enumerate(header, 1) if title)
            continue
        if not (fault or any(cells)):
            continue
        if not fault and (len(cells) < width or any(cells[width:])):
            fault = (
                f"the row has {len(cells)} cells and the header {width}; "
                f"a cell that holds {delimiter!r} needs quotes around it"
            )
        if fault:
            yield Record(index, where, error=InputError(f"{where}: {fault}"), tabular=True)
        else:
            titled = zip(header, cells, strict=False)
            row = {names[title]: cell for title, cell in titled if cell and title in names}
            yield schema.record(row, index, where, tabular=True)
        index += 1
