"""`predict`: the authors' one JSON object, or a stream of rows that survives a kill."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice

from _pinrun.command import FAILED
from _pinrun.errors import InputError
from _pinrun.rows.flags import table_options
from _pinrun.rows.output import check_output, write_document
from _pinrun.rows.results import open_results
from _pinrun.rows.sources import Watch
from _pinrun.strict_json import Json
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._cli.arguments import names_many
from bio2nl_runtime._cli.inputs import files_read, not_empty, shown, sources, table_records
from bio2nl_runtime._cli.models import ModelSpec, choose_classifiers
from bio2nl_runtime._files.fasta_pairs import fasta_rows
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
    _refuse_clash("--keep", arguments.keep)
    models = choose_classifiers(arguments)
    check_output(arguments.out, files_read(arguments, models))
    rows = not_empty(_rows(arguments), arguments.hits or sources(arguments)[0], arguments)
    copied = arguments.keep
    if arguments.hits:  # the first hit names the columns
        rows = chain([first := next(rows)], rows)
        copied = [name for name in first.known if name not in ("id", "id1", "id2", "label")]
        _refuse_clash("the hits' column", copied)
    if arguments.format == "json":
        return _predict_document(arguments, models[0], rows)
    return _predict_rows(arguments, models, rows, copied)


def _refuse_clash(what: str, names: list[str]) -> None:
    if clash := set(names).intersection([*CSV_COLUMNS, _SEVERAL]):
        raise InputError(f"{what} {min(clash)}: the results have a field of that name already")


def _rows(arguments: Namespace) -> Iterator[ExampleRow]:
    if arguments.fasta is not None:
        files = arguments.fasta, arguments.database, arguments.hits
        return fasta_rows(*files, arguments.encoding, both_ways=bool(arguments.top_k))
    records = table_records(sources(arguments)[0], arguments, carry=bool(arguments.keep))
    return rows_of(records, labels=arguments.labels, keep=arguments.keep)


def _scorer(arguments: Namespace, model: ModelSpec[PairClassifier]) -> RowScorer:
    classifier = model.load(arguments)
    if arguments.labels and not names_many(arguments) and not classifier._is_binary():
        raise InputError(f"--label says which labels are 0 and 1, and {model.id} is not binary")
    return RowScorer(classifier, model.id, arguments.both_orders, arguments.batch_size)


def _predict_document(
    arguments: Namespace, model: ModelSpec[PairClassifier], stream: Iterable[ExampleRow]
) -> int:
    """One JSON object, or nothing if any row is bad."""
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
    scorer.warnings.warn()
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
    arguments: Namespace,
    models: list[ModelSpec[PairClassifier]],
    stream: Iterable[ExampleRow],
    copied: list[str],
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
            columns=[*CSV_COLUMNS, *several, *copied] if arguments.format == "csv" else None,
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
            scorer.warnings.warn()
            del scorer, scored  # before the next model loads
    return FAILED if results.errors else 0


def _job(arguments: Namespace, models: list[ModelSpec[PairClassifier]]) -> list[Json]:
    """What decides the rows. Stored journals have its digest, so a later option is there if set."""
    options = [arguments.both_orders, arguments.dtype, arguments.device]
    job: list[Json] = [[model.identity for model in models], options]
    later = {name: getattr(arguments, name) for name in ("columns", "labels", "keep", "top_k")}
    later["texts"] = arguments.texts is not None
    later |= table_options(arguments)
    if arguments.encoding == "cp1252":  # release 267632e read it unasked, and its runs resume
        del later["encoding"]
    if given := {name: value for name, value in later.items() if value}:
        job.append(given)
    return job


def _skip(items: Iterator[object], most: int) -> int:
    return sum(1 for _ in islice(items, most))
