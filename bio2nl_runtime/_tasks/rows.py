"""Rows in, one result or error row out for each: the work of a streamed run."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, repeat

import attrs

from _pinrun.errors import InputError
from _pinrun.rows.batches import batches
from _pinrun.rows.results import error_row
from _pinrun.rows.schema import Record
from _pinrun.strict_json import Json
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._files.pair_tables import ExampleRow, rows_of
from bio2nl_runtime._files.spool import spooled
from bio2nl_runtime._pure.encoding import EncodedPair, InputWarnings
from bio2nl_runtime._pure.predictions import PairPrediction

# Enough to fill several of the network's batches, and to share a query among many candidates.
_ROWS_AHEAD = 256


@attrs.frozen
class RowScorer:
    """One loaded classifier with the options of a run. `warnings` has the run's warnings."""

    classifier: PairClassifier
    model_id: str
    both_orders: bool = False
    batch_size: int | None = None
    warnings: InputWarnings = attrs.field(factory=InputWarnings)

    def __attrs_post_init__(self) -> None:
        self.classifier._require_probabilities()

    def answers(
        self, rows: Iterable[ExampleRow]
    ) -> Iterator[tuple[ExampleRow, PairPrediction | InputError]]:
        for batch in batches(map(self._for_head, rows), _ROWS_AHEAD):
            prepared = list(map(self.prepare, batch))
            good = [
                self.warnings.count_pair(one) for one in prepared if isinstance(one, EncodedPair)
            ]
            predictions = self.classifier._network.classify(good, self.batch_size)
            for row, one in zip(batch, prepared, strict=True):
                yield row, one if isinstance(one, InputError) else next(predictions)

    def _for_head(self, row: ExampleRow) -> ExampleRow:
        return row if self.classifier._is_binary() else row.unchecked or row

    def prepare(self, row: ExampleRow) -> EncodedPair | InputError:
        row = self._for_head(row)
        if isinstance(row.example, InputError):
            return row.example
        try:
            return self.classifier._encoder.example(row.example, both_orders=self.both_orders)
        except InputError as error:
            return InputError(f"{row.where}: {error}")

    def result(self, row: ExampleRow, answer: PairPrediction | InputError) -> dict[str, Json]:
        """A row's `id` is its index where it has none of its own."""
        known: dict[str, Json] = {"model_id": self.model_id, "id": row.index, **row.known}
        if isinstance(answer, InputError):
            return known | error_row(known["id"], answer)
        return known | answer.to_dict()

    def results(self, rows: Iterable[ExampleRow]) -> Iterator[dict[str, Json]]:
        return (self.result(row, answer) for row, answer in self.answers(rows))

    def best(
        self, rows: Iterable[ExampleRow], top_k: int, done: int = 0
    ) -> Iterator[dict[str, Json]]:
        """For each query, its error rows and then its `top_k` results, best first.

        The first `done` results are not wanted. Those of whole queries are not scored, and empty.
        """
        self.classifier._require_margins()
        seen = set()
        for query, group in groupby(rows, key=lambda row: row.query):
            if query in seen:
                raise InputError(f"the hits of {query!r} are not together; sort the table by query")
            seen.add(query)
            if not done:
                yield from self._best_of_query(group, top_k)
                continue
            with spooled(group) as again:
                count = self._count_best(again(), top_k)
                yield from (
                    repeat({}, count) if count <= done else self._best_of_query(again(), top_k)
                )
            done = max(done - count, 0)

    def _count_best(self, rows: Iterable[ExampleRow], top_k: int) -> int:
        good = Counter(isinstance(self.prepare(row), EncodedPair) for row in rows)
        return good[False] + min(good[True], top_k)

    def _best_of_query(self, rows: Iterable[ExampleRow], top_k: int) -> Iterator[dict[str, Json]]:
        best: list[tuple[float, int, dict[str, Json]]] = []
        for row, answer in self.answers(rows):
            if isinstance(answer, InputError):
                yield self.result(row, answer)
            else:
                keep = heapq.heappush if len(best) < top_k else heapq.heappushpop
                keep(best, (answer.margin, -row.index, self.result(row, answer)))
        yield from (result for _, _, result in sorted(best, reverse=True))


def score_records(
    classifier: PairClassifier, records: Iterable[Record], *, both_orders: bool = False
) -> Iterator[dict[str, Json]]:
    """The results of one loaded classifier, in the order of the records."""
    scorer = RowScorer(classifier, classifier.model_id, both_orders)
    yield from scorer.results(rows_of(records, advice="recode the column, or drop it"))
    scorer.warnings.warn()
