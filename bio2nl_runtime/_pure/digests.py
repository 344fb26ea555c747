"""The two digests that a catalog uses besides those of whole files."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray


def _compact(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def config_digest(config: object) -> str:
    """SHA-256 of canonical JSON: keys sorted, no whitespace, ASCII only."""
    return hashlib.sha256(_compact(config)).hexdigest()


def state_digest(state: Mapping[str, NDArray[np.float32]]) -> str:
    """SHA-256 over each tensor's header and content, each after its length, in order of name."""
    digest = hashlib.sha256()
    for name in sorted(state):
        content = np.ascontiguousarray(state[name], dtype="<f4").data
        header = memoryview(_compact([name, "torch.float32", state[name].shape]))
        for part in (header, content):
            digest.update(part.nbytes.to_bytes(8, "big"))
            digest.update(part)
    return digest.hexdigest()
