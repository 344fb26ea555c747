"""Collects the examples in the README, the docs and the docstrings as tests."""

import doctest
import os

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


pytest_collect_file = (
    Sybil(
        [markdown.PythonCodeBlockParser(doctest_optionflags=FLAGS), markdown.SkipParser()],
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
