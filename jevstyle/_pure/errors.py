"""The errors that only decisions have. Their names and built-in bases are the original's."""

from _pinrun.errors import InputError, PinrunError


class QuestionError(InputError):
    """A question is malformed: blank text, repeated options, an unknown type."""


class InputBudgetError(InputError):
    """An input has more tokens than the model reads. Nothing is ever truncated.

    An input that is far too long is refused before all of it is counted. Its counts are then
    `None`, and `DecisionModel.count_tokens` gives the total.

    Attributes:
        limit: The most tokens that were allowed.
        tokens: The tokens that were needed.
        state_tokens: Those of the state; `None` too where only the question is over its limit.
        question_tokens: Those of the question and its options.
    """

    def __init__(
        self,
        *args: object,
        limit: int | None = None,
        tokens: int | None = None,
        state_tokens: int | None = None,
        question_tokens: int | None = None,
    ) -> None:
        super().__init__(*args)
        self.limit: int | None = limit
        self.tokens: int | None = tokens
        self.state_tokens: int | None = state_tokens
        self.question_tokens: int | None = question_tokens


class AbstainedError(PinrunError):
    """The model abstained on a field of a schema that does not allow `None`.

    Attributes:
        fields: The names of all such fields.
    """

    def __init__(self, *args: object, fields: tuple[str, ...] = ()) -> None:
        super().__init__(*args)
        self.fields: tuple[str, ...] = fields


class NonFiniteScoreError(PinrunError, FloatingPointError):
    """A score, or a score divided by the temperature, is NaN or infinite."""
