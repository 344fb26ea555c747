"""The flags of every command that reads rows."""

import argparse
from typing import cast

from _pinrun.rows.records import TableOptions
from _pinrun.rows.tables import QUOTINGS, split_line


def add_table_arguments(parser: argparse.ArgumentParser, *, example: str) -> None:
    """Give `arguments.columns`, for a `Schema`, and the flags of `table_options`."""
    group = parser.add_argument_group("reading a table")
    add = group.add_argument
    add(
        "--column",
        dest="columns",
        action=_Column,
        metavar="FIELD=HEADER",
        help=f"your column for a field, such as {example}; repeat it for other fields",
    )
    add(
        "--quoting",
        choices=QUOTINGS,
        default="auto",
        help="whether quote marks enclose cells (csv) or are text (none); default: by the rows",
    )
    add("--sheet", metavar="NAME", help="the sheet of a workbook, if several could be meant")
    add_encoding_argument(group)


def add_encoding_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of a text file without a byte-order mark, such as cp1252; default: UTF-8",
    )


def table_options(arguments: argparse.Namespace) -> TableOptions:
    """The options of `read_table` that were given."""
    defaults = {"quoting": "auto", "encoding": None, "sheet": None}
    given = {name: getattr(arguments, name) for name in defaults}
    return cast(
        TableOptions, {name: each for name, each in given.items() if each != defaults[name]}
    )


class _Column(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        field, _, listed = str(values).partition("=")
        headers = split_line(listed.replace("\n", " "), ",")
        if not (field and headers and all(headers)):
            raise argparse.ArgumentError(
                self, f'must be FIELD=HEADER or FIELD=HEADER,"OTHER, HEADER", not {values!r}'
            )
        columns = namespace.columns or {}
        if field in columns:
            raise argparse.ArgumentError(self, f"{field} is given twice; write {field}=ONE,OTHER")
        namespace.columns = {**columns, field: headers}
