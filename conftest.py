"""Collects the examples in the README, the docs and the docstrings as tests."""

import doctest
import importlib
import os
import re
import shutil
import subprocess
import sysconfig
from importlib.util import find_spec

import pytest
from sybil import Sybil
from sybil.parsers import markdown, rest
from sybil.sybil import SybilCollection

# Before torch loads: test models are tiny, and parallel workers would fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, this keeps Ray on loopback
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# The errors that the packages share are named after the first of them to be imported.
importlib.import_module("jevstyle")

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(scope="module")
def scratch_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("example"))
        yield


@pytest.fixture(scope="module")
def private_ray(tmp_path_factory):
    """Even with usage statistics off, Ray asks cloud metadata services where it runs, unless the
    home folder has a cluster file. A proxy that refuses connections stops any other request.
    """
    home = tmp_path_factory.getbasetemp() / "home"  # the same each time: Ray keeps a token there
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        for scheme in ("http", "https"):
            patch.setenv(f"{scheme}_proxy", "http://127.0.0.1:9")
        yield


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.suffix == ".md":
            item.add_marker("slow")  # each command of an example starts a process
        elif item.path.name == "constructors.py" and not find_spec("mlx"):
            item.add_marker(pytest.mark.skip(reason="its examples need MLX"))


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


PAGE = [
    markdown.PythonCodeBlockParser(doctest_optionflags=FLAGS),
    markdown.CodeBlockParser("console", run_console),
    markdown.SkipParser(),
]

pytest_collect_file = SybilCollection(
    [
        Sybil(PAGE, patterns=["*.md"], excludes=["ray.md"], fixtures=["scratch_folder"]),
        Sybil(PAGE, patterns=["ray.md"], fixtures=["scratch_folder", "private_ray"]),
        Sybil(
            [rest.DocTestParser(FLAGS)],
            patterns=["*.py"],
            excludes=["tests/*", "tests/*/*", "tests/*/*/*", "__main__.py", "ray.py"],
            fixtures=["scratch_folder"],
        ),
    ]
).pytest()
