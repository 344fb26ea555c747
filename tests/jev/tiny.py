"""The tiny random release of the vectors, ways to turn it into others, and a stand-in backend."""

import hashlib
import json
from types import SimpleNamespace

import pytest

from _pinrun.tokenizer import Tokenizer
from jevstyle import JevStyleDecision, JevStyleDecisionMLX
from tests.support import DATA, writable_copy

JEV = DATA / "jev"
VECTORS = json.loads((JEV / "cases.json").read_bytes())
TOKENIZER = Tokenizer((JEV / "torch" / "tokenizer.json").read_bytes(), "tiny", control_tokens=False)
STATE = "The customer wants a refund for order 4417. The payment failed."

AS_V1 = {
    "format": "macjev-readout-v1",
    "template": "macjev-render-v1",
    "layout": None,
    "block_size": None,
    "total_context_limit": None,
    "budgets": {"max_len": 25600, "head_max": 2048},
    "temperatures": {
        "global": 0.9,
        "clamp": [0.3, 5.0],
        "groups": {"theme|choice|3-5": {"T": 1.25}, "other|noul|2": {"T": 9.0}},
    },
}
AS_V4 = {
    "model_name": "Jev-Style-2B-Decision-v4",
    "total_context_limit": 32768,
    "budgets": {"max_len": 32768},
    "temperatures": {"global": 0.7, "by_qtype": {"choice": 0.75, "score": 0.5}},
}


def open_tiny(backend, folder=None, **options):
    if backend == "torch":
        return JevStyleDecision(folder or JEV / "torch", "cpu", **options)
    pytest.importorskip("mlx.core")
    return JevStyleDecisionMLX(folder or JEV / "mlx", **{"compute_dtype": "float32", **options})


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_bytes()) | changes))


def files_under(folder):
    return sorted(f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file())


def pin_of(file):
    return {"bytes": file.stat().st_size, "sha256": hashlib.sha256(file.read_bytes()).hexdigest()}


def write_manifest(folder):
    paths = [path for path in files_under(folder) if path != "manifest.json"]
    edit_json(folder / "manifest.json", files={path: pin_of(folder / path) for path in paths})


def copy_release(backend, parent, **readout):
    """A writable copy, with these fields of its readout config changed."""
    folder = writable_copy(JEV / backend, parent / f"{backend}-release")
    if readout:
        edit_json(folder / "readout_config.json", **readout)
        write_manifest(folder)
    return folder


class StubBackend:
    """Gives slot `i` of `n` the score `score(i, n)`, and records what it was asked to read."""

    def __init__(self, score=lambda index, count: 0.0):
        self._score = score
        self.blocks_read = []
        self.heads_scored = []

    def read(self, past, block):
        self.blocks_read.append(len(block))
        return SimpleNamespace(nbytes=len(block))

    def score(self, past, heads):
        self.heads_scored += heads
        return [[self._score(i, len(head.slots)) for i in range(len(head.slots))] for head in heads]

    def close(self):
        pass


def stubbed(stub, folder=None, **options):
    model = open_tiny("torch", folder, **options)
    model._scorer._backend = stub
    return model


def assert_same_result(ours, theirs, tolerance=VECTORS["tolerance"]["float32_scores_abs"]):
    """Equal keys in equal order and equal values; the names of model and backend are our own."""
    assert list(ours) == list(theirs)
    for key, value in theirs.items():
        if key in ("probabilities", "scores"):
            assert list(ours[key]) == list(value)
        if key in ("probabilities", "scores", "top_probability", "entropy_concentration"):
            assert ours[key] == pytest.approx(value, abs=tolerance)
        elif key not in ("model", "backend"):
            assert ours[key] == value, key
