"""`selftest` in int8."""

import pytest

from jevstyle._cli import main
from jevstyle._tasks.selftest import EXAMPLES
from tests.jev.tiny import AS_V4, copy_release


def test_the_demo_in_int8_is_within_the_gap_of_q8_0(capsys):
    assert main(["selftest", "--model", "demo", "--dtype", "int8"]) == 0
    out = capsys.readouterr().out
    assert "demo on torch, cpu, int8" in out and out.count("0.035  ok") == 7


@pytest.mark.parametrize(("dtype", "allowed"), [("int8", "0.064"), ("float32", "0.002")])
def test_the_v4_is_held_to_its_own_gap(dtype, allowed, capsys, tmp_path, monkeypatch):
    monkeypatch.setitem(EXAMPLES, AS_V4["model_name"], EXAMPLES["demo"][1:2])
    folder = copy_release("torch", tmp_path, **AS_V4)
    assert main(["selftest", "--model", str(folder), "--dtype", dtype]) == 1
    assert f"{allowed}  DIFFERS" in capsys.readouterr().out
