"""The tiny release of the vectors, and ways to run and to alter it."""

import hashlib
import json
import struct

import pytest

from bio2nl_runtime import PairClassifier
from bio2nl_runtime._cli import main
from bio2nl_runtime._files.catalog_files import DEMO
from tests.support import DATA

TINY = DATA / "bio2nl"
INPUTS = DATA / "inputs"
HELD_OUT = DEMO / "held_out.csv"
CASES = json.loads((TINY / "cases.json").read_text(encoding="utf-8"))
# The authors' program scores these as the text that they are; we read their residues.
UNCLEAN = CASES["pairs_of_unclean_residues"]
TOLERANCE = CASES["abs_tolerance"]
CLASSIFIER = "checkpoints/source/EP/pt0/ft0/best.pt"
LANGUAGE_MODEL = "checkpoints/pretrain/EP/pt0/model.pt"
PAIRS = [(case["sentence1"], case["sentence2"]) for case in CASES["pairs"]]

# Some of the vectors' pairs are over-long on purpose.
quiet = pytest.mark.filterwarnings("ignore:.* (pairs|texts) were truncated")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def load(root=TINY, model_id="EP-pt0-ft0", cls=PairClassifier, digest=None, **options):
    """Load from a release whose catalog is trusted as it now is, unless `digest` says otherwise."""
    catalog = root / "model_catalog.json"
    return cls.from_catalog(
        catalog,
        catalog_sha256=digest or sha256(catalog.read_bytes()),
        artifact_root=root,
        model_id=model_id,
        **options,
    )


def flags(model_id="EP-pt0-ft0", root=TINY):
    return [
        *("--catalog", root / "model_catalog.json", "--catalog-sha256", CASES["catalog_sha256"]),
        *("--artifact-root", root, "--model-id", model_id),
    ]


def run(capsys, *arguments):
    try:
        status = main(list(map(str, arguments)))
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


def read_catalog(root=TINY):
    return json.loads((root / "model_catalog.json").read_text())


def put(document, path, value):
    """Set `a.0.b` in nested dicts and lists; `...` removes it."""
    *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
    for key in parents:
        document = document[key]
    if value is ...:
        del document[last]
    else:
        document[last] = value


def state_digest(state):
    """The state digest, written a second time from the format's description."""
    content = b""
    for name in sorted(state):
        header = json.dumps([name, "torch.float32", list(state[name].shape)]).replace(" ", "")
        for part in (header.encode(), state[name].numpy().tobytes()):
            content += struct.pack(">Q", len(part)) + part
    return sha256(content)


def assert_same_row(found, expected):
    assert list(found) == list(expected)
    for key, value in expected.items():
        inexact = "probabilit" in key or "margin" in key
        assert found[key] == (pytest.approx(value, abs=TOLERANCE) if inexact else value), key
