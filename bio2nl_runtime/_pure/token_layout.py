"""Which tokens surround a pair's texts, and how many of each text's own are kept."""

from typing import Literal

import attrs

from _pinrun.checks import require_bool, require_choice, require_int, short_repr
from _pinrun.errors import InputError, InputTypeError
from _pinrun.strict_json import Json
from bio2nl_runtime._pure.pairs import require_sentence


def _ends(value: tuple[str | None, str | None] | None) -> tuple[str | None, str | None] | None:
    if value is None:
        return None
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise InputTypeError(f"single must be a start and an end token, not {short_repr(value)}")
    return value[0], value[1]


@attrs.frozen(kw_only=True)
class TokenLayout:
    """The fields and rules of `PairLayout`, which adds reading them from a folder."""

    separator: str | None
    end: str | None
    first_cap: int
    second_cap: int
    start: str | None = None
    max_length: int | None = None
    truncation_side: Literal["right", "left"] = "right"
    single: tuple[str | None, str | None] | None = attrs.field(default=None, converter=_ends)
    like_transformers: bool = False
    pool_at_end: bool = False

    def __attrs_post_init__(self) -> None:
        special = [("start", self.start), ("separator", self.separator), ("end", self.end)]
        for name, token in [*special, *(("single", token) for token in self.single or ())]:
            if token is not None:
                require_sentence(name, token)
        for name in ["first_cap", "second_cap", *["max_length"] * (self.max_length is not None)]:
            object.__setattr__(self, name, require_int(name, getattr(self, name), minimum=1))
        require_choice("truncation_side", self.truncation_side, ("right", "left"))
        require_bool("like_transformers", self.like_transformers)
        if require_bool("pool_at_end", self.pool_at_end) and self.end is None:
            raise InputError("pool_at_end needs an end token")

    def to_dict(self) -> dict[str, Json]:
        """The fields that are not at their default, ready for JSON."""
        return attrs.asdict(self, filter=lambda field, value: value != field.default)


def kept_lengths(layout: TokenLayout, first: int, second: int, special: int) -> tuple[int, int]:
    """How many tokens of each text the model reads.

    Under `max_length` the longer text gives way first. Where both must, an odd place goes to the
    longer, and between equals to the second: the rule of transformers' `truncation=True`.
    """
    if layout.max_length is not None:
        room = layout.max_length - special
        shorter = min(first, second, room // 2)
        longer = min(max(first, second), room - shorter)
        first, second = (longer, shorter) if first > second else (shorter, longer)
    return min(first, layout.first_cap), min(second, layout.second_cap)
