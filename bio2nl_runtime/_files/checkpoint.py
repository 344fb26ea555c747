"""Loading a catalog's checkpoint, held to everything that the catalog says about it."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from _pinrun.checks import short_repr
from _pinrun.errors import FormatError, VerificationError
from _pinrun.files.checkpoints import is_finite, load_checkpoint, require_tensors
from _pinrun.files.shapes import check_shapes
from _pinrun.files.watched import WatchedFile
from bio2nl_runtime._files.gpt2_weights import Gpt2Weights
from bio2nl_runtime._pure.catalog import Catalog, ModelEntry
from bio2nl_runtime._pure.digests import config_digest, state_digest


def read_checkpoint(file: WatchedFile, catalog: Catalog, model: ModelEntry) -> Gpt2Weights:
    name, claims, config = str(file.file), catalog.claims[model.id], catalog.config
    with file.open() as handle:
        payload = load_checkpoint(handle, name)
    _check_description(payload, catalog, model, name)

    state = require_tensors(payload.get("state_dict"), f"the state_dict of {name}")
    if model.kind == "causal_lm":
        prefix, head, outputs = "transformer.", "lm_head.weight", config.vocabulary
    else:
        prefix, head, outputs = "backbone.", "score.weight", 2
    wanted = config.shapes(prefix) | {head: (outputs, config.width)}
    check_shapes({key: tensor.shape for key, tensor in state.items()}, wanted, name)
    _expect(name, "the number of tensors", len(state), claims.tensor_count)
    for key, tensor in state.items():
        if tensor.dtype != torch.float32 or not is_finite(tensor):
            raise FormatError(f"{name}: {key} must hold finite float32 numbers")
    backbone = {key: state[prefix + key] for key in config.shapes()}
    if model.kind == "causal_lm" and not torch.equal(state[head], backbone["wte.weight"]):
        raise FormatError(f"{name}: {head} must equal the token embedding")

    parts = {
        "state": (state, claims.state_sha256),
        "backbone": (backbone, claims.backbone_sha256),
        "head": ({head: state[head]}, claims.head_sha256),
    }
    with ThreadPoolExecutor(len(parts)) as pool:
        digests = {part: pool.submit(_digest, tensors) for part, (tensors, _) in parts.items()}
    for part, (_, pinned) in parts.items():
        _expect(name, f"the digest of the {part}", digests[part].result(), pinned)
    return Gpt2Weights(config, backbone, state[head])


def _check_description(
    payload: Mapping[object, object], catalog: Catalog, model: ModelEntry, name: str
) -> None:
    claims = catalog.claims[model.id]
    _expect(name, "schema_version", payload.get("schema_version"), 1)
    _expect(name, "kind", payload.get("kind"), model.kind)
    _expect(name, "state_sha256", payload.get("state_sha256"), claims.state_sha256)
    metadata, config = payload.get("metadata"), payload.get("config")
    if not (isinstance(metadata, Mapping) and isinstance(config, Mapping)):
        raise FormatError(f"{name} must hold a dict of metadata and one of config")
    for key, value in claims.metadata.items():
        _expect(name, f"metadata.{key}", metadata.get(key), value)
    # transformers adds this key to a config in use, so it may have been saved.
    _expect(name, "config.attn_implementation", config.get("attn_implementation"), None)
    stored = {key: value for key, value in config.items() if key != "attn_implementation"}
    _expect(name, "the digest of the config", _json_digest(stored), catalog.config_sha256)


def _expect(name: str, what: str, found: object, pinned: object) -> None:
    """Compared as JSON, where `True` is not 1 and a tensor equals nothing."""
    if _json_digest(found) != _json_digest(pinned):
        raise VerificationError(
            f"{name}: {what} is {short_repr(found)}, but its catalog requires {short_repr(pinned)}"
        )


def _json_digest(value: object) -> str:
    try:
        return config_digest(value)
    except (TypeError, ValueError, RecursionError):
        return "not JSON"


def _digest(state: Mapping[str, Tensor]) -> str:
    return state_digest({key: tensor.numpy() for key, tensor in state.items()})
