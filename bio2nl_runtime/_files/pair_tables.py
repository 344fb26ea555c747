"""Pairs and single texts from tables: files, data frames and dicts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import attrs

from _pinrun.checks import fold, plain, require_int, short_repr, suggestion
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows import cells
from _pinrun.rows.labels import binary_label, option_label
from _pinrun.rows.records import Table, read_table
from _pinrun.rows.schema import UNPARSED, Columns, Record, Schema
from _pinrun.rows.tables import Quoting
from _pinrun.strict_json import Json, require_json
from bio2nl_runtime._pure.pairs import Example, Pair, Text

Labels: TypeAlias = Mapping[str, int] | Mapping[int, int]
_ReadLabel: TypeAlias = Callable[[Json], int | None]

_SENTENCES = ("sentence1", "sentence2")
_IDS = ("id", "id1", "id2")
_HOW_TO_MAP = "say what it means: --label NAME=1, or labels= in read_pairs or read_texts"
_STEMS = ("sentence", "question", "text", "sequence", "seq", "protein")
_USUAL = {
    "sentence1": ["#1 String", "premise", *(stem + end for stem in _STEMS for end in "1a")],
    "sentence2": ["#2 String", "hypothesis", *(stem + end for stem in _STEMS for end in "2b")],
    "sentence": ["text", "sequence", "seq", "protein"],
    "id1": ["#1 ID", "qid1"],
    "id2": ["#2 ID", "qid2"],
    "label": ["labels", "is_duplicate", "Quality"],
}


@attrs.frozen
class ExampleRow:
    """A row of input, good or bad.

    Attributes:
        index: Its place, from 0.
        where: Its file and line, for messages.
        known: Its ids and label, and the columns that are kept: what its result repeats.
        example: What is to be classified, or what is wrong with the row.
        query: In FASTA, the place of its query; among hits, the query's id.
        unchecked: The row for a head that is not binary, if it differs: its label is only copied.
    """

    index: int
    where: str
    known: Mapping[str, Json]
    example: Example | InputError
    query: int | str = 0
    unchecked: "ExampleRow | None" = None


class _Schema(Schema):
    def find(self, keys: Iterable[str]) -> dict[str, list[str]]:
        """`Quality` is the label in MRPC's header. Elsewhere it could be anything."""
        keys = list(keys)
        found = super().find(keys)
        if "label" not in self._columns and "#1 String" not in keys:
            found["label"] = [key for key in found.get("label", ()) if fold(key) != "quality"]
        return {name: taken for name, taken in found.items() if taken}


def schema(columns: Columns | None, *, single: bool = False, carry: bool = False) -> Schema:
    texts, ids = (["sentence"], ["id"]) if single else (_SENTENCES, _IDS)
    others = [*ids, "label"]
    return _Schema(
        texts, others, columns=columns, usual=_USUAL, text=texts, exact=others, carry=carry
    )


def texts_only_schema(*, labelled: bool) -> Schema:
    """For a call that returns nothing of a row, so that no other column can be a fault."""
    return _Schema(_SENTENCES, ["label"] * labelled, usual=_USUAL, text=_SENTENCES, carry=True)


def read_pairs(
    source: Table,
    *,
    columns: Columns | None = None,
    labels: Labels | None = None,
    quoting: Quoting = "auto",
    sheet: str | None = None,
    encoding: str | None = None,
) -> Iterator[Pair]:
    """Stream the pairs of a table. A bad row raises an `InputError` that names its line.

    Rows have `sentence1` and `sentence2`, and may have `id`, `id1`, `id2` and `label`. Other usual
    headers, such as `question1`, `text_a` and `labels`, are found where there is no doubt.

    Args:
        source: A file of JSON, JSON Lines, CSV, TSV, Parquet or Excel, `-` for standard input, a
            data frame, or dicts.
        columns: Your header for a field, such as `{"sentence1": "query"}`.
        labels: What your labels mean, such as `{"related": 1, "unrelated": 0}`.
        quoting: Whether quote marks enclose cells (`csv`) or are text (`none`).
        sheet: The sheet of a workbook, where several could be meant.
        encoding: That of a text file, if it is not UTF-8 and has no byte-order mark.

    Examples:
        >>> from pathlib import Path
        >>> from bio2nl_runtime import read_pairs
        >>> _ = Path("pairs.csv").write_text("ID;Query;Target;Label\\n007;MKV;MKI;kin\\n")
        >>> columns = {"sentence1": "Query", "sentence2": "Target"}
        >>> list(read_pairs("pairs.csv", columns=columns, labels={"kin": 1, "other": 0}))
        [Pair(sentence1='MKV', sentence2='MKI', id='007', id1=None, id2=None, label=1)]
    """
    records = read_table(source, schema(columns), quoting=quoting, sheet=sheet, encoding=encoding)
    rows = rows_of(records, labels=labels)
    return (example for example in map(example_of, rows) if isinstance(example, Pair))


def read_texts(
    source: Table,
    *,
    columns: Columns | None = None,
    labels: Labels | None = None,
    quoting: Quoting = "auto",
    sheet: str | None = None,
    encoding: str | None = None,
) -> Iterator[Text]:
    """`read_pairs` for single texts. Rows have `sentence`, and may have `id` and `label`.

    Examples:
        >>> from bio2nl_runtime import read_texts
        >>> list(read_texts([{"text": "The dogs runs.", "label": 0}]))
        [Text(sentence='The dogs runs.', id=None, label=0)]
    """
    fields = schema(columns, single=True)
    records = read_table(source, fields, quoting=quoting, sheet=sheet, encoding=encoding)
    rows = rows_of(records, labels=labels)
    return (example for example in map(example_of, rows) if isinstance(example, Text))


def example_of(row: ExampleRow) -> Example:
    if isinstance(row.example, InputError):
        raise row.example
    return row.example


def rows_of(
    records: Iterable[Record],
    *,
    labels: Labels | None = None,
    keep: Sequence[str] = (),
    advice: str = _HOW_TO_MAP,
) -> Iterator[ExampleRow]:
    """`keep` names the columns that each result is to repeat; `advice` is for an unknown label."""
    meanings = None if labels is None else _meanings(labels)
    read_label = partial(_label, meanings=meanings, advice=advice)
    return (_row(record, read_label, keep) for record in records)


def _meanings(labels: object) -> dict[str, int]:
    if not isinstance(labels, Mapping):
        raise InputTypeError(
            f"labels must map each of your labels to 0 or 1, not {short_repr(labels)}"
        )
    return {
        str(plain(label)): require_int(f"labels[{label!r}]", value, maximum=1)
        for label, value in labels.items()
    }


def _row(record: Record, read_label: _ReadLabel, keep: Sequence[str]) -> ExampleRow:
    kept = {header: _kept_cell(record, header) for header in keep}
    row = _read(record, read_label, kept)
    label, checked = _copied_label(record), row.known.get("label")
    is_same = (type(label), label) == (type(checked), checked)
    if record.error or (is_same and not isinstance(row.example, InputError)):
        return row
    return attrs.evolve(row, unchecked=_read(record, lambda _: None, {"label": label} | kept))


def _read(record: Record, read_label: _ReadLabel, kept: dict[str, Json]) -> ExampleRow:
    example = record.error or _example(record, read_label)
    if record.error and record.cells and kept.keys() - {"label"}:  # they may have shifted
        example = InputError(f"{example}; its cells are {list(record.cells.values())}")
    if isinstance(example, InputError):
        ids = {key: record.fields.get(key) for key in _IDS}
        known = {key: value for key, value in ids.items() if type(value) in (str, int)}
        try:
            label: Json = read_label(record.fields.get("label"))
        except InputError:
            label = _copied_label(record)
        known |= {} if label is None else {"label": label}
    else:
        known = {key: value for key, value in example.to_dict().items() if "sentence" not in key}
    return ExampleRow(record.index, record.where, known | kept, example)


def _example(record: Record, read_label: _ReadLabel) -> Example | InputError:
    kind = Text if "sentence" in record.fields else Pair
    try:
        fields = {**record.fields, "label": read_label(record.fields.get("label"))}
        return kind(**fields)  # type: ignore[arg-type]  # it checks its own fields
    except InputError as error:
        return InputError(f"{record.where}: {error}")


def _label(value: Json, meanings: Mapping[str, int] | None, advice: str) -> int | None:
    if meanings is not None:
        return option_label(value, meanings)
    try:
        return binary_label(value)
    except InputError as error:
        if not isinstance(value, str) or cells.number_in(value) is not None:
            raise
        raise InputError(f"{error}; {advice}") from None


def _copied_label(record: Record) -> Json:
    """As it is, but a table's `2` or `2.0` is a number, to compare with `predicted_label`."""
    label = record.fields.get("label")
    if isinstance(label, cells.ClassName):
        return label.code
    number = cells.number_in(label)
    if isinstance(number, int) and str(label) in (f"{number}", f"{number}.0"):
        return number
    return _as_json("label", label)


def _as_json(name: str, cell: object) -> Json:
    try:
        return require_json(name, cells.plain(cell))
    except InputError:  # such as an infinity, or bytes
        return repr(cell)


def _kept_cell(record: Record, header: str) -> Json:
    if header in record.cells:
        return _as_json(header, record.cells[header])
    # Rows of JSON need not all have it, but the first shows a slip before any work is done.
    if record.index == 0 and record.cells.keys() - {UNPARSED}:
        advice = suggestion(header, record.cells)
        raise InputError(f"{record.where} has no column {short_repr(header)}; {advice}")
    return None
