"""The rows that the flags name, and the bar that counts them."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from _pinrun.checks import StrPath
from _pinrun.errors import InputError
from _pinrun.rows.flags import table_options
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
    names = "pairs", "texts", "fasta", "database", "hits", "validation"
    return [source for name in names if (source := getattr(arguments, name)) is not None]


def files_read(arguments: Namespace, models: Sequence[ModelSpec[Model]]) -> list[StrPath]:
    return [*sources(arguments), *(file for model in models for file in model.files)]


def table_records(source: str, arguments: Namespace, *, carry: bool) -> Iterator[Record]:
    fields = schema(arguments.columns, single=arguments.texts is not None, carry=carry)
    return read_table(source, fields, **table_options(arguments))


def not_empty(rows: Iterator[_T], source: str, arguments: Namespace) -> Iterator[_T]:
    if (first := next(rows, None)) is None:
        noun = "texts" if arguments.texts else "hits" if arguments.hits else "pairs"
        raise InputError(f"{source_name(source)} has no {noun}")
    yield from chain([first], rows)


def shown(rows: Iterable[_T], inputs: object, model_id: str) -> Iterable[_T]:
    return with_progress(rows, inputs, model_id, progress=sys.stderr.isatty())
