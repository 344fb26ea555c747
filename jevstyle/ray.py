"""Decisions over a Ray dataset. Needs the `ray` extra."""

from collections.abc import Callable, Sequence

import attrs

from _pinrun.errors import needs_extra
from _pinrun.rows.frames import arrow_type
from _pinrun.rows.ray_data import Task
from _pinrun.rows.schema import Columns, Record
from jevstyle._api.model import DecisionModel
from jevstyle._pure.questions.questionnaire import Questions
from jevstyle._tasks.annotator import Annotator
from jevstyle._tasks.answers import Answerer, Cells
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
    questions: Questions | None = None,
    columns: Columns | None = None,
    probabilities: bool = False,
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
        questions: The questions for every row, as `annotate` takes them. They add its columns.
        columns: Your column for each field, such as `{"state": ["subject", "body"]}`.
        probabilities: With `questions`, add a column for every option, as `annotate` does.

    Examples:
        ```python
        load = functools.partial(jevstyle.load, "demo")
        jevstyle.ray.decide(ray.data.read_text("tickets.jsonl"), load).write_parquet("decided")
        ```
    """
    resources = workers, cpus_per_worker, gpus_per_worker, batch_size
    if questions is None:
        return Task(load, decide_records, row_schema(columns), _COLUMNS).run(dataset, *resources)
    annotator = Annotator(questions, columns, probabilities=probabilities)
    # Only a worker has the model, and knows on which questions it may abstain.
    types = {name: arrow_type(t) for name, t in annotator.types(annotator.form.fields).items()}
    task = Task(load, _Annotate(annotator), annotator.schema, types, annotator.error_column)
    return task.run(dataset, *resources)


@attrs.define
class _Annotate:
    """Each worker gets a copy, which remembers that worker's answers from batch to batch."""

    annotator: Annotator
    answerer: Answerer | None = None

    def __call__(self, model: DecisionModel, records: Sequence[Record]) -> list[Cells]:
        self.answerer = self.answerer or Answerer(model, self.annotator)
        return self.answerer.answer(records)
