import re
import subprocess
import sys

import pytest

from tests.support import ROOT

SAMPLES = ["tests/api/samples/right.py", "tests/api/samples/wrong.py"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_type_checkers_accept_right_calls_and_refuse_wrong_ones(checker):
    command = [sys.executable, "-m", *checker, *SAMPLES]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    lines = (ROOT / SAMPLES[1]).read_text().splitlines()
    marked = {("wrong", str(n)) for n, line in enumerate(lines, 1) if line.endswith("# wrong")}
    assert set(re.findall(r"(\w+)\.py:(\d+)(?::\d+ -|:) error", report)) == marked, report
