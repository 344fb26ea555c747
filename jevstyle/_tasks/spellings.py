"""Which of a question's options a label names."""

from collections.abc import Collection
from enum import Enum

from _pinrun.checks import short_repr, suggestion
from _pinrun.errors import InputError
from _pinrun.rows.cells import number_in, plain
from _pinrun.rows.labels import binary_label, check_coding, option_label
from jevstyle._pure.calibration.fitted import as_stored
from jevstyle._pure.questions.types import Choice, Noul, Question, Score, level_labels


class Spellings:
    """The ways to write each option of one question.

    Attributes:
        options: What reports call the options: their names, or the texts of a score's levels.
    """

    def __init__(self, question: Question) -> None:
        self.question = as_stored(question)
        members = [each.name if isinstance(each, Enum) else "" for each in question.values]
        values = [str(plain(each)) for each in question.values]
        self.options = question.names
        ways = [members, values, question.names]
        if isinstance(question, Score):
            texts = level_labels(question)
            self.options = texts if len(set(texts)) == len(texts) else question.names
            # A level that is called 1 comes before the level at position 1.
            ways = [question.names, members, question.levels, values, self.options]
        self._positions = {word: place for way in ways for place, word in enumerate(way) if word}
        self._level_words = {word for way in ways[1:] for word in way}
        self._has_numbers = any(number_in(word) is not None for word in (*values, *self.options))

    def read(self, label: object) -> str | None:
        """One of `options`; the label's own text if it names none; `None` if it is missing."""
        if isinstance(self.question, Noul):
            try:
                position = binary_label(label)
            except InputError:
                if not isinstance(label, str) or number_in(label) is not None:
                    raise
                return label
        elif not isinstance(label, str | int | float | None):
            raise InputError(f"a label must name one option, not {short_repr(label)}")
        else:
            try:
                position = option_label(label, self._positions)
            except InputError:
                return self._outside(label)
        return None if position is None else self.options[position]

    def check_coding(self, name: str, labels: Collection[object]) -> None:
        """Refuse a question's labels if together they look coded another way."""
        is_scale = isinstance(self.question, Score) and not self._has_numbers
        if is_scale or isinstance(self.question, Noul):
            check_coding(f"question {short_repr(name)}", labels, len(self.options))
        elif isinstance(self.question, Score):
            self._refuse_two_codings(name, labels)

    def _refuse_two_codings(self, name: str, labels: Collection[object]) -> None:
        """Of labels 0 to 4 for the levels 1 to 5, only 0 is read as the position that it is."""
        numbers = {number_in(label) for label in labels}
        used = [place for place in range(len(self.options)) if place in numbers]
        as_levels = [place for place in used if self._positions[str(place)] != place]
        as_places = [place for place in used if str(place) not in self._level_words]
        if as_levels and as_places:
            raise InputError(
                f"question {short_repr(name)}: the label {as_places[0]} can only be a position "
                f"from 0, but {as_levels[0]} is also a level's name; write each label as its level"
            )

    def _outside(self, label: object) -> str:
        number = number_in(label)
        if isinstance(self.question, Choice) and number is not None and not self._has_numbers:
            hint = suggestion(str(label), self.options)
            raise InputError(f"the label {label} is a number, not an option's name; {hint}")
        if isinstance(self.question, Score) and isinstance(number, float):
            raise InputError(f"the label {label} lies between two levels; round it yourself")
        return str(label if number is None else number)
