"""`evaluate`: classifiers on labelled pairs, with the rows that cannot be used left out."""

from argparse import Namespace
from collections.abc import Iterable

import attrs

from _pinrun.checks import StrPath, require_float, require_int
from _pinrun.command import FAILED, tell
from _pinrun.errors import InputError
from _pinrun.rows.cells import is_missing
from _pinrun.rows.labels import check_coding
from _pinrun.rows.output import check_output, write_report
from _pinrun.rows.sources import Watch
from _pinrun.rows.text_files import source_name
from _pinrun.stats.plots import check_plot
from _pinrun.strict_json import Json, dump_json
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._cli.inputs import files_read, not_empty, shown, sources, table_records
from bio2nl_runtime._cli.models import ModelSpec, choose_classifiers
from bio2nl_runtime._files.pair_tables import ExampleRow, example_of, rows_of
from bio2nl_runtime._tasks.difference import Difference, match_seeds
from bio2nl_runtime._tasks.evaluate import BASELINES, Evaluation, evaluate, labels_of
from bio2nl_runtime._tasks.rows import RowScorer


@attrs.frozen
class _Report:
    evaluation: Evaluation
    differences: list[Difference]

    def __str__(self) -> str:
        return "\n".join(map(str, [self.evaluation, *self.differences]))

    def to_dict(self) -> Json:
        differences = [difference.to_dict() for difference in self.differences]
        return self.evaluation.to_dict() | ({"differences": differences} if differences else {})

    def plot(self, path: StrPath) -> None:
        self.evaluation.plot(path)


def evaluate_models(arguments: Namespace) -> int:
    models = choose_classifiers(arguments)
    _check_options(arguments, models)
    watch = Watch(sources(arguments))
    every_row = _rows(arguments)
    rows = [row for row in every_row if _is_usable(row, arguments.groups)]
    labels_of([example_of(row) for row in rows])
    margins = {}
    for model in models:
        margins[model.id] = _margins(arguments, model, rows)
        rows = [row for row in rows if row.index in margins[model.id]]
    if failed := len(every_row) - len(rows):
        tell(f"{failed:,} of {len(every_row):,} rows failed and are left out")
    evaluation = evaluate(
        [example_of(row) for row in rows],  # type: ignore[arg-type]  # all are of one kind
        {name: [found[row.index] for row in rows] for name, found in margins.items()},
        groups=[dump_json(row.known[arguments.groups]) for row in rows]
        if arguments.groups
        else None,
        confidence=arguments.confidence,
        seed=arguments.seed,
    )
    differences = [evaluation.difference(*sides) for sides in arguments.contrast or ()]
    watch.check()
    write_report(_Report(evaluation, differences), arguments.out, arguments.plot)
    return FAILED if failed else 0


def _check_options(arguments: Namespace, models: list[ModelSpec[PairClassifier]]) -> None:
    """Whatever can fail without the models' answers fails before them."""
    require_float("--confidence", arguments.confidence, above=0, below=1)
    require_int("--seed", arguments.seed)
    inputs = files_read(arguments, models)
    check_output(arguments.out, inputs)
    if arguments.plot is not None:
        check_plot(arguments.plot)
        check_output(arguments.plot, [*inputs, arguments.out])
    baselines = BASELINES[:1] if arguments.texts else BASELINES
    for first, second in arguments.contrast or ():
        match_seeds([*baselines, *(model.id for model in models)], first, second)


def _rows(arguments: Namespace) -> list[ExampleRow]:
    keep = [arguments.groups] if arguments.groups else []
    records = list(not_empty(table_records(arguments, carry=bool(keep)), arguments))
    if arguments.labels is None:
        labels = (record.fields.get("label") for record in records)
        try:
            check_coding(source_name(sources(arguments)[0]), labels)
        except InputError as error:
            raise InputError(f"{error}, or say what each means with --label=NAME=0") from None
    return list(rows_of(records, labels=arguments.labels, keep=keep))


def _is_usable(row: ExampleRow, groups: str | None) -> bool:
    if isinstance(row.example, InputError):
        tell(str(row.example))
    elif row.example.label is None:
        tell(f"{row.where}: the row has no label")
    elif groups and is_missing(row.known[groups]):
        tell(f"{row.where}: the row has no {groups!r}")
    else:
        return True
    return False


def _margins(
    arguments: Namespace, model: ModelSpec[PairClassifier], rows: Iterable[ExampleRow]
) -> dict[int, float]:
    """By the rows' indices. A row that this model cannot read is reported, and has none."""
    scorer = RowScorer(model.load(arguments), model.id, arguments.both_orders, arguments.batch_size)
    scorer.classifier._require_margins()
    margins = {}
    for row, answer in shown(scorer.answers(rows), rows, model.id):
        if isinstance(answer, InputError):
            tell(str(answer))
        else:
            margins[row.index] = answer.margin
    scorer.tally.warn()
    return margins
