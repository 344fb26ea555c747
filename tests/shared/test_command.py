import os
import warnings
from contextlib import nullcontext

import pytest

from _pinrun import __version__
from _pinrun.command import Parser, run_command
from _pinrun.errors import file_access
from _pinrun.rows.flags import add_table_arguments, table_options


@pytest.fixture
def parser():
    parser = Parser("demo run")
    parser.add_argument_group("model").add_mutually_exclusive_group().add_argument("--model")
    add_table_arguments(parser, example="state=body")
    return parser


def test_columns_add_up(parser):
    words = ["--column", 'state=subject, "a, b"', "--column", "id=x=y"]
    assert parser.parse_args(words).columns == {"state": ["subject", "a, b"], "id": ["x=y"]}
    assert parser.parse_args([]).columns is None


def test_only_the_options_that_were_given_are_passed_on(parser):
    assert table_options(parser.parse_args([])) == {}
    given = parser.parse_args(["--sheet", "March", "--encoding", "cp1250"])
    assert table_options(given) == {"sheet": "March", "encoding": "cp1250"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--column state=a --column state=b", "state is given twice"),
        ("--column body", "must be FIELD=HEADER"),
        ("--mod a", "unrecognized"),
    ],
)
def test_bad_usage(parser, capsys, words, message):
    with pytest.raises(SystemExit, match="2"):
        parser.parse_args(words.split())
    assert message in capsys.readouterr().err


def test_the_version(parser, capsys):
    with pytest.raises(SystemExit, match="0"):
        parser.parse_args(["--version"])
    assert capsys.readouterr().out.startswith(f"demo (pinrun {__version__}; CPU kernels: ")


def test_a_command_leaves_the_filters_that_others_set_meanwhile():
    before = warnings.showwarning
    run_command("demo", lambda: warnings.filterwarnings("error", "another thread's") or 0)
    assert warnings.filters[0][1].pattern == "another thread's"
    assert warnings.showwarning is before


@pytest.mark.parametrize("around", [nullcontext, lambda: file_access("write", "standard output")])
def test_a_reader_that_went_away_is_no_error(capsys, around):
    def work():
        with around():
            os.write(writer, b"row")

    reader, writer = os.pipe()
    os.close(reader)
    assert (run_command("demo", work), capsys.readouterr().err) == (141, "")
    os.close(writer)
