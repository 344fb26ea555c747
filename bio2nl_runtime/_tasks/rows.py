"""Records in, one result or error row out for each: the work of a streamed run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import TYPE_CHECKING

import attrs

from _pinrun.errors import InputError, PinrunError
from _pinrun.rows.records import Record
from _pinrun.rows.results import error_row
from _pinrun.strict_json import Json
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._pure.encoding import EncodedPair, Encoder, Tally
from bio2nl_runtime._tasks.inputs import OPTIONAL, pair_of

if TYPE_CHECKING:
    from bio2nl_runtime._network.heads import Network


@attrs.frozen
class Row:
    """A record after tokenizing: its ids and label, and the pair or what is wrong with it."""

    index: int
    names: dict[str, Json]
    pair: EncodedPair | InputError


def score_records(
    classifier: PairClassifier, records: Iterable[Record], *, both_orders: bool = False
) -> Iterator[dict[str, Json]]:
    """Stream the rows of one loaded classifier, in the order of the records."""
    rows = encode_records(classifier._encoder, records, both_orders=both_orders)
    return score_rows(classifier._network, classifier.model_id, rows)


def encode_records(
    encoder: Encoder, records: Iterable[Record], *, both_orders: bool
) -> Iterator[Row]:
    tally = Tally()
    for record in records:
        row = _encode_record(encoder, record, both_orders=both_orders)
        if isinstance(row.pair, EncodedPair):
            tally.count(row.pair)
        yield row
    tally.warn()


def _encode_record(encoder: Encoder, record: Record, *, both_orders: bool) -> Row:
    try:
        pair = pair_of(record)
    except InputError as error:
        ids = {key: record.fields.get(key) for key in ("id", "id1", "id2")}
        return Row(record.index, {k: v for k, v in ids.items() if type(v) in (str, int)}, error)
    names = {key: value for key, value in pair.to_dict().items() if key in OPTIONAL}
    try:
        return Row(record.index, names, encoder.pair(pair, both_orders=both_orders))
    except InputError as error:
        return Row(record.index, names, InputError(f"{record.where}: {error}"))


def score_rows(
    network: Network, model_id: str, rows: Iterable[Row], batch_size: int | None = None
) -> Iterator[dict[str, Json]]:
    """A row's `id` is its index where it has none of its own.

    If the input breaks off, as a damaged file does, the rows before the break are still scored.
    """
    breaks: list[PinrunError] = []

    def readable() -> Iterator[Row]:
        try:
            yield from rows
        except PinrunError as error:
            breaks.append(error)

    ahead, behind = tee(readable())
    good = (row.pair for row in ahead if isinstance(row.pair, EncodedPair))
    predictions = network.classify(good, batch_size)
    for row in behind:
        known: dict[str, Json] = {"model_id": model_id, "id": row.index, **row.names}
        if isinstance(row.pair, InputError):
            yield known | error_row(known["id"], row.pair)
        else:
            yield known | next(predictions).to_dict()
    if breaks:
        raise breaks[0]
