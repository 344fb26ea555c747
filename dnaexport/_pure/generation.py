"""What a model wrote."""

from collections.abc import Iterable
from itertools import takewhile
from typing import NoReturn

import attrs

from _pinrun.errors import InputTypeError
from _pinrun.strict_json import Json
from dnaexport._pure.formats import END_TOKEN
from dnaexport._pure.tokenizer import DnaTokenizer


@attrs.frozen
class Generation:
    """The continuation of a prompt, or a reply in a chat.

    Attributes:
        text: The new text, without the prompt.
        tokens: Its ids, without the end token.
        finished: Whether the model ended the text itself, before the limit on tokens did.

    Examples:
        >>> from dnaexport import DnaRuntime
        >>> result = DnaRuntime.from_pretrained("demo").generate("The capital of Japan is")
        >>> result.text, result.finished
        (' Tokyo.', True)
    """

    text: str
    tokens: tuple[int, ...]
    finished: bool

    def __bool__(self) -> NoReturn:
        raise InputTypeError("a Generation is neither true nor false; test its .text or .finished")

    def to_dict(self) -> dict[str, Json]:
        """The three fields, ready for JSON."""
        return {"text": self.text, "tokens": list(self.tokens), "finished": self.finished}


def generation_of(tokens: Iterable[int], tokenizer: DnaTokenizer) -> Generation:
    chosen = list(tokens)
    said = tuple(takewhile(lambda token: token != END_TOKEN, chosen))
    return Generation(tokenizer.decode(said), said, finished=len(said) < len(chosen))
