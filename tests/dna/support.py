"""The vectors, random models, and a plain twin of the model that shares no code with ours."""

import hashlib
import json
import os
import struct

import numpy as np
import torch

from dnaexport import DnaExporter
from tests.support import DATA, after_a_tick

CHECKPOINT = DATA / "dna" / "checkpoint.pt"
TOKENIZER = DATA / "dna" / "tokenizer.json"
VECTORS = json.loads((DATA / "dna" / "cases.json").read_text(encoding="utf-8"))
CASES = VECTORS["cases"]
DCR2 = DATA / "dcr2"
VERSION_1 = DATA / "formats" / "dnaexport-manifest-v1.json"


def pinned(data):
    return {"sha256": hashlib.sha256(data).hexdigest(), "bytes": len(data)}


def contents(folder):
    return {file.name: file.is_file() and file.read_bytes() for file in folder.iterdir()}


def overwrite(file, data, *, keep_time=False):
    """Write in place, so that it shows however coarse the clock of the file system is."""
    before = file.stat()

    def write():
        with file.open("r+b") as handle:
            handle.write(data)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns if keep_time else 0))

    after_a_tick(file, write)


def vector_state():
    return torch.load(CHECKPOINT, weights_only=True)["model"]


def random_state(v=400, d=16, layers=2, ff=12, a=32, b=32, seed=0):
    """A state dict whose keys are in the order of the controller file."""
    shapes = {"embed.weight": (v, d)}
    for n in range(layers):
        block = {"n1.weight": (d,), "n1.bias": (d,), "proj.weight": (4 * d, d), "o.weight": (d, d)}
        block |= {"n2.weight": (d,), "n2.bias": (d,), "up.weight": (2 * ff, d)}
        block |= {"down.weight": (d, ff), "decay": (d,)}
        shapes |= {f"blocks.{n}.{key}": shape for key, shape in block.items()}
    shapes |= {"norm.weight": (d,), "norm.bias": (d,), "ra.weight": (a, d), "rb.weight": (b, d)}
    shapes |= {"ca": (a, d), "cb": (b, d), "expand.weight": (2 * d, d)}
    shapes |= {"contract.weight": (d, 2 * d), "codebook": (4, 256, 4)}
    rng = torch.Generator().manual_seed(seed)
    state = {
        key: torch.randn(shape, generator=rng) / (shape[1] ** 0.5 if len(shape) == 2 else 1)
        for key, shape in shapes.items()
    }
    codons = torch.randint(256, (a * b, d // 4), generator=rng, dtype=torch.uint8)
    return state | {"codons": codons}


def controller_bytes(state, *header):
    tensors = [tensor for key, tensor in state.items() if key != "codons"]
    body = b"".join(tensor.float().numpy().astype("<f4").tobytes() for tensor in tensors)
    return b"DNA1" + struct.pack("<6i", *header) + body


def export_state(state, folder, tokenizer=TOKENIZER, **options):
    file = folder.with_suffix(".pt")
    file.unlink(missing_ok=True)  # an earlier exporter may still have it mapped
    torch.save({"config": {}, "model": state}, file)
    return DnaExporter.from_checkpoint(file).export(folder, tokenizer=tokenizer, **options)


def edited_tokenizer(file, edit):
    data = json.loads(TOKENIZER.read_text(encoding="utf-8"))
    edit(data)
    file.write_text(json.dumps(data), encoding="utf-8")
    return file


class Twin:
    """One token at a time, in float64."""

    def __init__(self, state, scale=None):
        self.scale = scale
        self.w = {key: tensor.double().numpy() for key, tensor in state.items()}
        self.states = {key.removesuffix("decay"): 0 for key in state if key.endswith("decay")}

    def norm(self, x, name):
        scaled = (x - x.mean()) / np.sqrt(x.var() + 1e-5)
        return scaled * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def step(self, token):
        def sigmoid(x):
            return 1 / (1 + np.exp(-x))

        w = self.w
        x = w["embed.weight"][token]
        for block, state in self.states.items():
            c, u, r, f = np.split(w[block + "proj.weight"] @ self.norm(x, block + "n1"), 4)
            gate = sigmoid(f + w[block + "decay"])
            state = self.states[block] = gate * state + (1 - gate) * np.tanh(c)
            x = x + w[block + "o.weight"] @ (sigmoid(r) * state * sigmoid(u))
            value, z = np.split(w[block + "up.weight"] @ self.norm(x, block + "n2"), 2)
            x = x + w[block + "down.weight"] @ (value * z * sigmoid(z))
        scores = np.add.outer(w["ra.weight"] @ x, w["rb.weight"] @ x)
        rows = np.argsort(-scores, axis=None)[:2]
        shares = np.exp(scores.flat[rows] - scores.max())
        shares /= shares.sum()
        if self.scale:
            memory = self.scale * shares @ w["mem"][rows]
        else:
            codons = w["codons"][rows].astype(int)
            decoded = [np.ravel([w["codebook"][j % 4, n] for j, n in enumerate(c)]) for c in codons]
            wide = w["expand.weight"] @ (shares @ decoded)
            memory = w["contract.weight"] @ (wide * sigmoid(wide))
        a, b = divmod(rows[0], scores.shape[1])
        return w["embed.weight"] @ self.norm(x + memory + w["ca"][a] + w["cb"][b], "norm")

    def feed(self, ids):
        return [self.step(token) for token in ids][-1]

    def greedy(self, ids, count):
        tokens, logits = [], self.feed(ids)
        while len(tokens) < count and logits.argmax() != 2:
            tokens.append(int(logits.argmax()))
            logits = self.step(tokens[-1])
        return tuple(tokens)
