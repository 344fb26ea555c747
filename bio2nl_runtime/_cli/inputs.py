"""The rows that the flags name, and the bar that counts them."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from _pinrun.checks import StrPath
from _pinrun.errors import InputError
from _pinrun.rows.records import read_table
from _pinrun.rows.schema import Record
from _pinrun.rows.text_files import source_name
from bio2nl_runtime._api.model import Model
from bio2nl_runtime._api.progress import with_progress
from bio2nl_runtime._cli.models import ModelSpec
from bio2nl_runtime._files.pair_tables import schema

_T = TypeVar("_T")


def sources(arguments: Namespace) -> list[str]:
    """The files that rows are read from, the main one first."""
    named = arguments.pairs, arguments.texts, arguments.fasta, arguments.database
    return [source for source in named if source is not None]


def files_read(arguments: Namespace, models: Sequence[ModelSpec[Model]]) -> list[StrPath]:
    return [*sources(arguments), *(file for model in models for file in model.files)]


def table_records(arguments: Namespace, *, carry: bool) -> Iterator[Record]:
    fields = schema(arguments.columns, single=arguments.texts is not None, carry=carry)
    return read_table(sources(arguments)[0], fields, quoting=arguments.quoting)


def not_empty(rows: Iterator[_T], arguments: Namespace) -> Iterator[_T]:
    if (first := next(rows, None)) is None:
        noun = "texts" if arguments.texts else "pairs"
        raise InputError(f"{source_name(sources(arguments)[0])} has no {noun}")
    yield from chain([first], rows)


def shown(rows: Iterable[_T], inputs: object, model_id: str) -> Iterable[_T]:
    return with_progress(rows, inputs, model_id, progress=sys.stderr.isatty())
