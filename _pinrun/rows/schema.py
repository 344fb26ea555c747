"""Which of a row's columns are which of our fields, and the record that a row becomes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias, cast

import attrs

from _pinrun.checks import fold, misspelling, require_text, short_repr, suggestion, warn
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.cells import BadCell, is_missing, plain
from _pinrun.rows.spelling import as_member, as_text
from _pinrun.strict_json import Json, NestingError

Columns: TypeAlias = Mapping[str, str | Sequence[str]]

UNPARSED = "unparsed"  # the one cell of a row that is not a JSON object

_MAX_WARNINGS = 10


@attrs.frozen
class Header:
    """The header of a table in a file, and what is needed to write the table back.

    Attributes:
        line: Its line, or its row in a sheet, from 1.
        columns: The name of each column, from the first, and no name twice.
        sheet: The name of its sheet. `None` in delimited text, which has the attributes below.
        encoding: UTF-8 or UTF-16.
        has_mark: Whether the text is to start with a byte-order mark.
    """

    line: int = 0
    columns: tuple[str, ...] = ()
    sheet: str | None = None
    delimiter: str = ","
    encoding: str = "utf-8"
    has_mark: bool = False


@attrs.frozen
class Record:
    """One row of input, good or bad.

    Attributes:
        index: Its place, from 0: the line in JSON Lines, the row elsewhere.
        where: Its file and line, for messages.
        fields: The known fields that it has, under their proper names. A missing value is absent.
        error: What is wrong with it. `fields` then holds what could be read, such as an id.
        tabular: Whether it came from a table, where a list or a number may be written as text.
        cells: The whole row as the user has it, under their names.
        unused: The names in `cells` that are no field.
        blank: The fields that it has a place for, and no value.
        line: Under a `header`, its first line or its row in the sheet, from 1.
    """

    index: int
    where: str
    fields: Mapping[str, Json] = attrs.field(factory=dict)
    error: InputError | None = None
    tabular: bool = False
    cells: Mapping[str, object] = attrs.field(factory=dict)
    unused: tuple[str, ...] = ()
    blank: tuple[str, ...] = ()
    line: int = 0
    header: Header | None = None


class Schema:
    """The fields that a row may have. It remembers its warnings, so make one for each read.

    A null is an absent field. So is a mark such as `NA`, but for the fields in `text` and `exact`.

    Args:
        required: Fields without which a row is bad.
        optional: The others.
        columns: The user's header for a field. Several headers give an object of their cells.
        usual: Other headers for a field, tried where neither `columns` nor its name finds it.
        text: Fields of free text, where `NA` stays `NA`, with a warning.
        exact: Fields that are passed on unjudged, nulls too: ids, and labels, which have a rule
            of their own.
        carry: Whether other columns are expected. If not, each gets a warning, and one that looks
            like a misspelt field is an error.
        canonical: Whether the cells of `text` get one spelling, whatever kind of table has them.
    """

    def __init__(
        self,
        required: Collection[str],
        optional: Collection[str] = (),
        *,
        columns: Columns | None = None,
        usual: Mapping[str, Collection[str]] | None = None,
        text: Collection[str] = (),
        exact: Collection[str] = (),
        carry: bool = False,
        canonical: bool = False,
    ) -> None:
        self.required = tuple(required)
        self.text = frozenset(text)
        self._names = (*required, *optional)
        self._columns = require_columns(columns, self._names)
        self._usual = {name: set(map(fold, others)) for name, others in (usual or {}).items()}
        self._exact = frozenset(exact)
        self._carry = carry
        self._canonical = canonical
        self.warns_of_unused = not carry
        self._warned: set[tuple[str, str]] = set()
        self._latest: tuple[tuple[str, ...], dict[str, list[str]]] | None = None

    def find(self, keys: Iterable[str]) -> dict[str, list[str]]:
        """The keys that could be each field, for the fields that have any."""
        keys = list(keys)

        def called(names: Collection[str]) -> list[str]:
            return [key for key in keys if fold(key) in names]

        found = {
            name: [
                key
                for header in headers
                for key in [key for key in keys if key == header] or called([fold(header)])
            ]
            for name, headers in self._columns.items()
        }
        keys = [key for key in keys if not any(key in taken for taken in found.values())]
        for name in self._names:
            if name not in found:
                own = [key for key in called([fold(name)]) if key == name or key not in self._names]
                found[name] = own or called(self._usual.get(name, ()))
        return {name: keys for name, keys in found.items() if keys}

    def is_header(self, cells: Iterable[str]) -> bool:
        return self.find(cells).keys() >= set(self.required)

    def read_header(self, header: Sequence[str], where: str) -> dict[str, list[str]]:
        """The columns of each field. What is wrong with a header is wrong with the whole table."""
        found = self.find(header)
        for wanted in self.lacking(header):
            hint = suggestion(wanted, header) if header else "it has none"
            raise InputError(f"{where} has no column {short_repr(wanted)}; {hint}")
        if absent := [name for name in self.required if name not in found]:
            raise InputError(
                f"{where} needs the columns {absent}, and has {short_repr(list(header))}; "
                f"{how_to_map(absent[0])}"
            )
        return self._checked(tuple(header), where)

    def wanted(self) -> list[str]:
        """The headers that a table must have, for messages."""
        return [header for name in self.required for header in self._columns.get(name, [name])]

    def record(self, row: object, index: int, where: str, *, tabular: bool = False) -> Record:
        """Check one parsed row."""
        if not (isinstance(row, Mapping) and all(isinstance(key, str) for key in row)):
            error = InputError(
                f"{where}: a row must be a JSON object, whose keys are text, not {short_repr(row)}"
            )
            cells = row if isinstance(row, Mapping) else {UNPARSED: row}
            return Record(index, where, {}, error, tabular, cells, tuple(cells))
        fault = None
        try:
            found = self._checked(tuple(row), where)
        except InputError as error:
            found, fault = self.find(row), str(error)
        fields = self._fields(row, found, where, tabular)
        used = [key for keys in found.values() for key in keys]
        for key in used:
            if isinstance(cell := row[key], BadCell):
                fault = fault or f"{where}: in {short_repr(key)}, {cell.fault}"
        if absent := [name for name in self.required if name not in fields]:
            described = (self._describe(name) for name in absent)
            fault = fault or f"{where}: the row has no {' and no '.join(described)}"
        unused = tuple(key for key in row if key not in used)
        blank = tuple(name for name in found if name not in fields)
        problem = InputError(fault) if fault else None
        return Record(index, where, fields, problem, tabular, row, unused, blank)

    def _fields(
        self, row: Mapping[str, object], found: Mapping[str, list[str]], where: str, tabular: bool
    ) -> dict[str, Json]:
        fields: dict[str, object] = {}
        for name, keys in found.items():
            headers = self._columns.get(name, ())
            is_object = len(headers) > 1
            cells = {key: plain(row[key]) for key in keys if not isinstance(row[key], BadCell)}
            if name in self.text:
                cells = {k: self._spelt(cell, k, is_object, tabular) for k, cell in cells.items()}
            filled = {
                key: value
                for key, value in cells.items()
                if not ((tabular or is_object) and (value is None or value == ""))
                and self._is_kept(name, key, value, where)
            }
            if is_object and filled:
                # The user's spelling, so that a model reads the same whatever the file's is.
                given = {fold(header): header for header in headers}
                fields[name] = {
                    key if key in headers else given[fold(key)]: value
                    for key, value in filled.items()
                }
            elif filled:
                fields[name] = next(iter(filled.values()))
        return cast("dict[str, Json]", fields)  # each field's reader checks its type

    def _spelt(self, cell: object, header: str, is_object: bool, tabular: bool) -> object:
        # A sheet or a frame holds the sentence "42" as a number.
        is_number = tabular and isinstance(cell, int | float)
        with suppress(NestingError):  # the field's own check refuses a cell that contains itself
            if is_object:
                return as_member(cell, header)
            if self._canonical or is_number:
                return as_text(cell)
        return cell

    def _is_kept(self, name: str, key: str, value: object, where: str) -> bool:
        if name in self._exact or not is_missing(value):
            return True
        if name not in self.text or not isinstance(value, str):
            return False
        if value.strip():
            self._warn(
                ("mark", key),
                f"{where}: {short_repr(key)} is {short_repr(value)}, which is read as text; "
                "if it stands for a missing value, leave it empty",
            )
        return True

    def _checked(self, keys: tuple[str, ...], where: str) -> dict[str, list[str]]:
        if self._latest and self._latest[0] == keys:
            return self._latest[1]
        found = self.find(keys)
        for name, taken in found.items():
            if len(taken) > len(self._columns.get(name, [name])):
                raise InputError(
                    f"{where}: {name!r} is given twice, as {' and '.join(map(short_repr, taken))}; "
                    f"keep one, or {how_to_map(name)}"
                )
        lacking = self.lacking(keys)
        unfound = [name for name in self._names if name not in found and name not in self._columns]
        expected = (*lacking, *([] if self._carry else unfound))
        used = {key for taken in found.values() for key in taken}
        for key in keys:
            if key and key not in used:
                if meant := misspelling(key, expected):
                    raise InputError(
                        f"{where}: unknown field {short_repr(key)}; did you mean {meant!r}? "
                        "If not, rename it"
                    )
                if self.warns_of_unused:
                    self._warn(("unused", key), f"{where}: the field {short_repr(key)} is not used")
        for header in lacking:
            self._warn(("lacking", header), f"{where}: the row has no column {short_repr(header)}")
        self._latest = keys, found
        return found

    def lacking(self, keys: Iterable[str]) -> list[str]:
        """The headers that the user named and that are not there."""
        present = set(map(fold, keys))
        named = (header for headers in self._columns.values() for header in headers)
        return [header for header in named if fold(header) not in present]

    def _describe(self, name: str) -> str:
        headers = self._columns.get(name)
        return f"{name!r} in {' or '.join(map(short_repr, headers))}" if headers else repr(name)

    def _warn(self, subject: tuple[str, str], message: str) -> None:
        alike = sum(kind == subject[0] for kind, _ in self._warned)
        if subject not in self._warned and alike < _MAX_WARNINGS:
            self._warned.add(subject)
            warn(message)


def how_to_map(field: str) -> str:
    return f"say which column is {field!r}: --column {field}=HEADER, or columns={{{field!r}: ...}}"


def require_columns(columns: object, fields: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The headers of each field in a user's `columns`."""
    if columns is None:
        return {}
    if not isinstance(columns, Mapping):
        raise InputTypeError(
            f"columns must map each field to your header for it, not {short_repr(columns)}"
        )
    checked = {}
    for field, named in columns.items():
        if field not in fields:
            swapped = isinstance(named, str | list) and any(named in (f, [f]) for f in fields)
            hint = "the field comes first" if swapped else suggestion(str(field), fields)
            raise InputError(f"columns: {short_repr(field)} is not a field; {hint}")
        many = isinstance(named, Iterable) and not isinstance(named, str | bytes | set | Mapping)
        headers = tuple(
            require_text(f"the column of {field!r}", h) for h in (named if many else [named])
        )
        if not headers or len(set(headers)) < len(headers):
            raise InputError(f"columns: {field!r} needs one or more headers, each once")
        checked[field] = headers
    return checked
