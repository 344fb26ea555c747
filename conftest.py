"""Collects the examples in the README, the docs and the docstrings as tests."""

import doctest
import os
import re
import shutil
import subprocess
import sysconfig

import pytest
from sybil import Sybil
from sybil.parsers import markdown, rest

# Before torch loads: test models are tiny, and parallel workers would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(scope="module")
def scratch_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("example"))
        yield


def run_console(example):
    """Run each `$` command of a block, and compare its standard output with any that is shown."""
    bash = shutil.which("bash") or pytest.skip("needs bash")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    for entry in re.split(r"^\$ ", example.parsed, flags=re.MULTILINE)[1:]:
        command, shown = re.split(r"(?<![\\|])\n", entry + "\n", maxsplit=1)
        done = subprocess.run(
            [bash, "-c", command],
            env=os.environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=600,
        )
        assert done.returncode == 0, f"$ {command}\n{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        matches = doctest.OutputChecker().check_output(shown, done.stdout, FLAGS)
        assert matches or not shown.strip(), f"$ {command}\n{done.stdout}"


pytest_collect_file = (
    Sybil(
        [
            markdown.PythonCodeBlockParser(doctest_optionflags=FLAGS),
            markdown.CodeBlockParser("console", run_console),
            markdown.SkipParser(),
        ],
        patterns=["*.md"],
        fixtures=["scratch_folder"],
    )
    + Sybil(
        [rest.DocTestParser(FLAGS)],
        patterns=["*.py"],
        excludes=["tests/*", "tests/*/*", "__main__.py"],
        fixtures=["scratch_folder"],
    )
).pytest()
