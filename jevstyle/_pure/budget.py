"""The token budget, and refusing what cannot fit without the cost of tokenizing all of it."""

from collections.abc import Mapping

import numpy as np

from _pinrun.strict_json import dump_json, json_form, require_json
from _pinrun.tokenizer import Tokenizer
from jevstyle._pure.errors import InputBudgetError, QuestionError

# The largest published budget, 32,768 tokens, filled with the longest token, of 128 characters.
MAX_CHARACTERS = 32_768 * 128

# What a member of an array or object is charged. No token holds eight of them.
_MEMBER = 128 // 8
_PIECE = 16_384
# More tokens than cutting a text in two can add.
_CUT_SLACK = 32


def require_room(state_tokens: int, question_tokens: int, limit: int) -> None:
    if (tokens := state_tokens + question_tokens) > limit:
        raise InputBudgetError(
            f"the input needs {tokens:,} tokens ({state_tokens:,} for the state and "
            f"{question_tokens:,} for the question); the limit is {limit:,}. Nothing was "
            "truncated: shorten the state, the question or the options.",
            limit=limit,
            tokens=tokens,
            state_tokens=state_tokens,
            question_tokens=question_tokens,
        )


def require_option_count(count: int, limit: int) -> None:
    if count > limit:
        raise QuestionError(f"a choice has {count:,} options; this model takes at most {limit:,}")


def require_short(subject: str, value: object) -> None:
    """Refuse a text or a JSON value that is over the limit, looking no further than the limit."""
    size, pending = 0, [value]
    while pending:
        if isinstance(item := pending.pop(), np.ndarray) and item.size * _MEMBER > MAX_CHARACTERS:
            size += item.size * _MEMBER  # before it is made a list
        elif isinstance(item := json_form(item), str):
            size += len(item)
        elif isinstance(item, list | tuple | Mapping):
            size += len(item) * _MEMBER
            if size <= MAX_CHARACTERS:
                pending += [*item, *item.values()] if isinstance(item, Mapping) else item
        if size > MAX_CHARACTERS:
            raise InputBudgetError(
                f"{subject} is far larger than any model's token budget (the limit is "
                f"{MAX_CHARACTERS:,} characters). Nothing was truncated: shorten it."
            )


def state_text(state: object) -> str:
    """A state as the model reads it: a string as it is, anything else as JSON."""
    require_short("the state", state)
    written = require_json("the state", state)
    return written if isinstance(written, str) else dump_json(written)


def refuse_if_hopeless(subject: str, text: str, tokenizer: Tokenizer, max_len: int) -> None:
    """Count a suspiciously long text's tokens piece by piece, and stop once past `max_len`."""
    if len(text) <= 8 * max_len:
        return
    tokens = 0
    for start in range(0, len(text), _PIECE):
        tokens += len(tokenizer.encode(text[start : start + _PIECE])) - _CUT_SLACK
        if tokens > max_len:
            raise InputBudgetError(
                f"{subject} has {len(text):,} characters, and its first "
                f"{min(start + _PIECE, len(text)):,} already pass the limit of {max_len:,} tokens. "
                "Nothing was truncated: shorten it.",
                limit=max_len,
            )
