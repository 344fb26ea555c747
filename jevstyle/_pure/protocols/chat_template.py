"""A model's own chat template, rendered once around placeholders, in Jinja's sandbox.

Users' text never passes through the template, so it can neither run in it nor close its turn.
"""

import re
from typing import NoReturn, Self

import attrs

from _pinrun.errors import FormatError
from _pinrun.strict_json import Fields
from _pinrun.tokenizer import TextTokenizer
from jevstyle._pure.prompts import Tokens
from jevstyle._pure.protocols.base import ModelFiles

_CONFIG = "tokenizer_config.json"
_TEMPLATE = "chat_template.jinja"
_MESSAGE = "pinrun0message0placeholder"
_SYSTEM = "pinrun0system0placeholder"


@attrs.frozen
class ChatFrame:
    """What a template puts before a user's one message, and between it and the model's answer."""

    tokenizer: TextTokenizer
    before: tuple[str | int, ...]
    after: tuple[str | int, ...]

    def with_system(self, text: str) -> Self:
        """The frame with its system message filled in."""
        parts = (p.replace(_SYSTEM, text) if isinstance(p, str) else p for p in self.before)
        return attrs.evolve(self, before=tuple(parts))

    def opening(self, text: str) -> Tokens:
        """The start of a conversation, up to the end of `text` in the user's message."""
        return self._encode(*self.before, text)

    def closing(self, prefill: str) -> Tokens:
        """The end of the message, and the start of the answer."""
        return self._encode(*self.after, prefill)

    def _encode(self, *parts: str | int) -> Tokens:
        """Text between two control tokens is tokenized whole, as it was in training."""
        tokens: list[int] = []
        text = ""
        for part in parts:
            if isinstance(part, str):
                text += part
            else:
                tokens += [*self.tokenizer.encode(text), part]
                text = ""
        return (*tokens, *self.tokenizer.encode(text))


def read_frame(files: ModelFiles, tokenizer: TextTokenizer, *, system: bool = False) -> ChatFrame:
    """With `system`, the frame has a place for a system message."""
    contents = {"system": _SYSTEM, "user": _MESSAGE} if system else {"user": _MESSAGE}
    messages = [{"role": role, "content": content} for role, content in contents.items()]
    config = files.fields(_CONFIG) if files.has(_CONFIG) else Fields({}, files.name_of(_CONFIG))
    where = files.name_of(_TEMPLATE) if files.has(_TEMPLATE) else config.where
    source = files.read(_TEMPLATE) if files.has(_TEMPLATE) else _template_in(config).encode()
    try:
        text = _render(source.decode("utf-8-sig"), config, messages)
    except Exception as error:  # a template can raise anything
        raise FormatError(f"the chat template of {where} cannot be rendered: {error}") from None
    if re.findall(f"{_SYSTEM}|{_MESSAGE}", text) != list(contents.values()):
        raise FormatError(f"the chat template of {where} does not show each message once, in order")
    if text.rstrip().endswith("<think>"):  # a template that has no switch for thinking
        text = text.rstrip() + "\n\n</think>\n\n"
    before, after = map(tokenizer.split_template, text.split(_MESSAGE))
    return ChatFrame(tokenizer, tuple(before), tuple(after))


def _template_in(config: Fields) -> str:
    if not config.has("chat_template"):
        raise FormatError(
            f"{config.where} has no chat_template, and there is no {_TEMPLATE} beside it; "
            "the chat protocol needs an instruct model, not a base model"
        )
    if isinstance(config.raw["chat_template"], list):
        for named in config.children("chat_template"):
            if named.text("name") == "default":
                return named.text("template")
    return config.text("chat_template")


def _render(source: str, config: Fields, messages: list[dict[str, str]]) -> str:
    """With the settings that templates are written for, less the clock: no score has a date."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(message: str) -> NoReturn:
        raise ValueError(message)

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    special = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in config.raw.items()
        if key.endswith("_token") and isinstance(value, str | dict)
    }
    return sandbox.from_string(source).render(
        special,
        messages=messages,
        add_generation_prompt=True,
        enable_thinking=False,
        tools=None,
        documents=None,
        raise_exception=raise_exception,
    )
