"""What leaving out each part of a state did to an answer."""

from collections.abc import Sequence
from typing import NoReturn

import attrs
import numpy as np

from _pinrun.errors import InputTypeError
from _pinrun.strict_json import Json
from jevstyle._pure.decision import Decision
from jevstyle._pure.omissions import Omission


@attrs.frozen(kw_only=True)
class Influence:
    """What one part of a state did to the answer.

    Attributes:
        where: Its place, such as `"line 3"`, `"sentences 4 to 6"` or `"customer.notes[0]"`.
        text: The part itself.
        effect: How far the answer's log-odds fall without it. If negative, it spoke against the
            answer. Unlike a probability, log-odds still move when the model is nearly certain.
        without: The decision on the state without it.
    """

    where: str
    text: str
    effect: float
    without: Decision

    def to_dict(self) -> dict[str, Json]:
        """The four fields, ready for JSON."""
        return attrs.asdict(self, recurse=False) | {"without": self.without.to_dict()}


@attrs.frozen(kw_only=True)
class Explanation:
    """What `DecisionModel.explain` found. Printed, it is a table.

    Attributes:
        decision: The decision on the whole state.
        parts: The state's parts, from the one that speaks most for the answer to the one that
            speaks most against it.
    """

    decision: Decision
    parts: tuple[Influence, ...]

    def to_dict(self) -> dict[str, Json]:
        """The decision and the parts, ready for JSON."""
        return {"decision": self.decision.to_dict(), "parts": [p.to_dict() for p in self.parts]}

    def __bool__(self) -> NoReturn:
        raise InputTypeError("an explanation is neither true nor false; test its .decision.value")

    def __str__(self) -> str:
        lines = [f"{self.decision.answer} ({self.decision.top_probability:.3f})"]
        width = max((len(part.where) for part in self.parts), default=0)
        for part in self.parts:
            text = " ".join(part.text.split())
            line = f"{part.effect:+7.2f}  {part.where:<{width}}  "
            line += text if len(text) <= 60 else f"{text[:57]}..."
            if part.without.answer != self.decision.answer:
                line += f"  (without it: {part.without.answer})"
            lines.append(line)
        return "\n".join(lines)


def _log_odds(decision: Decision, option: str) -> float:
    others = {name: score / decision.temperature for name, score in decision.scores.items()}
    own = others.pop(option)
    return own - float(np.logaddexp.reduce(list(others.values()))) if others else 0.0


def compare(whole: Decision, parts: Sequence[Omission], rests: Sequence[Decision]) -> Explanation:
    """`rests` has the decision on the state without each of `parts`."""
    odds = _log_odds(whole, whole.answer)
    influences = (
        Influence(
            where=part.where,
            text=part.text,
            effect=odds - _log_odds(rest, whole.answer),
            without=rest,
        )
        for part, rest in zip(parts, rests, strict=True)
    )
    return Explanation(decision=whole, parts=tuple(sorted(influences, key=lambda i: -i.effect)))
