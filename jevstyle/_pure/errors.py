"""The errors that only decisions have. Their names and built-in bases are the original's."""

from _pinrun.errors import InputError, PinrunError


class QuestionError(InputError):
    """A question is malformed: blank text, repeated options, an unknown type."""


class InputBudgetError(InputError):
    """An input has more tokens than the model reads. Nothing is ever truncated."""


class NonFiniteScoreError(PinrunError, FloatingPointError):
    """A score, or a score divided by the temperature, is NaN or infinite."""
