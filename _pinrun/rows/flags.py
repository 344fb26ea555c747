"""The flags of every command that reads rows."""

import argparse

from _pinrun.rows.tables import QUOTINGS, split_cells


def add_table_arguments(parser: argparse.ArgumentParser, *, example: str) -> None:
    """Give `arguments.columns` and `arguments.quoting`, as `Schema` and `read_table` take them."""
    add = parser.add_argument_group("reading a table").add_argument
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


class _Column(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        field, _, listed = str(values).partition("=")
        headers = [cell.text for cell in split_cells(listed, ",") or ()]
        if not (field and headers and all(headers)):
            raise argparse.ArgumentError(
                self, f'must be FIELD=HEADER or FIELD=HEADER,"OTHER, HEADER", not {values!r}'
            )
        columns = namespace.columns or {}
        if field in columns:
            raise argparse.ArgumentError(self, f"{field} is given twice; write {field}=ONE,OTHER")
        namespace.columns = {**columns, field: headers}
