"""What the two commands that answer a file of rows share: their journal, and their progress."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from _pinrun.errors import PinrunError
from _pinrun.rows.output import is_standard_output
from _pinrun.rows.records import Record
from _pinrun.rows.results import Results
from _pinrun.rows.sources import is_regular
from _pinrun.strict_json import Json
from jevstyle._api.model import DecisionModel
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.images.pixels import MAX_PIXELS

NON_FINITE = 3

_ROW_OPTIONS = ("temperature", "category", "max_len", "head_max", "no_split_options", "order_free")


def job_of(model: DecisionModel, arguments: argparse.Namespace) -> dict[str, Json]:
    """What decides a row. Stored journals have its digest, so a later option is there if set."""
    job: dict[str, Json] = {
        "model": [model.identity, model.name, model.backend, model.dtype],
        "calibration": model.calibration.to_dict() if model.calibration else None,
        "options": {name: getattr(arguments, name) for name in _ROW_OPTIONS},
    }
    if arguments.columns or arguments.quoting != "auto":  # no journal of version 1 had these
        job["reading"] = [arguments.columns, arguments.quoting]
    if arguments.max_pixels != MAX_PIXELS:
        job["max_pixels"] = arguments.max_pixels
    return job


def settings_of(model: DecisionModel) -> Json:
    """`identity` leaves out the temperatures and budgets of a release, which decide rows too."""
    return sorted(each.sha256 for each in model.artifacts if each.path.endswith("config.json"))


def files_of(model: DecisionModel) -> list[Path]:
    report = model.load_report
    return [report.folder / path for path in report.trust]


def progress_bar(
    results: Results, source: str, out: str | None, read: Callable[[], Iterator[Record]]
) -> "AbstractContextManager[tqdm[NoReturn]]":
    """On a terminal that the rows do not go to. A file is counted first, to tell the time left."""
    hidden = True if is_standard_output(out) else None
    bar = tqdm(initial=results.done, unit=" rows", disable=hidden)
    if not bar.disable and is_regular(source):
        with suppress(PinrunError):  # the run reports damage, after the rows before it
            bar.total = sum(1 for _ in read())
        bar.unpause()
    return bar


def status_of(results: Results) -> int:
    return NON_FINITE if results.errors[NonFiniteScoreError.__name__] else 0
