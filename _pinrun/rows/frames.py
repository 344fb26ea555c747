"""Rows of tables whose columns have types: data frames, and Parquet and Arrow files."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from _pinrun.checks import StrPath, plain, short_repr
from _pinrun.errors import InputError, PinrunError, file_access, needs_extra
from _pinrun.rows.cells import BadCell
from _pinrun.rows.class_labels import class_names, with_names
from _pinrun.rows.schema import Record, Schema
from _pinrun.rows.sources import Watch, first_bytes

if TYPE_CHECKING:
    import narwhals as nw

_BATCH_ROWS = 1024
_PARQUET, _ARROW = b"PAR1", b"ARROW1\0\0"
_ARROW_STREAM = b"\xff" * 4  # as Hugging Face's data sets are saved


def as_frame(table: object) -> "nw.DataFrame[Any] | None":
    """A pandas, Polars or Arrow table behind one interface; `None` for anything else."""
    if isinstance(table, list | tuple | Iterator):
        return None
    import narwhals as nw

    try:
        frame = nw.from_native(table, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"the table's columns need names of their own: {error}") from None
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def frame_records(frame: "nw.DataFrame[Any]", schema: Schema) -> Iterator[Record]:
    """The records of a frame. Their `cells` are only those in use: the caller has the frame."""
    header = list(map(str, frame.columns))
    found = schema.read_header(header, "the table")
    used = list(dict.fromkeys(key for keys in found.values() for key in keys))
    frame = frame[:, [header.index(key) for key in used]]
    types = dict(zip(used, frame.schema.dtypes(), strict=True))
    _refuse_structs(schema, found, {key for key in used if "Struct" in str(types[key])})
    parts = (frame[start : start + _BATCH_ROWS] for start in range(0, len(frame), _BATCH_ROWS))
    rows = (row for part in parts for row in _frame_rows(part, used))
    for index, row in enumerate(rows):
        yield schema.record(row, index, f"row {index}", tabular=True)


def _frame_rows(frame: "nw.DataFrame[Any]", names: Sequence[str]) -> list[dict[str, object]]:
    if frame.implementation.is_pyarrow():
        return arrow_rows(frame.to_native())
    return _rows(names, (_cells(column, _frame_values) for column in frame.iter_columns()))


def _frame_values(column: "nw.Series[Any]") -> list[object]:
    import narwhals as nw

    if column.implementation.is_polars() and column.dtype in (nw.Date, nw.Datetime):
        years = column.drop_nulls().dt.year().fill_null(0)
        if not years.is_between(1, 9999).all():  # Polars would panic
            raise OverflowError("the date is out of range")
    return _shortest(column.to_list()) if column.dtype == nw.Float32 else column.to_list()


def _arrow_values(column: Any) -> list[object]:
    values: list[object] = column.to_pylist(maps_as_pydicts="strict")
    return _shortest(values) if str(column.type) == "float" else values


def _shortest(values: Iterable[Any]) -> list[object]:
    """float32's 0.1 is 0.1, as in a CSV file, and not 0.10000000149."""
    return [plain(np.float32(each)) if isinstance(each, float) else each for each in values]


def _cells(column: Any, values: Callable[[Any], list[object]]) -> list[object]:
    """A column's cells. One that Python cannot hold, such as the year 10000, is a `BadCell`."""
    try:
        return values(column)
    except BaseException as error:
        is_panic = type(error).__name__ == "PanicException"  # of Polars, and no `Exception`
        if not (is_panic or isinstance(error, KeyError | ValueError | OverflowError)):
            raise
        fault = "a map has the same key twice" if isinstance(error, KeyError) else str(error)
    if len(column) > 1:
        return [cell for i in range(len(column)) for cell in _cells(column[i : i + 1], values)]
    return [BadCell.of(_arrow_text(column) if values is _arrow_values else "", fault)]


def _arrow_text(column: Any) -> str:
    with suppress(NotImplementedError, ValueError):
        return str(column.cast("string")[0])
    return " ".join(str(column).split())


def _rows(names: Sequence[str], columns: Iterable[Sequence[object]]) -> list[dict[str, object]]:
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def is_arrow_file(source: StrPath) -> bool:
    """Whether a file is Parquet or Arrow's own format, which is also called Feather."""
    head = first_bytes(source)
    # A Parquet file goes on with a byte that is no text, unlike a table whose header is PAR1.
    return head.startswith((_ARROW, _ARROW_STREAM)) or (
        head.startswith(_PARQUET) and not head[4:].decode("latin-1").isprintable()
    )


@contextmanager
def open_arrow_file(source: StrPath) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The Arrow schema of a file, and its rows in batches."""
    with needs_extra("parquet"):
        import pyarrow as pa
        from pyarrow import ipc, parquet

    def batches(parts: Iterator[Any]) -> Iterator[Any]:
        with _damage(source, pa.ArrowException):
            for part in parts:
                watch.check()
                part.validate(full=True)  # Arrow trusts a file's offsets, and aborts on a bad one
                for start in range(0, part.num_rows, _BATCH_ROWS):
                    yield part.slice(start, _BATCH_ROWS)

    watch = Watch([source])
    with file_access("read", source):
        file = Path(source).open("rb")  # noqa: SIM115  # errors of the caller's are not "cannot read"
    with file:
        with _damage(source, pa.ArrowException):
            if (head := file.read(len(_ARROW))).startswith(_ARROW_STREAM):
                file.seek(0)
                reader = ipc.open_stream(file)
                types, parts = reader.schema, iter(reader)
            elif head == _ARROW:
                reader = ipc.open_file(file)
                types, parts = (
                    reader.schema,
                    map(reader.get_batch, range(reader.num_record_batches)),
                )
            else:
                reader = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                types, parts = (
                    reader.schema_arrow,
                    reader.iter_batches(_BATCH_ROWS, use_threads=False),
                )
            _ = types.names, list(map(str, types.types))  # damaged names fail only when decoded
        yield types, batches(parts)


@contextmanager
def _damage(source: StrPath, kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except PinrunError:
        raise
    except (kind, OSError, ValueError) as error:
        raise InputError(f"{source} is a damaged Parquet or Arrow file: {error}") from None


def arrow_file_records(source: StrPath, schema: Schema) -> Iterator[Record]:
    with open_arrow_file(source) as (types, batches):
        if len(set(types.names)) < len(types.names):
            raise InputError(f"{source} has two columns of one name: {short_repr(types.names)}")
        ranges = _named_range(types)
        found = schema.read_header([*ranges, *types.names], str(source))
        _refuse_structs(schema, found, {field.name for field in types if has_struct(field.type)})
        rows = (row for batch in batches for row in arrow_rows(batch))
        for index, row in enumerate(rows):
            own = {name: next(values) for name, values in ranges.items()} | row
            yield schema.record(own, index, f"{source}, row {index}", tabular=True)


def _named_range(types: Any) -> dict[str, Iterator[int]]:
    """pandas stores a `RangeIndex` as its start and step, and not as a column."""
    with suppress(LookupError, TypeError, ValueError):  # no such index
        [index] = json.loads(types.metadata[b"pandas"])["index_columns"]
        if index["name"] is not None and index["name"] not in types.names:
            return {str(index["name"]): count(index["start"], index["step"])}
    return {}


def arrow_rows(batch: Any) -> list[dict[str, object]]:
    rows = _rows(batch.column_names, (_cells(column, _arrow_values) for column in batch.columns))
    names = class_names(batch.schema)
    return [with_names(row, names) for row in rows] if names else rows


def has_struct(kind: Any) -> bool:
    if hasattr(kind, "item_type"):  # a map, whose entries Arrow stores as structs
        return has_struct(kind.item_type)
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return str(kind).startswith("struct<") or any(map(has_struct, inner))


def _refuse_structs(schema: Schema, found: dict[str, list[str]], structs: set[str]) -> None:
    """In a state another row's key is only a null. Among options it would be one option more."""
    for name, keys in found.items():
        for key in structs.intersection(keys) if name not in schema.text else ():
            raise InputError(
                f"the column {key!r} holds structs, which give every row the keys of all rows; "
                "store JSON text in it, or read the JSON Lines that it was made from"
            )


def arrow_type(kind: type) -> Any:
    import pyarrow as pa

    return {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}[kind]


def with_columns(
    frame: "nw.DataFrame[Any]", rows: Sequence[Mapping[str, object]], types: Mapping[str, type]
) -> object:
    """A new table of the user's kind, with columns of text, numbers and booleans, or nulls."""
    import narwhals as nw

    columns = {name: [row[name] for row in rows] for name in types}
    if frame.implementation.is_pandas_like():
        # Narwhals would choose NumPy's booleans, in which a missing answer reads as `False`.
        array = nw.get_native_namespace(frame).array
        names: dict[type, str] = {str: "string", bool: "boolean", float: "float64"}
        arrays = {name: array(columns[name], dtype=names[kind]) for name, kind in types.items()}
        return frame.to_native().assign(**arrays)
    dtypes = {str: nw.String(), bool: nw.Boolean(), float: nw.Float64()}
    series = (
        nw.new_series(name, columns[name], dtypes[kind], backend=frame.implementation)
        for name, kind in types.items()
    )
    return frame.with_columns(*series).to_native()
