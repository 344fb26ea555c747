"""A command offers only the flags that it acts on."""

import pytest

from jevstyle._cli import main


@pytest.mark.parametrize(
    ("flag", "commands"),
    [
        ("--max-pixels", {"", "serve"}),
        ("--temperature", {"", "serve", "annotate", "evaluate", "mcp"}),
        ("--calibration", {"", "serve", "annotate", "evaluate", "mcp"}),
    ],
)
@pytest.mark.parametrize(
    "command", ["", "serve", "annotate", "evaluate", "calibrate", "fit", "mcp", "selftest"]
)
def test_a_flag_is_listed_where_it_works(command, flag, commands, capsys):
    if extra := {"serve": "uvicorn", "mcp": "mcp"}.get(command):
        pytest.importorskip(extra)
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    assert (f"\n  {flag} " in capsys.readouterr().out) == (command in commands)
