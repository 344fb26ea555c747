"""Checking the input of `score_pieces`, whose ids would otherwise reach a backend unseen."""

from collections.abc import Mapping, Sequence

from _pinrun.checks import require_choice, require_int, require_list, short_repr
from _pinrun.errors import InputError
from jevstyle._pure.protocols.jev_style import Pieces, Tokens
from jevstyle._pure.questions.types import QUESTION_TYPES

_KEYS = ("prefix", "head", "opts", "names", "qtype")


def read_pieces(items: Sequence[object], vocab_size: int) -> tuple[Tokens, list[Pieces]]:
    """The state that the items share, and their questions."""

    def ids(name: str, value: object) -> Tokens:
        subject = f"an id in {name}"
        return tuple(
            require_int(subject, i, maximum=vocab_size - 1) for i in require_list(name, value)
        )

    prefix: Tokens = ()
    questions: list[Pieces] = []
    for index, item in enumerate(items):
        where = f"pieces[{index}]"
        if not isinstance(item, Mapping) or not item.keys() >= set(_KEYS):
            raise InputError(
                f"{where} must be a mapping with {', '.join(_KEYS)}, not {short_repr(item)}"
            )
        own_prefix = ids(f"{where}.prefix", item["prefix"])
        if questions and own_prefix != prefix:
            raise InputError(f"{where} has another prefix than pieces[0]; make one call per state")
        prefix = own_prefix
        options = tuple(
            ids(f"{where}.opts", o) for o in require_list(f"{where}.opts", item["opts"])
        )
        if not 0 < len(options) == len(require_list(f"{where}.names", item["names"])):
            raise InputError(f"{where} needs at least one option, and one name for each")
        qtype = require_choice(f"{where}.qtype", item["qtype"], QUESTION_TYPES)
        questions.append(Pieces(qtype, ids(f"{where}.head", item["head"]), options))
    return prefix, questions
