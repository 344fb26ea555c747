"""The tiny random release of the vectors, ways to turn it into others, and a stand-in backend."""

import hashlib
import json

import numpy as np
import pytest

from _pinrun.strict_json import Fields
from _pinrun.tokenizer import Tokenizer
from jevstyle import JevStyleDecision, JevStyleDecisionMLX
from jevstyle._network.backend import Backend, CacheBlock, Footprint, Outputs
from jevstyle._pure.protocols.jev_style_layout import Head
from tests.support import DATA, writable_copy

JEV = DATA / "jev"
VECTORS = json.loads((JEV / "cases.json").read_bytes())
for case in VECTORS["cases"]:  # the original reads None as this word; we refuse a missing state
    if case["input"]["state"] is None:
        case["input"]["state"] = "null"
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


class FakeFiles(dict):
    """What a protocol reads, by name. A dict is written as JSON."""

    has = dict.__contains__

    def name_of(self, path):
        return path

    def read(self, path):
        return self[path] if isinstance(self[path], bytes) else json.dumps(self[path]).encode()

    def fields(self, path):
        return Fields.parse(self.read(path), path)


def open_tiny(backend, folder=None, **options):
    """Unverified, so that a test may edit its copy."""
    options.setdefault("verify", False)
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


class TokenBackend(Backend):
    """Remembers token ids, and has `judge(earlier_tokens, block)` score a block's slots."""

    def __init__(self, judge):
        super().__init__("cpu", Footprint(fixed=0, per_token=8))
        self._judge = judge
        self.passes = []

    def run(self, groups):
        self.passes.append(groups)
        scores, cached = [], []
        for group in groups:
            past = [token for block in group.past for token in block.layers[0][0].tolist()]
            prefix = group.prefix
            scores += self._judge(past, prefix) if prefix.wanted else []
            for suffix in group.suffixes:
                scores += self._judge([*past, *prefix.tokens], suffix)
            kept = np.array(prefix.tokens, np.int64), np.empty(0)
            cached.append(CacheBlock(len(prefix.tokens), (kept,)) if group.cache_prefix else None)
        return Outputs(np.array(scores, float)[:, None], tuple(cached))

    def lm_head_rows(self, ids):
        return np.eye(len(ids), 1, dtype=np.float32)


class StubBackend(TokenBackend):
    """Gives slot `i` of `n` the score `score(i, n)`, and records its prefixes and suffixes."""

    def __init__(self, score=lambda index, count: 0.0):
        super().__init__(lambda _, b: [score(i, len(b.wanted)) for i in range(len(b.wanted))])
        self.blocks_read = []
        self.heads_scored = []

    def run(self, groups):
        for group in groups:
            self.blocks_read += [len(group.prefix.tokens)] if group.prefix.tokens else []
            self.heads_scored += [Head((each.tokens,), each.wanted) for each in group.suffixes]
        return super().run(groups)


def stubbed(stub, folder=None, **options):
    model = open_tiny("torch", folder, **options)
    model._engine.scorer._backend = stub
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
