"""What the two commands that answer a file of rows share: their journal, and their progress."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from _pinrun.errors import PinrunError
from _pinrun.files.artifacts import read_document
from _pinrun.files.watched import WatchedFile
from _pinrun.rows.output import is_standard_output, refuse_input
from _pinrun.rows.records import Record
from _pinrun.rows.results import Results
from _pinrun.rows.sources import is_regular
from _pinrun.strict_json import Fields, Json
from jevstyle._api.model import DecisionModel
from jevstyle._files.manifest import MANIFEST
from jevstyle._pure.calibration.calibration import journal_form
from jevstyle._pure.errors import NonFiniteScoreError
from jevstyle._pure.images.pixels import MAX_PIXELS
from jevstyle._tasks.rows import row_images

NON_FINITE = 3

_ROW_OPTIONS = ("temperature", "category", "max_len", "head_max", "order_free")
_MODEL_FILES = (
    *("*.safetensors", "*.safetensors.index.json", "*config.json", "*readout.json"),
    *("tokenizer.*", "special_tokens_map.json", "vocab.json", "merges.txt", "chat_template.*"),
)


def job_of(model: DecisionModel, arguments: argparse.Namespace) -> dict[str, Json]:
    """What decides a row. Stored journals have its digest, so a later option is there if set."""
    options = {name: getattr(arguments, name) for name in _ROW_OPTIONS}
    job: dict[str, Json] = {
        "model": [model.identity, model.name, model.backend, model.dtype],
        "calibration": journal_form(model.calibration) if model.calibration else None,
        "options": options | {"no_split_options": not arguments.split_options},
    }
    if arguments.columns or arguments.quoting != "auto":  # no journal of version 1 had these
        job["reading"] = [arguments.columns, arguments.quoting]
    if arguments.encoding not in (None, "cp1252"):  # journals of version 2 read that one unasked
        job["encoding"] = arguments.encoding
    if arguments.sheet is not None:
        job["sheet"] = arguments.sheet
    if arguments.max_pixels != MAX_PIXELS:
        job["max_pixels"] = arguments.max_pixels
    return job


def settings_of(model: DecisionModel) -> Json:
    """`identity` leaves out the temperatures and budgets of a release, which decide rows too."""
    return sorted(each.sha256 for each in model.artifacts if each.path.endswith("config.json"))


def files_of(model: DecisionModel) -> list[Path]:
    """All that belongs to the model, read or not. Its folder may hold the user's files as well."""
    report = model.load_report
    paths = [*report.trust, MANIFEST]
    with suppress(PinrunError):  # not every model has one
        paths += Fields.parse(read_document(report.folder / MANIFEST), MANIFEST).child("files").raw
    folders = {(report.folder / path).parent for path in report.trust}
    alike = (file for each in folders for pattern in _MODEL_FILES for file in each.glob(pattern))
    return [file for file in (*map(report.folder.joinpath, paths), *alike) if is_regular(file)]


def image_digests(record: Record, out: str | None) -> Json:
    """For `Results.write`: those of the images that a row names. `out` must be none of them."""
    try:
        images = row_images(record)
    except PinrunError:  # the row gets this as its error
        return None
    names = [each for each in images if isinstance(each, str)] if isinstance(images, list) else []
    files = [name for name in names if is_regular(name)]
    refuse_input(out, files)
    if not files or is_standard_output(out):
        return None
    try:
        return [WatchedFile(Path(name)).sha256 for name in files]
    except PinrunError:
        return []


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
