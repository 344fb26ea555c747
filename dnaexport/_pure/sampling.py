"""Choosing the next token from logits: pure functions, in the order in which they apply."""

from collections.abc import Collection
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import require_float, require_int
from _pinrun.errors import InputError
from _pinrun.strict_json import Json

Scores: TypeAlias = NDArray[np.floating]

PENALTY_WINDOW = 64


class _Default(float):
    """Tells the default temperature from a 0 that the caller chose."""


@attrs.frozen(kw_only=True)
class Sampling:
    """How each token is chosen. The default is greedy, as the C runtime is.

    Attributes:
        temperature: Divides the logits. At 0 the most likely token is always taken, so `top_k`
            and `top_p` are refused unless a temperature is given.
        top_k: Draw only from this many of the most likely tokens, and any that tie with them.
        top_p: Draw only from the fewest tokens whose probabilities reach this sum.
        repetition_penalty: At least 1. Lowers the logits of the last 64 tokens of the text
            being generated: positive ones are divided by it and negative ones multiplied.
        seed: Makes the draws repeatable.

    Examples:
        >>> from dnaexport import DnaRuntime, Sampling
        >>> runtime = DnaRuntime.from_pretrained("demo")
        >>> lively = Sampling(temperature=0.8, top_k=40, repetition_penalty=1.1, seed=7)
        >>> runtime.generate("The", sampling=lively) == runtime.generate("The", sampling=lively)
        True
    """

    temperature: float = _Default()
    top_k: int | None = None
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    seed: int | None = None

    def __attrs_post_init__(self) -> None:
        plain = {  # NumPy's numbers become Python's
            "temperature": require_float("temperature", self.temperature, minimum=0),
            "top_k": None if self.top_k is None else require_int("top_k", self.top_k, minimum=1),
            "top_p": require_float("top_p", self.top_p, above=0, maximum=1),
            "repetition_penalty": require_float(
                "repetition_penalty", self.repetition_penalty, minimum=1, maximum=100
            ),
            "seed": None if self.seed is None else require_int("seed", self.seed),
        }
        narrows = self.top_k not in (None, 1) or self.top_p != 1
        if narrows and isinstance(self.temperature, _Default):
            raise InputError(
                "top_k and top_p do nothing at the default temperature of 0, which is greedy; "
                "set temperature= (--temperature) too, such as 0.7"
            )
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    def to_dict(self) -> dict[str, Json]:
        """The five fields, ready for JSON."""
        return attrs.asdict(self)


GREEDY = Sampling()
CONVERSATIONAL = Sampling(temperature=0.7, top_k=40, top_p=0.95, repetition_penalty=1.1)


def penalize(logits: Scores, tokens: Collection[int], penalty: float) -> Scores:
    seen = np.fromiter(tokens, np.intp)
    lowered = logits.astype(np.float64)
    lowered[seen] *= np.where(logits[seen] > 0, 1 / penalty, penalty)
    return lowered


def keep_top_k(logits: Scores, k: int) -> Scores:
    if k >= len(logits):
        return logits
    return np.where(logits >= np.partition(logits, -k)[-k], logits, -np.inf)


def softmax(logits: Scores, temperature: float) -> Scores:
    with np.errstate(over="ignore"):  # to minus infinity, at a temperature near 0
        weights: Scores = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    weights /= weights.sum()
    return weights


def keep_top_p(probabilities: Scores, p: float) -> Scores:
    """Zero all but the nucleus. The result no longer sums to 1."""
    if p >= 1:
        return probabilities
    order = np.argsort(-probabilities, kind="stable")
    nucleus = order[: np.searchsorted(np.cumsum(probabilities[order]), p) + 1]
    kept = np.zeros_like(probabilities)
    kept[nucleus] = probabilities[nucleus]
    return kept


def draw(weights: Scores, uniform: float) -> int:
    """The index on which a number from [0, 1) falls; never one without weight."""
    bounds = np.cumsum(weights)
    return int(np.searchsorted(bounds / bounds[-1], uniform, side="right"))


def sample(logits: Scores, recent: Collection[int], sampling: Sampling, uniform: float) -> int:
    if sampling.repetition_penalty != 1:
        logits = penalize(logits, recent, sampling.repetition_penalty)
    if sampling.temperature == 0:
        return int(logits.argmax())
    possible = np.flatnonzero(logits > -np.inf)
    best = keep_top_k(logits[possible], sampling.top_k or len(possible))
    weights = keep_top_p(softmax(best, sampling.temperature), sampling.top_p)
    return int(possible[draw(weights, uniform)])


def candidate_count(recent: Collection[int], sampling: Sampling) -> int | None:
    """How many of the largest logits decide what `sample` returns; `None` if all of them do."""
    best = 1 if sampling.temperature == 0 else sampling.top_k
    demoted = len(set(recent)) if sampling.repetition_penalty != 1 else 0
    return None if best is None else best + demoted
