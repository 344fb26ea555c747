"""Between text and token ids: raw prompts, chat turns, and text that streams out."""

import codecs
from collections.abc import Iterable, Iterator
from functools import cached_property

from _pinrun.checks import require_text
from _pinrun.errors import FormatError, InputError
from _pinrun.tokenizer import Tokenizer
from dnaexport._pure.formats import END_TOKEN

MAX_PROMPT_CHARACTERS = 1_000_000

# An embedding may be padded, even to a power of two, but one that is far larger is another model's.
_LEAST_SHARE = 0.75
_NO_SUCH_TOKEN = "\N{REPLACEMENT CHARACTER}".encode()


class DnaTokenizer:
    """A tokenizer that is known to fit a model with `vocabulary` tokens."""

    def __init__(self, data: bytes, name: str, vocabulary: int) -> None:
        self.data = data
        self._raw = Tokenizer(data, name, control_tokens=True)
        if not _LEAST_SHARE * vocabulary <= self._raw.size <= vocabulary:
            raise FormatError(
                f"{name} has ids up to {self._raw.size - 1}, but the model has {vocabulary} "
                "tokens; use the tokenizer that it was trained with"
            )
        self._start = self._control("<s>")
        if (end := self._control("</s>")) != END_TOKEN:
            raise FormatError(
                f"{name} gives </s> the id {end}, but these models end at {END_TOKEN}"
            )

    def encode_prompt(self, text: str) -> list[int]:
        """As in the original exporter, a control token typed here becomes its id."""
        return [self._start, *self._raw.encode(_bounded("the prompt", text))]

    def encode_turn(self, text: str) -> list[int]:
        """A user's message in the chat template. Whatever it holds stays text."""
        user, assistant = self._control("<|user|>"), self._control("<|assistant|>")
        said = self._plain.encode("\n" + _bounded("the message", text))
        if not {self._start, END_TOKEN, user, assistant}.isdisjoint(said):
            raise FormatError(f"{self._raw.name} must mark its control tokens as special")
        return [self._start, user, *said, END_TOKEN, assistant, *self._plain.encode("\n")]

    def stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """Text as soon as it is whole: the first bytes of a character wait for the rest."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        for token in tokens:
            if text := decoder.decode(self._bytes(token)):
                yield text
        if text := decoder.decode(b"", final=True):
            yield text

    def decode(self, tokens: Iterable[int]) -> str:
        return "".join(self.stream(tokens))

    @cached_property
    def _plain(self) -> Tokenizer:
        return Tokenizer(self.data, self._raw.name, control_tokens=False)

    def _control(self, token: str) -> int:
        if (found := self._raw.token_id(token)) is None:
            raise FormatError(f"{self._raw.name} has no {token} token")
        return found

    def _bytes(self, token: int) -> bytes:
        try:
            return self._raw.to_bytes([token])
        except InputError:  # an embedding may be padded with rows that no text has
            return _NO_SUCH_TOKEN


def _bounded(name: str, text: str) -> str:
    if isinstance(text, str) and len(text) > MAX_PROMPT_CHARACTERS:
        raise InputError(
            f"{name} has {len(text):,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}"
        )
    return require_text(name, text)
