"""Writes GPT-2 weights as a bio2nl release: for the demo, the benchmark and the tests."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from _pinrun.files.artifacts import describe
from bio2nl_runtime._pure.digests import config_digest, state_digest

SPECIAL_TOKENS = ["<|pad_v2|>", "<|eos_v2|>", "<|pair_v2|>", "<|unk_v2|>"]

# These releases have no protocol document or data manifest to take a digest of.
NO_DOCUMENT = hashlib.sha256(b"").hexdigest()

State = Mapping[str, Tensor]


class ReleaseWriter:
    """Add each language model, then its classifiers, then `finish`."""

    def __init__(self, root: Path, config: dict[str, Any], tokenizer_json: str) -> None:
        root.mkdir(parents=True, exist_ok=True)
        (root / "tokenizer.json").write_bytes(tokenizer_json.encode())
        self._root = root
        self._config = config
        self._tokenizer = describe(root, "tokenizer.json")
        self._entries: dict[str, dict[str, Any]] = {}

    def add_language_model(self, mix: str, seed: int, backbone: State) -> None:
        entry = {
            "id": f"{mix}-pt{seed}",
            "kind": "causal_lm",
            "job": {"condition": mix, "pt_seed": seed, "smoke": False},
        }
        head = {"lm_head.weight": backbone["wte.weight"]}
        self._add(entry, f"checkpoints/pretrain/{mix}/pt{seed}/model.pt", backbone, head)

    def add_classifier(self, mix: str, seed: int, backbone: State, score: Tensor) -> None:
        parent = self._entries[f"{mix}-pt{seed}"]
        entry = {
            "id": f"{parent['id']}-ft0",
            "kind": "source_classifier",
            "job": parent["job"] | {"ft_seed": 0},
            "selected_epoch": 1,
            "pretraining_parent": {
                "id": parent["id"],
                "sha256": parent["checkpoint"]["sha256"],
                "state_sha256": parent["state_sha256"],
            },
        }
        path = f"checkpoints/source/{mix}/pt{seed}/ft0/best.pt"
        self._add(entry, path, backbone, {"score.weight": score})

    def finish(self, release_id: str) -> str:
        """Write the catalog and return its digest."""
        catalog = {
            "schema_version": 1,
            "release_id": release_id,
            "config": self._config,
            "tokenizer": self._tokenizer.to_dict() | {"special_tokens": SPECIAL_TOKENS},
            "training_protocol_sha256": NO_DOCUMENT,
            "prepared_manifest_sha256": NO_DOCUMENT,
            "models": list(self._entries.values()),
        }
        text = json.dumps(catalog, indent=1) + "\n"
        (self._root / "model_catalog.json").write_bytes(text.encode())
        return describe(self._root, "model_catalog.json").sha256

    def _add(self, entry: dict[str, Any], path: str, backbone: State, head: State) -> None:
        metadata = {
            "job": entry["job"],
            "protocol_sha256": NO_DOCUMENT,
            "prepared_manifest_sha256": NO_DOCUMENT,
        }
        prefix = "transformer."
        if entry["kind"] == "source_classifier":
            prefix, metadata["epoch"] = "backbone.", entry["selected_epoch"]
        state = {prefix + name: tensor for name, tensor in backbone.items()} | dict(head)
        payload = {
            "schema_version": 1,
            "kind": entry["kind"],
            "state_sha256": _digest(state),
            "config": self._config,
            "metadata": metadata,
            "state_dict": state,
        }
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        torch.save(payload, self._root / path)
        self._entries[entry["id"]] = entry | {
            "checkpoint": describe(self._root, path).to_dict(),
            "config_sha256": config_digest(self._config),
            "tokenizer_sha256": self._tokenizer.sha256,
            "state_sha256": payload["state_sha256"],
            "backbone_state_sha256": _digest(backbone),
            "head_state_sha256": _digest(head),
            "state_tensor_count": len(state),
        }


def _digest(state: State) -> str:
    return state_digest({name: tensor.detach().numpy() for name, tensor in state.items()})
