import warnings

import pytest

from _pinrun import __version__
from _pinrun.command import Parser, run_command
from _pinrun.rows.flags import add_table_arguments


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


def test_the_last_value_of_a_flag_counts(parser, capsys):
    assert parser.parse_args(["--model", "a", "--model", "a"]).model == "a"
    assert parser.parse_args(["--model", "b"]).model == "b"
    assert not capsys.readouterr().err
    assert parser.parse_args(["--model", "a", "--model=b"]).model == "b"
    assert capsys.readouterr() == ("", "demo: warning: --model is given again; the last counts\n")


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
