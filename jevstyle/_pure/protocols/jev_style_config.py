"""What differs between Jev-Style releases, as `readout_config.json` says."""

from collections.abc import Mapping
from typing import Self

import attrs

from _pinrun.checks import short_repr, suggestion
from _pinrun.errors import InputError
from _pinrun.strict_json import Fields
from jevstyle._pure.protocols.base import ModelFiles
from jevstyle._pure.protocols.jev_style_layout import BLOCK_SIZE
from jevstyle._pure.questions.types import MAX_OPTIONS, QUESTION_TYPES, QuestionType

READOUT = "readout_config.json"
PROVENANCE = "release_config.json"

SLOT_TEXTS = {"yes": " yes", "no": " no", "verdict_slot": " ->"}

# This release's runtime has a limit that its config leaves null.
_OPTION_LIMITS = {"Jev-Style-2B-Decision-v4": 255}

_FAMILY_BY_PREFIX = {
    "typed_official": "typed",
    "typed_synthetic": "typed_synth",
    "general_": "general",
    "intent": "intent",
    "nli": "nli",
    "theme_": "theme",
    "mac_": "mac",
    "long_": "long",
}
_BUCKET_BY_MOST_OPTIONS = {2: "2", 5: "3-5", 10: "6-10", 20: "11-20"}


@attrs.frozen
class _Format:
    """Its attention, the fields that it fixes, and whether MLX needs a file of float32 norms."""

    causal: bool
    fixed: Mapping[str, str | int]
    has_sidecar: bool


_FORMATS = {
    "macjev-readout-v1": _Format(True, {"template": "macjev-render-v1"}, False),
    "macjev-readout-v2": _Format(
        False,
        {"template": "macjev-render-v2-long-options", "layout": "sb", "block_size": BLOCK_SIZE},
        True,
    ),
}


@attrs.frozen
class Temperatures:
    """A release's fitted temperatures. Each release fills in only some of the tables."""

    default: float
    by_type: Mapping[str, float]
    by_group: Mapping[str, float]
    clamp: tuple[float, float] | None

    @classmethod
    def from_config(cls, fields: Fields) -> Self:
        by_type, by_group = {}, {}
        if fields.has("by_qtype"):
            types = fields.child("by_qtype")
            types.only(QUESTION_TYPES)
            by_type = {key: types.number(key, above=0) for key in types.raw}
        if fields.has("groups"):
            groups = fields.child("groups")
            by_group = {key: groups.child(key).number("T", above=0) for key in groups.raw}
        return cls(fields.number("global", above=0), by_type, by_group, _clamp(fields))

    def choose(self, qtype: QuestionType, options: int, category: str | None) -> float:
        temperature = self.by_type.get(qtype, self.default)
        if category:
            families = (v for start, v in _FAMILY_BY_PREFIX.items() if category.startswith(start))
            buckets = (v for most, v in _BUCKET_BY_MOST_OPTIONS.items() if options <= most)
            group = f"{next(families, 'other')}|{qtype}|{next(buckets, '21+')}"
            temperature = self.by_group.get(group, temperature)
        if self.clamp:
            temperature = min(max(temperature, self.clamp[0]), self.clamp[1])
        return temperature

    def check_category(self, category: str) -> None:
        known = (*_FAMILY_BY_PREFIX, "other")
        if self.by_group and not category.startswith(known):
            raise InputError(
                f"the category {short_repr(category)} starts with no kind of task that has a "
                f"temperature; {suggestion(category, known)}"
            )


def _clamp(fields: Fields) -> tuple[float, float] | None:
    match fields.raw.get("clamp"):
        case None:
            return None
        case [int() | float() as low, int() | float() as high] if 0 < low <= high:
            return float(low), float(high)
    fields.refuse("clamp", "two positive numbers, the lower first")


@attrs.frozen
class ReadoutConfig:
    name: str | None
    causal: bool
    has_sidecar: bool
    max_len: int
    head_max: int
    max_options: int
    slot_ids: Mapping[str, int]
    tokenizer_sha256: str | None
    temperatures: Temperatures

    @classmethod
    def read(cls, files: ModelFiles) -> Self:
        fields = files.fields(READOUT)
        name = fields.text("model_name") if fields.has("model_name") else None
        if name is None and files.has(PROVENANCE):
            name = files.fields(PROVENANCE).text("model_name")
        kind = _FORMATS[fields.choice("format", *_FORMATS)]
        for key, value in {"readout": "verdict", **kind.fixed}.items():
            fields.choice(key, value)
        budgets = fields.child("budgets") if fields.has("budgets") else Fields({}, fields.where)
        if fields.has("total_context_limit"):
            max_len = fields.integer("total_context_limit", minimum=1)
            if budgets.has("max_len"):
                budgets.choice("max_len", max_len)
        else:
            max_len = fields.child("budgets").integer("max_len", minimum=1)
        slots = fields.child("slot_tokens")
        return cls(
            name=name,
            causal=kind.causal,
            has_sidecar=kind.has_sidecar,
            max_len=max_len,
            head_max=_limit(budgets, "head_max", BLOCK_SIZE),
            max_options=_limit(
                fields, "question_option_limit", _OPTION_LIMITS.get(name or "", MAX_OPTIONS)
            ),
            slot_ids={key: slots.child(key).integer("id") for key in SLOT_TEXTS},
            tokenizer_sha256=(
                fields.text("tokenizer_sha256") if fields.has("tokenizer_sha256") else None
            ),
            temperatures=Temperatures.from_config(fields.child("temperatures")),
        )


def _limit(fields: Fields, key: str, default: int) -> int:
    return fields.integer(key, minimum=1) if fields.has(key) else default
