"""Rows of tables whose columns have types: data frames, and Parquet and Arrow files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from _pinrun.checks import StrPath, short_repr
from _pinrun.errors import InputError, PinrunError, file_access, needs_extra
from _pinrun.rows.schema import Record, Schema
from _pinrun.rows.sources import Watch, is_regular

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
    for index, row in enumerate(frame.iter_rows()):
        yield schema.record(dict(zip(used, row, strict=True)), index, f"row {index}", tabular=True)


def is_arrow_file(source: StrPath) -> bool:
    """Whether a file is Parquet or Arrow's own format, which is also called Feather."""
    if not is_regular(source):
        return False
    with file_access("read", source), Path(source).open("rb") as file:
        head = file.read(len(_ARROW))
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
        found = schema.read_header(types.names, str(source))
        _refuse_structs(schema, found, {field.name for field in types if has_struct(field.type)})
        rows = (row for batch in batches for row in arrow_rows(batch))
        for index, row in enumerate(rows):
            yield arrow_record(row, index, f"{source}, row {index}", schema)


def arrow_rows(batch: Any) -> list[dict[str, object] | str]:
    """Each row of a batch, or why Python cannot hold it."""
    try:
        return list(batch.to_pylist(maps_as_pydicts="strict"))
    except (KeyError, ValueError, OverflowError) as error:
        if batch.num_rows > 1:
            return [row for i in range(batch.num_rows) for row in arrow_rows(batch.slice(i, 1))]
        return ["a map has the same key twice" if isinstance(error, KeyError) else str(error)]


def arrow_record(row: dict[str, object] | str, index: int, where: str, schema: Schema) -> Record:
    if isinstance(row, str):
        return Record(index, where, error=InputError(f"{where}: {row}"), tabular=True)
    return schema.record(row, index, where, tabular=True)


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
