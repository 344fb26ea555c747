"""A release's catalog: trusted by its digest, then checked in every entry."""

from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Literal, Self

import attrs

from _pinrun.checks import require_text, short_repr, suggestion
from _pinrun.errors import FormatError, InputError
from _pinrun.files.artifacts import Artifact, artifact_from, require_digest
from _pinrun.strict_json import Fields, Json
from bio2nl_runtime._pure.config import Gpt2Config
from bio2nl_runtime._pure.digests import config_digest
from bio2nl_runtime._pure.token_layout import TokenLayout

PUBLISHED_ID = "bio2nl-2026-10-02-models-v1"

_PUBLISHED_GRID = {
    f"{mix}-pt{seed}{tuning}"
    for mix in ("EP", "ES", "EE")
    for seed in range(3)
    for tuning in ("", "-ft0", "-ft1", "-ft2")
}
_ENDPOINT_CAP = 255
_LAST_EPOCH = 5


@attrs.frozen
class ModelEntry:
    """One model of a study.

    Attributes:
        id: Such as `EP-pt0` for a language model, or `EP-pt0-ft2` for a classifier tuned from it.
        kind: `causal_lm` or `source_classifier`.
        mix: What it was pretrained on; the catalog calls this the condition.
        pt_seed: The seed of its pretraining.
        ft_seed: The seed of its fine-tuning, or `None` for a language model.
        checkpoint: Its file. Of a folder with several shards, the file that lists them.
    """

    id: str
    kind: Literal["causal_lm", "source_classifier"]
    mix: str
    pt_seed: int
    ft_seed: int | None
    checkpoint: Artifact

    def to_dict(self) -> dict[str, Json]:
        """The fields, ready for JSON."""
        return attrs.asdict(self)


@attrs.frozen
class Claims:
    """What the catalog says that a checkpoint holds."""

    metadata: Mapping[str, Json]
    state_sha256: str
    backbone_sha256: str
    head_sha256: str
    tensor_count: int


@attrs.frozen
class Catalog:
    sha256: str
    release_id: str
    config: Gpt2Config
    config_sha256: str
    tokenizer: Artifact
    special_tokens: tuple[str, ...]
    layout: TokenLayout
    models: Mapping[str, ModelEntry]
    claims: Mapping[str, Claims]

    @classmethod
    def parse(cls, data: bytes, sha256: str, where: str) -> Self:
        """`data` has been held to `sha256` already."""
        top = Fields.parse(data, where)
        top.choice("schema_version", 1)
        entries = top.children("models")
        _check_ids(top, [entry.text("id") for entry in entries])
        special_tokens = _special_tokens(top.child("tokenizer"))
        has_cap = top.has("inference") and top.child("inference").has("endpoint_cap")
        cap = (
            top.child("inference").integer("endpoint_cap", minimum=1) if has_cap else _ENDPOINT_CAP
        )
        catalog = cls(
            sha256=sha256,
            release_id=top.text("release_id"),
            config=Gpt2Config.read(top.child("config")),
            config_sha256=config_digest(top.raw["config"]),
            tokenizer=artifact_from(top.child("tokenizer")),
            special_tokens=special_tokens,
            layout=TokenLayout(
                separator=special_tokens[2], end=special_tokens[1], first_cap=cap, second_cap=cap
            ),
            models={entry.text("id"): _model(entry) for entry in entries},
            claims={entry.text("id"): _claims(entry, top) for entry in entries},
        )
        if 2 * cap + 2 > catalog.config.positions:
            top.child("config").refuse("n_positions", f"at least {2 * cap + 2}, the longest pair")
        for entry in entries:
            catalog._check_links(entry)
        return catalog

    def _check_links(self, entry: Fields) -> None:
        entry.choice("config_sha256", self.config_sha256)
        entry.choice("tokenizer_sha256", self.tokenizer.sha256)
        model = self.models[entry.text("id")]
        if model.kind == "causal_lm":
            return
        link = entry.child("pretraining_parent")
        parent = self.models.get(link.choice("id", f"{model.mix}-pt{model.pt_seed}"))
        if parent is None:
            link.refuse("id", "a language model of this catalog")
        link.choice("sha256", parent.checkpoint.sha256)
        link.choice("state_sha256", self.claims[parent.id].state_sha256)

    def select(self, pattern: str) -> tuple[ModelEntry, ...]:
        """The model with this id, or else those that match it as a shell pattern."""
        if require_text("model_id", pattern) in self.models:
            return (self.models[pattern],)
        matches = tuple(model for model in self.models.values() if fnmatchcase(model.id, pattern))
        if not matches:
            raise InputError(
                f"{self.release_id} has no model {short_repr(pattern)}; "
                + suggestion(pattern, self.models)
            )
        return matches


def _check_ids(top: Fields, ids: list[str]) -> None:
    if not ids:
        top.refuse("models", "an array of at least one model")
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        raise FormatError(f"{top.where} lists {short_repr(repeated[0])} more than once")
    if top.text("release_id") == PUBLISHED_ID and (odd := _PUBLISHED_GRID ^ set(ids)):
        raise FormatError(
            f"{top.where} claims to be {PUBLISHED_ID}, but its models differ from that "
            f"release's 36 in {short_repr(sorted(odd))}"
        )


def _special_tokens(tokenizer: Fields) -> tuple[str, ...]:
    listed = tokenizer.array("special_tokens")
    tokens = tuple(token for token in listed if isinstance(token, str) and token)
    if not len(listed) == len(tokens) == 4:
        tokenizer.refuse("special_tokens", "the padding, end, separator and unknown tokens")
    return tokens


def _model(entry: Fields) -> ModelEntry:
    is_classifier = entry.choice("kind", "causal_lm", "source_classifier") != "causal_lm"
    job = entry.child("job")
    job.choice("smoke", False)
    mix, pt_seed = job.text("condition"), job.integer("pt_seed")
    ft_seed = job.integer("ft_seed") if is_classifier else None
    return ModelEntry(
        id=entry.choice("id", f"{mix}-pt{pt_seed}" + (f"-ft{ft_seed}" if is_classifier else "")),
        kind="source_classifier" if is_classifier else "causal_lm",
        mix=mix,
        pt_seed=pt_seed,
        ft_seed=ft_seed,
        checkpoint=artifact_from(entry.child("checkpoint")),
    )


def _claims(entry: Fields, top: Fields) -> Claims:
    metadata: dict[str, Json] = {
        "job": entry.child("job").raw,
        "protocol_sha256": _digest(top, "training_protocol_sha256"),
        "prepared_manifest_sha256": _digest(top, "prepared_manifest_sha256"),
    }
    if entry.text("kind") == "source_classifier":
        metadata["epoch"] = entry.choice("selected_epoch", *range(1, _LAST_EPOCH + 1))
    return Claims(
        metadata=metadata,
        state_sha256=_digest(entry, "state_sha256"),
        backbone_sha256=_digest(entry, "backbone_state_sha256"),
        head_sha256=_digest(entry, "head_state_sha256"),
        tensor_count=entry.integer("state_tensor_count"),
    )


def _digest(fields: Fields, key: str) -> str:
    try:
        return require_digest(key, fields.text(key))
    except InputError:
        fields.refuse(key, "64 lower-case hexadecimal digits")
