"""What callers pass as pairs or as texts: a list, a mapping, a data frame or a file."""

import os
from collections.abc import Iterator, Mapping

import numpy as np

from _pinrun.checks import is_named_series, require_iterable, short_repr
from _pinrun.errors import InputError, InputTypeError
from _pinrun.rows.records import read_table
from _pinrun.rows.sources import is_regular
from bio2nl_runtime._files.fasta import IdAndResidues, read_fasta
from bio2nl_runtime._files.pair_tables import example_of, rows_of, texts_only_schema
from bio2nl_runtime._pure.pairs import Example, as_example, as_id, each, require_sentence, texts_of
from bio2nl_runtime._pure.sequences import is_sequence


def examples_in(
    pairs: object,
    *,
    allow_text: bool,
    labelled: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Iterator[tuple[str, Example]]:
    """Each pair, with its name for messages."""
    is_file = isinstance(pairs, os.PathLike) or (isinstance(pairs, str) and is_regular(pairs))
    if is_file or hasattr(type(pairs), "columns"):
        schema = texts_only_schema(labelled=labelled)
        records = read_table(pairs, schema, sheet=sheet, encoding=encoding)  # type: ignore[arg-type]
        return ((row.where, example_of(row)) for row in rows_of(records))
    if isinstance(pairs, str):
        raise _no_such_file("pairs", pairs)
    if sheet is not None or encoding is not None:
        raise InputError("sheet and encoding are for a file, and pairs is none")
    # ("a", "b") is one pair without its list, not two texts.
    allow_text = allow_text and not (isinstance(pairs, tuple) and len(pairs) == 2)
    return ((name, _example(name, value, allow_text)) for name, value in each("pairs", pairs))


def _example(name: str, value: object, allow_text: bool) -> Example:
    if isinstance(value, IdAndResidues):
        raise InputError(f"{name} is a FASTA record's id and residues, not a pair; use fasta_pairs")
    example = as_example(name, value, allow_text=allow_text)
    for text in texts_of(example).values():
        require_no_path(name, text)
    return example


def named_texts(name: str, source: object, encoding: str | None) -> Iterator[tuple[str | int, str]]:
    """The id and text of each member of a FASTA file, a mapping or a list.

    A member of a list is a text, an id with a text, or a Biopython record.
    """
    is_like_a_path = isinstance(source, str) and os.path.splitext(source)[1][1:].isalnum()  # noqa: PTH122
    if isinstance(source, str) and not (is_like_a_path or source == "-" or os.path.lexists(source)):
        raise _no_such_file(name, source)
    if isinstance(source, str | os.PathLike):
        yield from read_fasta(source, encoding=encoding)
        return
    is_keyed = isinstance(source, Mapping) or is_named_series(source)
    members = getattr(source, "items")() if is_keyed else require_iterable(name, source)  # noqa: B009
    for index, member in enumerate(members):
        where, given, value = f"{name}[{index}]", getattr(member, "id", None), member
        if isinstance(member, tuple | list | np.ndarray):
            if len(member) != 2 or (not is_keyed and _is_a_text(member[0])):
                raise InputTypeError(f"{where} must be a text, or an id and a text, and no pair")
            given, value = member
        found = as_id(given)
        yield (
            index if found is None else found,
            require_no_path(where, require_sentence(where, value)),
        )


def _is_a_text(record_id: object) -> bool:
    if not isinstance(record_id, str):
        return False
    is_sentence = " " in record_id and record_id.endswith((".", "?", "!"))
    return is_sentence or (record_id.isalpha() and len(record_id) >= 20 and is_sequence(record_id))


def require_no_path(name: str, text: str) -> str:
    if "." in text[-9:-1] and is_regular(text):
        raise InputError(
            f"{name}: {short_repr(text)} names a file; pass what it holds, or it alone"
        )
    return text


def require_a_file(encoding: str | None, *sources: object) -> None:
    if encoding is not None and not any(isinstance(one, str | os.PathLike) for one in sources):
        raise InputError("encoding is for a file, and none was given")


def _no_such_file(name: str, text: str) -> InputTypeError:
    return InputTypeError(
        f"{name} must be a list, even of one, or a file that exists, not {short_repr(text)}"
    )
