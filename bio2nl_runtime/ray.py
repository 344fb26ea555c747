"""Pair scoring over a Ray dataset. Needs the `ray` extra."""

from collections.abc import Callable
from functools import partial

from _pinrun.checks import require_bool
from _pinrun.errors import needs_extra
from _pinrun.rows.ray_data import Task
from _pinrun.rows.schema import Columns
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._files.pair_tables import schema
from bio2nl_runtime._tasks.rows import score_records

with needs_extra("ray"):
    import pyarrow as pa
    from ray.data import Dataset

__all__ = ["predict"]

_COLUMNS = {
    "predicted_label": pa.int64(),
    "probability_label_1": pa.float64(),
    "logit_margin_label_1_minus_0": pa.float64(),
    "log_probabilities": pa.list_(pa.float64()),
    "truncated_endpoints": pa.list_(pa.bool_()),
}


def predict(
    dataset: Dataset,
    load: Callable[[], PairClassifier],
    *,
    columns: Columns | None = None,
    both_orders: bool = False,
    workers: int = 1,
    cpus_per_worker: int = 1,
    gpus_per_worker: float = 0,
    batch_size: int = 256,
) -> Dataset:
    """Add a prediction, or an `error`, to each row.

    Args:
        dataset: Rows with `sentence1` and `sentence2`, or JSON Lines from `read_text`.
        load: What each worker calls, once, to verify and load its classifier.
        columns: As for `read_pairs`.
        both_orders: As for `PairClassifier.predict`.
        workers: The number of actors.
        cpus_per_worker: The cores that Ray reserves for each.
        gpus_per_worker: The GPUs that Ray reserves for each.
        batch_size: The rows that a worker gets at a time.

    Examples:
        ```python
        load = functools.partial(PairClassifier.from_pretrained, "demo")
        bio2nl_runtime.ray.predict(ray.data.read_parquet("pairs"), load).write_parquet("scored")
        ```
    """
    answer = partial(score_records, both_orders=require_bool("both_orders", both_orders))
    task = Task(load, answer, schema(columns), _COLUMNS)
    return task.run(dataset, workers, cpus_per_worker, gpus_per_worker, batch_size)
