"""The tokenizer of a transformers folder, and the template by which it lays out a pair."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import attrs

from _pinrun.checks import short_repr, warn
from _pinrun.errors import FormatError, MissingFileError
from _pinrun.files.pinned import PinnedFiles
from _pinrun.strict_json import Fields, Json, dump_json
from _pinrun.tokenizer import Tokenizer

_WHOLE, _VOCABULARY, _MERGES = "tokenizer.json", "vocab.json", "merges.txt"
TOKENIZER_FILES = (
    *(_WHOLE, _VOCABULARY, _MERGES),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
_END_OF_TEXT = "<|endoftext|>"
_GPT2_TOKENS = dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT)
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@attrs.frozen
class Template:
    """What stands before, between and after a pair's texts, and around a single text."""

    pair: tuple[str, ...] = ("", "", "")
    single: tuple[str, ...] = ("", "")


class SavedTokenizer:
    """`tokenizer.json`, or else `vocab.json` with `merges.txt`.

    Beside `tokenizer.json`, the settings in `tokenizer_config.json` count only `with_settings`.
    """

    def __init__(self, files: PinnedFiles, *, with_settings: bool) -> None:
        self._files = files
        if files.has(_WHOLE):
            self._document = files.fields(_WHOLE)
            self._settings = self._optional("tokenizer_config.json", wanted=with_settings)
        elif files.has(_VOCABULARY) and files.has(_MERGES):
            self._settings = self._optional("tokenizer_config.json")
            self._document = self._assemble()
        else:
            raise MissingFileError(
                f"{files.root} has neither {_WHOLE} nor {_VOCABULARY} with {_MERGES}; "
                "name the tokenizer's folder with tokenizer= or --tokenizer"
            )

    def _optional(self, path: str, *, wanted: bool = True) -> Fields:
        return self._files.fields(path) if wanted and self._files.has(path) else Fields({}, path)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        document = dict(self._document.raw)
        splitter = document.get("pre_tokenizer")
        is_byte_level = isinstance(splitter, dict) and splitter.get("type") == "ByteLevel"
        if isinstance(splitter, dict) and is_byte_level and self._settings.has("add_prefix_space"):
            spaced = self._settings.flag("add_prefix_space")
            document["pre_tokenizer"] = splitter | {"add_prefix_space": spaced}
        is_split = self._settings.raw.get("split_special_tokens") is True
        data = dump_json(document).encode()
        return Tokenizer(data, self._document.where, control_tokens=not is_split)

    @property
    def special_tokens(self) -> dict[int, str]:
        added = self._document.children("added_tokens")
        return {one.integer("id"): one.text("content") for one in added if one.flag("special")}

    @property
    def truncation_side(self) -> Literal["right", "left"]:
        if self._settings.has("truncation_side"):
            side = self._settings.choice("truncation_side", "right", "left")
        elif self._document.has("truncation"):
            side = str(self._document.child("truncation").raw.get("direction")).lower()
        else:
            side = "right"
        return "left" if side == "left" else "right"

    @property
    def template(self) -> Template | None:
        """`None` where none was saved."""
        if not self._files.has(_WHOLE):
            start, end = (
                self._named_tokens[f"{role}_token"]
                * (self._settings.raw.get(f"add_{role}_token") is True)
                for role in ("bos", "eos")
            )
            return Template((start, end + start, end), (start, end))
        if not self._document.has("post_processor"):
            return None
        templates = list(_templates(self._document.child("post_processor")))
        if len(templates) > 1:
            self._document.refuse("post_processor", "one template at most")
        return templates[0] if templates else Template()

    def check_settings(self) -> None:
        """Name those under which transformers would give other answers."""
        settings = self._settings
        names = settings.raw.get("model_input_names")
        if isinstance(names, list) and "token_type_ids" in names:  # GPT-2 adds their embeddings
            settings.refuse("model_input_names", "without token_type_ids, which are not run")
        if settings.raw.get("padding_side") == "left":
            warn(
                f"{settings.where} pads on the left, which moves GPT-2's positions. Nothing is "
                "padded here, so the answers are those of transformers for one input at a time"
            )

    def _assemble(self) -> Fields:
        """The `tokenizer.json` that GPT-2's tokenizer class makes of the older files."""
        vocabulary = self._files.fields(_VOCABULARY)
        splitter: dict[str, Json] = {"type": "ByteLevel", "trim_offsets": True, "use_regex": True}
        document: dict[str, Json] = {
            "version": "1.0",
            "added_tokens": self._added_tokens(vocabulary, set(self._named_tokens.values())),
            "pre_tokenizer": splitter | {"add_prefix_space": False},
            "model": {"type": "BPE", "vocab": vocabulary.raw, "merges": self._merges()},
        }
        return Fields(document, vocabulary.where)

    def _merges(self) -> list[Json]:
        try:
            lines = re.split(r"\r?\n", self._files.read(_MERGES).decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise FormatError(f"{self._files.root / _MERGES} is not UTF-8") from None
        return [line.split() for line in lines if line.strip() and not line.startswith("#version")]

    @cached_property
    def _named_tokens(self) -> dict[str, str]:
        """Those with a role, such as `pad_token`. Each is saved as its text, or as an object."""
        named = dict(_GPT2_TOKENS)
        for fields in (self._settings, self._optional("special_tokens_map.json")):
            for role, value in fields.raw.items():
                is_list = role.endswith("_special_tokens") and isinstance(value, list)
                for number, token in enumerate(fields.array(role) if is_list else [value]):
                    text = token.get("content") if isinstance(token, dict) else token
                    if isinstance(text, str) and (is_list or role.endswith("_token")):
                        named[f"{role}{number}" if is_list else role] = text
        return named

    def _added_tokens(self, vocabulary: Fields, special: set[str]) -> list[Json]:
        added = self._optional("added_tokens.json")
        ids = {text: vocabulary.integer(text) for text in special if text in vocabulary.raw}
        ids |= {text: added.integer(text) for text in added.raw}
        flags = {
            text: {"special": text in special, "normalized": text not in special} for text in ids
        }
        if self._settings.has("added_tokens_decoder"):
            listed = self._settings.child("added_tokens_decoder")
            for index in listed.raw:
                if not index.isdecimal():
                    listed.refuse(index, "under the token's id")
                token = listed.child(index)
                ids[token.text("content")] = int(index)
                flags[token.text("content")] = {k: token.raw.get(k) is True for k in _TOKEN_FLAGS}
        return [
            {"id": ids[text], "content": text, **dict.fromkeys(_TOKEN_FLAGS, False), **flags[text]}
            for text in sorted(ids, key=ids.__getitem__)
        ]


def _templates(processor: Fields) -> Iterator[Template]:
    """Those of a post-processor, of which `ByteLevel` adds no token."""
    kinds = "ByteLevel", "Sequence", "TemplateProcessing", "BertProcessing", "RobertaProcessing"
    match processor.choice("type", *kinds):
        case "Sequence":
            for step in processor.children("processors"):
                yield from _templates(step)
        case "TemplateProcessing":
            yield Template(_gaps(processor, "pair", "AB"), _gaps(processor, "single", "A"))
        case "BertProcessing" | "RobertaProcessing" as kind:
            start, end = ("".join(map(str, processor.array(key)[:1])) for key in ("cls", "sep"))
            between = end if kind == "BertProcessing" else end * 2
            yield Template((start, between, end), (start, end))


def _gaps(processor: Fields, form: str, texts: str) -> tuple[str, ...]:
    gaps, order = [""], ""
    for piece in processor.children(form):
        if piece.has("Sequence"):
            order += piece.child("Sequence").text("id")
            gaps.append("")
        else:
            special = processor.child("special_tokens").child(
                piece.child("SpecialToken").text("id")
            )
            gaps[-1] += "".join(map(str, special.array("tokens")))
    if order != texts:
        processor.refuse(form, f"a template with {' before '.join(texts)}, not {short_repr(order)}")
    return tuple(gaps)
