"""Running a package's "records in, rows out" function on Ray Data actors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import attrs

from _pinrun.checks import require_float, require_int, short_repr
from _pinrun.errors import InputError, InputTypeError, needs_extra
from _pinrun.rows.frames import arrow_rows, has_struct
from _pinrun.rows.json_rows import line_record
from _pinrun.rows.saving import storable
from _pinrun.rows.schema import Record, Schema
from _pinrun.rows.text_files import Line
from _pinrun.strict_json import Json, dump_json

with needs_extra("ray"):
    import pyarrow as pa
    from ray.data import ActorPoolStrategy, Dataset

_Model = TypeVar("_Model")


@attrs.frozen
class Task(Generic[_Model]):
    """All that a worker is sent. It holds no weights: each worker calls `load` for its own."""

    load: Callable[[], _Model]
    answer: Callable[[_Model, Sequence[Record]], Iterable[Mapping[str, Json]]]
    schema: Schema
    columns: Mapping[str, Any]  # Arrow types, fixed so that a batch of errors fits with the rest
    error_column: str = "error"

    def run(
        self, dataset: Dataset, workers: int, cpus: int, gpus: float, batch_size: int
    ) -> Dataset:
        if not isinstance(dataset, Dataset):
            raise InputTypeError(f"dataset must be a ray.data.Dataset, not {short_repr(dataset)}")
        if not callable(self.load):
            raise InputTypeError(
                "load must be a function that loads the model, such as a functools.partial, "
                f"not {short_repr(self.load)}"
            )
        return dataset.map_batches(
            Worker,
            fn_constructor_args=[self],
            batch_format="pyarrow",
            batch_size=require_int("batch_size", batch_size, minimum=1),
            compute=ActorPoolStrategy(size=require_int("workers", workers, minimum=1)),
            num_cpus=require_int("cpus_per_worker", cpus),
            num_gpus=require_float("gpus_per_worker", gpus, minimum=0),
        )


class Worker(Generic[_Model]):
    def __init__(self, task: Task[_Model]) -> None:
        self._task = task
        self._model = task.load()
        task.schema.warns_of_unused = False  # the dataset keeps them

    def __call__(self, batch: Any) -> Any:
        columns = {**self._task.columns, self._task.error_column: pa.string()}
        if clash := columns.keys() & set(batch.column_names):
            raise InputError(f"the results need the columns {sorted(clash)}; rename yours")
        if batch.column_names == ["text"] and not self._task.schema.is_header(["text"]):
            records = _from_lines(batch["text"].to_pylist(), self._task.schema)
            batch = batch.append_column("id", pa.array(map(_id_text, records), pa.string()))
        else:
            records = _from_columns(batch, self._task.schema)
        rows = list(self._task.answer(self._model, records))
        for name, kind in columns.items():
            batch = batch.append_column(name, pa.array([row.get(name) for row in rows], kind))
        return batch


def _from_lines(lines: Sequence[str], schema: Schema) -> list[Record]:
    return [
        line_record(Line(index + 1, text.lstrip("\ufeff")), index, "JSON Lines", schema)
        for index, text in enumerate(lines)
    ]


def _id_text(record: Record) -> str | None:
    value = storable(record.fields.get("id", record.cells.get("id")))
    return value if value is None or isinstance(value, str) else dump_json(value)


def _from_columns(batch: Any, schema: Schema) -> list[Record]:
    found = schema.read_header(batch.column_names, "the dataset")
    # Ids stay in their column, whatever its type.
    used = batch.select([key for name, keys in found.items() if name != "id" for key in keys])
    for field in used.schema:
        if has_struct(field.type):
            raise InputError(
                f"the column {field.name!r} holds structs, which give every row the keys of all "
                "rows; store JSON text in it, or read JSON Lines with ray.data.read_text"
            )
    for field in batch.schema:  # a row is told of a text that it leaves unused
        if field.name not in used.column_names and "string" in str(field.type).partition("<")[0]:
            used = used.append_column(field, batch[field.name])
    rows = enumerate(arrow_rows(used))
    return [schema.record(row, index, "the dataset", tabular=True) for index, row in rows]
