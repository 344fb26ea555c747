"""Decisions over a Ray dataset. Needs the `ray` extra."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from _pinrun.errors import needs_extra
from _pinrun.rows.frames import arrow_type
from _pinrun.rows.ray_data import Task
from _pinrun.rows.schema import Columns, Record
from _pinrun.strict_json import Json
from jevstyle._api.model import DecisionModel
from jevstyle._tasks.annotate import Annotator
from jevstyle._tasks.rows import decide_records, row_schema

with needs_extra("ray"):
    import pyarrow as pa
    from ray.data import Dataset

__all__ = ["decide"]

_COLUMNS = {
    "answer": pa.string(),
    "probabilities": pa.map_(pa.string(), pa.float64()),
    "top_probability": pa.float64(),
    "abstained": pa.bool_(),
    "input_tokens": pa.int64(),
}


def decide(
    dataset: Dataset,
    load: Callable[[], DecisionModel],
    *,
    workers: int = 1,
    cpus_per_worker: int = 1,
    gpus_per_worker: float = 0,
    batch_size: int = 256,
    questions: Mapping[str, object] | None = None,
    columns: Columns | None = None,
) -> Dataset:
    """Add answers, or an `error`, to each row. The rows of a batch share passes of the model.

    Args:
        dataset: A table, or JSON Lines from `read_text`. Without `questions`, each row has its own
            question, in the fields of `jevstyle --jsonl`.
        load: What each worker calls, once, to verify and load its model.
        workers: The number of actors.
        cpus_per_worker: The cores that Ray reserves for each.
        gpus_per_worker: The GPUs that Ray reserves for each.
        batch_size: The rows that a worker gets at a time.
        questions: Named questions for every row. They add the columns that `annotate` adds.
        columns: Your column for each field, such as `{"state": ["subject", "body"]}`.

    Examples:
        ```python
        load = functools.partial(jevstyle.load, "demo")
        jevstyle.ray.decide(ray.data.read_text("tickets.jsonl"), load).write_parquet("decided")
        ```
    """
    if questions is None:
        task = Task(load, decide_records, row_schema(columns), _COLUMNS)
    else:
        annotator = Annotator(questions, columns)
        types = {name: arrow_type(kind) for name, kind in annotator.types(calibrated=True).items()}
        answer = partial(_annotated, annotator)
        task = Task(load, answer, annotator.schema, types, annotator.error_column)
    return task.run(dataset, workers, cpus_per_worker, gpus_per_worker, batch_size)


def _annotated(
    annotator: Annotator, model: DecisionModel, records: Sequence[Record]
) -> Iterator[dict[str, Json]]:
    annotator.check(model)  # only a worker has the model
    return annotator.answer(model, records)
