"""One interface to byte-level BPE tokenizers, over both APIs of `tokenizers` (0.2x and 1.0)."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import tokenizers

from _pinrun.checks import require_text
from _pinrun.errors import FormatError, InputError


def _byte_of_symbol() -> dict[str, int]:
    """Printable bytes stand for themselves; the others take U+0100 onward, in order."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {
        chr(256 + index): byte for index, byte in enumerate(others)
    }


_BYTE_OF_SYMBOL = _byte_of_symbol()


def _parse(text: str) -> Any:
    """transformers saves the truncation and padding of a tokenizer's last call. Drop both."""
    parsed: Any = tokenizers.Tokenizer.from_str(text)
    if parsed.truncation is None and parsed.padding is None:
        return parsed
    plain = json.loads(text) | {"truncation": None, "padding": None}
    return tokenizers.Tokenizer.from_str(json.dumps(plain))


class Tokenizer:
    """The content of a `tokenizer.json`. It adds and drops no token, and is safe to share.

    `control_tokens` says whether a special token typed in the text becomes its id, or stays
    ordinary characters. It is fixed here because in 0.2x it is state, which threads would race on.
    """

    def __init__(self, data: bytes, name: str, *, control_tokens: bool) -> None:
        self.name = name
        self._options = {"add_special_tokens": False}
        try:
            parsed = _parse(data.decode("utf-8-sig"))
            if hasattr(parsed, "compile"):
                self._engine = parsed.compile()
                self._options["encode_special_tokens"] = not control_tokens
            else:
                self._engine = parsed
                parsed.encode_special_tokens = not control_tokens
        except Exception as error:  # 0.2x raises the bare class
            raise FormatError(f"{name} is not a usable tokenizer: {error}") from error

    @cached_property
    def vocabulary(self) -> Mapping[str, int]:
        """Every token's id, added tokens included."""
        return dict(self._engine.get_vocab())

    @cached_property
    def size(self) -> int:
        """The number of embedding rows that its ids need."""
        return max(self.vocabulary.values(), default=-1) + 1

    def token_id(self, token: str) -> int | None:
        found: int | None = self._engine.token_to_id(token)
        return found

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._engine.encode(require_text("the text", text), **self._options).ids
        return ids

    def to_bytes(self, ids: Iterable[int]) -> bytes:
        """The bytes that the ids stand for, which may end inside a character.

        The file's own decoder is not used: the published DNA tokenizer has none.
        """
        try:
            return b"".join(map(self._token_bytes.__getitem__, ids))
        except KeyError as error:
            raise InputError(f"{self.name} has no token with id {error}") from None

    def decode(self, ids: Iterable[int]) -> str:
        return self.to_bytes(ids).decode(errors="replace")

    @cached_property
    def _token_bytes(self) -> dict[int, bytes]:
        added = getattr(self._engine, "added_tokens", None)
        if added is None:  # 0.2x
            added = self._engine.get_added_tokens_decoder()
        try:
            return {
                index: token.encode()
                if index in added
                else bytes(map(_BYTE_OF_SYMBOL.__getitem__, token))
                for token, index in self.vocabulary.items()
            }
        except KeyError:
            raise FormatError(f"{self.name} is not a byte-level tokenizer") from None


class TextTokenizer(Tokenizer):
    """A tokenizer whose `encode` never gives an added token, even one that is not marked special.

    Qwen's `</think>` and `<tool_call>` are of that kind, and steer a model as control tokens do.

    Args:
        split: Takes the place of the pre-tokenizer's regular expression, for a model that was
            trained with another than its file has.
    """

    def __init__(self, data: bytes, name: str, *, split: str | None = None) -> None:
        try:
            content = json.loads(data)
            self.control_tokens: Mapping[str, int] = {
                token["content"]: token["id"] for token in content["added_tokens"]
            }
            for token in content["added_tokens"]:
                token["special"] = True
            if split is not None:
                steps = content["pre_tokenizer"]["pretokenizers"]
                (step,) = (step for step in steps if step["type"] == "Split")
                step["pattern"] = {"Regex": split}
        except (ValueError, KeyError, TypeError) as error:
            raise FormatError(f"{name} is not a usable tokenizer: {error!r}") from error
        super().__init__(json.dumps(content).encode(), name, control_tokens=False)

    def split_template(self, template: str) -> list[str | int]:
        """A trusted text as its stretches of plain text, and the ids of its control tokens."""
        longest_first = sorted(self.control_tokens, key=len, reverse=True)
        pattern = "|".join(map(re.escape, longest_first)) or "(?!)"
        pieces = filter(None, re.split(f"({pattern})", template))
        return [self.control_tokens.get(piece, piece) for piece in pieces]
