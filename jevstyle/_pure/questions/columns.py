"""The columns in which a table shows the answer to one named question."""

import math
from collections.abc import Mapping, Sequence

import attrs

from _pinrun.strict_json import Json
from jevstyle._pure.decision import Decision
from jevstyle._pure.questions.tags import Tags
from jevstyle._pure.questions.types import Noul, Question, Score, level_labels


@attrs.frozen
class AnswerColumns:
    """With `probabilities`, each option has a column too. The shortcut sets `has_source`."""

    name: str
    question: Question | Tags
    probabilities: bool
    has_source: bool = False

    @property
    def abstained(self) -> str:
        return f"{self.name}_abstained"

    @property
    def labels(self) -> tuple[str, ...]:
        """What a person picks from, to label a row."""
        if isinstance(self.question, Tags):
            count = len(self.question.names)
            return tuple(self.question.cell(i == n for i in range(count)) for n in range(count + 1))
        return ("yes", "no") if isinstance(self.question, Noul) else self._options

    @property
    def sizes(self) -> list[int]:
        """The number of options of each part: the question itself, or each of its tags."""
        count = len(self.question.names)
        return [2] * count if isinstance(self.question, Tags) else [count]

    def types(self, *, may_abstain: bool) -> dict[str, type]:
        """The columns, in order."""
        types: dict[str, type] = {
            f"{self.name}_answer": bool if isinstance(self.question, Noul) else str,
            f"{self.name}_probability": float,
        }
        if may_abstain:
            types[self.abstained] = bool
        if self.has_source:
            types[f"{self.name}_source"] = str
        return types | dict.fromkeys(self._extra_columns, float)

    def cells(self, decisions: Sequence[Decision]) -> dict[str, Json]:
        """From the decision on the question, or on each of its tags."""
        first = decisions[0]
        answer: str | bool
        if isinstance(self.question, Tags):
            answer = self.question.cell(each.value for each in decisions)
            extra = [each.probabilities["true"] for each in decisions]
        else:
            answer = first.value if isinstance(self.question, Noul) else first.answer
            extra = list(first.probabilities.values())
        if isinstance(self.question, Score):
            answer = level_labels(self.question)[int(first.answer)]
            extra.append(first.expected)
        cells: dict[str, Json] = {
            f"{self.name}_answer": answer,
            f"{self.name}_probability": math.prod(each.top_probability for each in decisions),
            self.abstained: _abstained(decisions),
            f"{self.name}_source": "model",
        }
        return cells | dict(zip(self._extra_columns, extra, strict=self.probabilities))

    def positions(self, cells: Mapping[str, Json]) -> list[int]:
        """Which option of each part the cells have as their answer."""
        answer = cells[f"{self.name}_answer"]
        if isinstance(self.question, Tags):
            return list(map(int, self.question.read(answer) or ()))
        return [self._answers.index(answer)]

    def guessed(self, positions: Sequence[int]) -> dict[str, Json]:
        """The only cells that the shortcut fills: it has no probability, and accepts nothing."""
        answer: Json
        if isinstance(self.question, Tags):
            answer = self.question.cell(map(bool, positions))
        else:
            answer = self._answers[positions[0]]
        return {f"{self.name}_answer": answer, f"{self.name}_source": "shortcut"}

    @property
    def _answers(self) -> tuple[str | bool, ...]:
        if isinstance(self.question, Score):
            return level_labels(self.question)
        return (False, True) if isinstance(self.question, Noul) else self.question.names

    @property
    def _options(self) -> tuple[str, ...]:
        """A score's levels go by their texts, unless two read alike."""
        names = self.question.names
        labels = level_labels(self.question) if isinstance(self.question, Score) else names
        return labels if len(set(labels)) == len(names) else names

    @property
    def _extra_columns(self) -> list[str]:
        if not self.probabilities:
            return []
        expected = [f"{self.name}_expected"] if isinstance(self.question, Score) else []
        return [*(f"{self.name}_p_{option}" for option in self._options), *expected]


def _abstained(decisions: Sequence[Decision]) -> bool | None:
    """`False` says that the answer is accepted, which takes a certified threshold."""
    if any(each.abstained for each in decisions):
        return True
    return False if all(each.threshold is not None for each in decisions) else None
