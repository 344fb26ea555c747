"""`evaluate`: classifiers on labelled pairs, with the rows that cannot be used left out."""

from argparse import Namespace
from typing import Any

import attrs

from _pinrun.checks import StrPath, require_float, require_int
from _pinrun.command import FAILED, tell
from _pinrun.errors import InputError
from _pinrun.rows.cells import is_missing
from _pinrun.rows.labels import check_coding
from _pinrun.rows.output import check_output, write_report
from _pinrun.rows.schema import Record
from _pinrun.rows.sources import Watch
from _pinrun.rows.text_files import source_name
from _pinrun.stats.plots import check_plot
from _pinrun.strict_json import Json, dump_json
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._cli.inputs import files_read, not_empty, shown, sources, table_records
from bio2nl_runtime._cli.models import ModelSpec, choose_classifiers
from bio2nl_runtime._files.pair_tables import ExampleRow, example_of, rows_of
from bio2nl_runtime._tasks.difference import Difference, match_seeds
from bio2nl_runtime._tasks.evaluate import BASELINES, evaluate, labels_of
from bio2nl_runtime._tasks.evaluation import Evaluation
from bio2nl_runtime._tasks.rows import RowScorer


@attrs.frozen
class _Report:
    evaluation: Evaluation
    differences: list[Difference]
    oriented: list[Difference]

    def __str__(self) -> str:
        oriented = (f"oriented: {difference}" for difference in self.oriented)
        return "\n".join(map(str, [self.evaluation, *self.differences, *oriented]))

    def to_dict(self) -> Json:
        lists = {"differences": self.differences, "oriented_differences": self.oriented}
        found = {name: [one.to_dict() for one in each] for name, each in lists.items() if each}
        return {**self.evaluation.to_dict(), **found}

    def plot(self, path: StrPath) -> None:
        self.evaluation.plot(path)


class _Table:
    """The usable rows of a file, and each model's margins by the rows' indices."""

    def __init__(self, source: str, arguments: Namespace, groups: str | None) -> None:
        records = table_records(source, arguments, carry=bool(arguments.groups))
        every_row = _rows(list(not_empty(records, source, arguments)), source, arguments, groups)
        self.total = len(every_row)
        self.rows = [row for row in every_row if _is_usable(row, groups)]
        self._margins: dict[str, dict[int, float]] = {}
        labels_of(self.examples())

    def score(self, scorer: RowScorer) -> None:
        """A row that this model cannot read is reported, and left out for all models."""
        margins = self._margins[scorer.model_id] = {}
        for row, answer in shown(scorer.answers(self.rows), self.rows, scorer.model_id):
            if isinstance(answer, InputError):
                tell(str(answer))
            else:
                margins[row.index] = answer.margin
        self.rows = [row for row in self.rows if row.index in margins]

    def examples(self) -> list[Any]:
        return list(map(example_of, self.rows))

    def margins(self) -> dict[str, list[float]]:
        return {name: [own[row.index] for row in self.rows] for name, own in self._margins.items()}


def evaluate_models(arguments: Namespace) -> int:
    models = choose_classifiers(arguments)
    _check_options(arguments, models)
    watch = Watch(files := sources(arguments))
    test = _Table(files[0], arguments, arguments.groups)
    validation = _Table(files[1], arguments, None) if arguments.validation else None
    tables = [test, validation] if validation else [test]
    for model in models:
        scorer = RowScorer(
            model.load(arguments), model.id, arguments.both_orders, arguments.batch_size
        )
        scorer.classifier._require_margins()
        for table in tables:
            table.score(scorer)
        scorer.warnings.warn()
        del scorer  # before the next model loads
    total = sum(table.total for table in tables)
    if failed := total - sum(len(table.rows) for table in tables):
        tell(f"{failed:,} of {total:,} rows failed and are left out")
    column = arguments.groups
    evaluation = evaluate(
        test.examples(),
        test.margins(),
        validation=(validation.examples(), validation.margins()) if validation else None,
        threshold=0,
        groups=[dump_json(row.known[column]) for row in test.rows] if column else None,
        confidence=arguments.confidence,
        seed=arguments.seed,
    )
    raw, oriented = (
        [report.difference(*sides) for sides in arguments.contrast or ()] if report else []
        for report in (evaluation, evaluation.oriented)
    )
    watch.check()
    write_report(_Report(evaluation, raw, oriented), arguments.out, arguments.plot)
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


def _rows(
    records: list[Record], source: str, arguments: Namespace, groups: str | None
) -> list[ExampleRow]:
    if arguments.labels is None:
        labels = (record.fields.get("label") for record in records)
        try:
            check_coding(source_name(source), labels)
        except InputError as error:
            raise InputError(f"{error}, or say what each means with --label=NAME=0") from None
    return list(rows_of(records, labels=arguments.labels, keep=[groups] if groups else []))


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
