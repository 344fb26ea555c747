"""What each command does. Each returns its exit status."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

from _pinrun.checks import require_float, require_int
from _pinrun.command import FAILED, tell
from _pinrun.errors import InputError
from _pinrun.rows.output import check_output, write_document
from _pinrun.rows.records import Record
from _pinrun.rows.results import open_results
from _pinrun.rows.text_files import source_name
from _pinrun.stats.plots import check_plot
from _pinrun.strict_json import Json
from bio2nl_runtime._api.classifier import margin_array
from bio2nl_runtime._cli.arguments import is_pattern
from bio2nl_runtime._cli.models import Choice, choose_models, open_release
from bio2nl_runtime._pure.encoding import EncodedPair, Encoder
from bio2nl_runtime._pure.pairs import Pair
from bio2nl_runtime._pure.streams import replayed, tracked
from bio2nl_runtime._tasks.evaluate import evaluate, labels_of
from bio2nl_runtime._tasks.inputs import fasta_records, pair_of, pair_records
from bio2nl_runtime._tasks.rows import Row, encode_records, score_rows

if TYPE_CHECKING:
    from bio2nl_runtime._network.heads import Network

_T = TypeVar("_T")

CSV_COLUMNS = (
    "model_id",
    "id",
    "id1",
    "id2",
    "label",
    "predicted_label",
    "probability_label_1",
    "logit_margin_label_1_minus_0",
    "log_probabilities",
    "original_content_tokens",
    "truncated_endpoints",
    "encoded_length",
    "error",
)


def list_models(arguments: Namespace) -> int:
    models = open_release(arguments).select(arguments.model_id or "*")
    width = max(len(model.id) for model in models)
    for model in models:
        print(f"{model.id:<{width}}  {model.kind:<17}  {model.checkpoint.bytes / 1e6:.1f} MB")
    return 0


def verify(arguments: Namespace) -> int:
    _, models = choose_models(arguments)
    reports = [_heading(model, model.load()) for model in models]
    write_document(reports if is_pattern(arguments.model_id) else reports[0], None)
    return 0


def predict(arguments: Namespace) -> int:
    encoder, models = choose_models(arguments)
    rows = encode_records(encoder, _records(arguments), both_orders=arguments.both_orders)
    if arguments.format == "json":
        return _predict_document(arguments, models[0], rows)
    return _predict_rows(arguments, models, rows)


def _predict_document(arguments: Namespace, model: Choice, stream: Iterable[Row]) -> int:
    """The authors' output: one JSON object, or nothing if any row is bad."""
    check_output(arguments.out, _inputs(arguments))
    rows, pairs = [], []
    for row in stream:
        if isinstance(row.pair, InputError):
            raise InputError(f"{row.pair} (with --format jsonl or csv, the other rows go on)")
        rows.append(row)
        pairs.append(row.pair)
    network = model.load()
    predictions = _shown(network.classify(pairs, arguments.batch_size), pairs, model)
    results = [row.names | one.to_dict() for row, one in zip(rows, predictions, strict=True)]
    rules: dict[str, Json] = {"fixed_direction": "label_1", "decision_rule": "argmax_ties_label_0"}
    if arguments.both_orders:
        rules["both_orders"] = True
    write_document(_heading(model, network) | rules | {"predictions": results}, arguments.out)
    return 0


def _predict_rows(arguments: Namespace, models: list[Choice], stream: Iterable[Row]) -> int:
    """All the rows of one model, then those of the next."""
    options = [arguments.both_orders, arguments.dtype, arguments.device]
    with open_results(
        arguments.out,
        job=[[model.identity for model in models], options],
        sources=_inputs(arguments),
        columns=CSV_COLUMNS if arguments.format == "csv" else None,
    ) as results:
        to_skip = results.done
        for model, again in zip(models, replayed(stream, len(models)), strict=True):
            rows = iter(again)
            to_skip -= sum(1 for _ in islice(rows, to_skip))
            # A model that an earlier run finished is not loaded, nor one whose input is unreadable.
            if first := list(islice(rows, 1)):
                scored = score_rows(
                    model.load(), model.id, chain(first, rows), arguments.batch_size
                )
                for result in _shown(scored, None, model):
                    results.write(result)
    return FAILED if results.errors else 0


def evaluate_models(arguments: Namespace) -> int:
    require_float("--confidence", arguments.confidence, above=0, below=1)
    require_int("--seed", arguments.seed)
    check_output(arguments.out, _inputs(arguments))
    if arguments.plot is not None:
        check_plot(arguments.plot)
    encoder, models = choose_models(arguments)
    pairs, encoded, failed = _labelled(arguments, encoder)
    labels_of(pairs)
    margins = {
        model.id: margin_array(
            _shown(model.load().classify(encoded, arguments.batch_size), encoded, model)
        )
        for model in models
    }
    report = evaluate(pairs, margins, confidence=arguments.confidence, seed=arguments.seed)
    if arguments.out != "-":
        print(report)
    if arguments.out is not None:
        write_document(report.to_dict(), arguments.out)
    if arguments.plot is not None:
        report.plot(arguments.plot)
    return FAILED if failed else 0


def _labelled(arguments: Namespace, encoder: Encoder) -> tuple[list[Pair], list[EncodedPair], int]:
    """The good rows, and how many others were reported and left out."""
    records = list(_records(arguments))
    rows = encode_records(encoder, records, both_orders=arguments.both_orders)
    pairs, encoded = [], []
    for record, row in zip(records, rows, strict=True):
        if isinstance(row.pair, InputError):
            tell(str(row.pair))
        elif "label" not in row.names:
            tell(f"{record.where}: the row has no label")
        else:
            pairs.append(pair_of(record))
            encoded.append(row.pair)
    if failed := len(records) - len(pairs):
        tell(f"{failed:,} of {len(records):,} rows failed and are left out")
    return pairs, encoded, failed


def _inputs(arguments: Namespace) -> list[str]:
    sources = arguments.pairs, arguments.fasta, arguments.database
    return [source for source in sources if source is not None]


def _records(arguments: Namespace) -> Iterator[Record]:
    if arguments.fasta is None:
        source, records = arguments.pairs, pair_records(arguments.pairs)
    else:
        source, records = arguments.fasta, fasta_records(arguments.fasta, arguments.database)
    if (first := next(records, None)) is None:
        raise InputError(f"{source_name(source)} has no pairs")
    yield from chain([first], records)


def _shown(results: Iterable[_T], inputs: object, model: Choice) -> Iterable[_T]:
    return tracked(results, inputs, model.id, progress=sys.stderr.isatty())


def _heading(model: Choice, network: Network) -> dict[str, Json]:
    return model.identity | {
        "device": str(network.device),
        "precision": network.precision,
        "verified": "catalog_sha256" in model.identity,
    }


COMMANDS = {"verify": verify, "predict": predict, "evaluate": evaluate_models, "list": list_models}
