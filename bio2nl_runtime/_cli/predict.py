"""`predict`: the authors' one JSON object, or a stream of rows that survives a kill."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice

from _pinrun.command import FAILED
from _pinrun.errors import InputError
from _pinrun.rows.output import check_output, write_document
from _pinrun.rows.results import open_results
from _pinrun.rows.sources import Watch
from _pinrun.strict_json import Json
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._cli.inputs import files_read, not_empty, shown, sources, table_records
from bio2nl_runtime._cli.models import ModelSpec, choose_classifiers
from bio2nl_runtime._files.fasta import fasta_rows
from bio2nl_runtime._files.pair_tables import ExampleRow, rows_of
from bio2nl_runtime._files.spool import spooled
from bio2nl_runtime._tasks.rows import RowScorer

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
_SEVERAL = "predicted_labels"


def predict(arguments: Namespace) -> int:
    arguments.keep = list(dict.fromkeys(arguments.keep or ()))
    if clash := set(arguments.keep).intersection([*CSV_COLUMNS, _SEVERAL]):
        raise InputError(f"--keep {min(clash)}: the results have a field of that name already")
    models = choose_classifiers(arguments)
    rows = not_empty(_rows(arguments), arguments)
    if arguments.format == "json":
        return _predict_document(arguments, models[0], rows)
    return _predict_rows(arguments, models, rows)


def _rows(arguments: Namespace) -> Iterator[ExampleRow]:
    if arguments.fasta is not None:
        return fasta_rows(arguments.fasta, arguments.database, both_ways=bool(arguments.top_k))
    records = table_records(arguments, carry=bool(arguments.keep))
    return rows_of(records, labels=arguments.labels, keep=arguments.keep)


def _scorer(arguments: Namespace, model: ModelSpec[PairClassifier]) -> RowScorer:
    return RowScorer(model.load(arguments), model.id, arguments.both_orders, arguments.batch_size)


def _predict_document(
    arguments: Namespace, model: ModelSpec[PairClassifier], stream: Iterable[ExampleRow]
) -> int:
    """One JSON object, or nothing if any row is bad."""
    check_output(arguments.out, files_read(arguments, [model]))
    watch = Watch(sources(arguments))
    # Whether a label must be 0 or 1 is known only once the model has loaded.
    rows = [_or_refuse(row, (row.unchecked or row).example) for row in stream]
    scorer = _scorer(arguments, model)
    for row in rows:
        _or_refuse(row, scorer.prepare(row))
    answers = shown(scorer.answers(rows), rows, model.id)
    results = [
        {**row.known, **answer.to_dict()}
        for row, answer in answers
        if not isinstance(answer, InputError)
    ]
    scorer.tally.warn()
    watch.check()
    rules: dict[str, Json] = {"fixed_direction": "label_1", "decision_rule": "argmax_ties_label_0"}
    if arguments.both_orders:
        rules["both_orders"] = True
    heading = model.heading(scorer.classifier)
    write_document(heading | rules | {"predictions": results}, arguments.out)
    return 0


def _or_refuse(row: ExampleRow, outcome: object) -> ExampleRow:
    if isinstance(outcome, InputError):
        raise InputError(f"{outcome} (with --format jsonl or csv, the other rows go on)")
    return row


def _predict_rows(
    arguments: Namespace, models: list[ModelSpec[PairClassifier]], stream: Iterable[ExampleRow]
) -> int:
    """All the rows of one model, then those of the next."""
    several = [_SEVERAL] * any(model.is_multi_label for model in models)
    # One model answers each row as it comes, even from a pipe.
    passes = spooled(stream) if len(models) > 1 else nullcontext(lambda: iter(stream))
    with (
        open_results(
            arguments.out,
            job=_job(arguments, models),
            sources=sources(arguments),
            inputs=files_read(arguments, models),
            columns=[*CSV_COLUMNS, *several, *arguments.keep]
            if arguments.format == "csv"
            else None,
        ) as results,
        passes as again,
    ):
        to_skip = results.done
        for model in models:
            rows = again()
            if not arguments.top_k:
                to_skip -= _skip(rows, to_skip)
            # A model that an earlier run finished is not loaded, nor one whose input is unreadable.
            if not (first := list(islice(rows, 1))):
                continue
            scorer, counted = _scorer(arguments, model), shown(chain(first, rows), None, model.id)
            if arguments.top_k:
                scored = scorer.best(counted, arguments.top_k, to_skip)
                to_skip -= _skip(scored, to_skip)
            else:
                scored = scorer.results(counted)
            for result in scored:
                results.write(result)
            scorer.tally.warn()
            del scorer, scored  # before the next model loads
    return FAILED if results.errors else 0


def _job(arguments: Namespace, models: list[ModelSpec[PairClassifier]]) -> list[Json]:
    """What decides the rows. Stored journals have its digest, so a later option is there if set."""
    options = [arguments.both_orders, arguments.dtype, arguments.device]
    job: list[Json] = [[model.identity for model in models], options]
    later = {name: getattr(arguments, name) for name in ("columns", "labels", "keep", "top_k")}
    later["texts"] = arguments.texts is not None
    later["quoting"] = arguments.quoting != "auto" and arguments.quoting
    if given := {name: value for name, value in later.items() if value}:
        job.append(given)
    return job


def _skip(items: Iterator[object], most: int) -> int:
    return sum(1 for _ in islice(items, most))
