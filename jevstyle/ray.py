"""Decisions over a Ray dataset. Needs the `ray` extra."""

from collections.abc import Callable

from _pinrun.errors import needs_extra
from _pinrun.rows.ray_data import Task
from _pinrun.rows.records import Schema
from jevstyle._api.model import DecisionModel
from jevstyle._tasks.rows import OPTIONAL, REQUIRED, decide_records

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
) -> Dataset:
    """Add a decision, or an `error`, to each row. Rows of a batch that share a state read it once.

    Args:
        dataset: Rows with the fields of `jevstyle --jsonl`, or JSON Lines from `read_text`.
        load: What each worker calls, once, to verify and load its model.
        workers: The number of actors.
        cpus_per_worker: The cores that Ray reserves for each.
        gpus_per_worker: The GPUs that Ray reserves for each.
        batch_size: The rows that a worker gets at a time.

    Examples:
        ```python
        load = functools.partial(jevstyle.load, "demo")
        jevstyle.ray.decide(ray.data.read_text("tickets.jsonl"), load).write_parquet("decided")
        ```
    """
    task = Task(load, decide_records, Schema(REQUIRED, OPTIONAL), _COLUMNS)
    return task.run(dataset, workers, cpus_per_worker, gpus_per_worker, batch_size)
