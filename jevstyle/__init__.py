"""Typed decisions with calibrated probabilities, from the Jev-Style models.

A model reads a state and a question, and gives each option a probability. It writes no text.

Examples:
    >>> import jevstyle
    >>> model = jevstyle.load("demo")
    >>> model.decide("I was charged twice.", "Which team?", ["billing", "shipping"]).answer
    'billing'
"""

from _pinrun.errors import (
    FileAccessError,
    FormatError,
    InputError,
    PinrunError,
    UnavailableError,
    VerificationError,
)
from jevstyle._decision import Decision
from jevstyle._errors import InputBudgetError, NonFiniteScoreError, QuestionError
from jevstyle._questions import Choice, Noul, Score

__all__ = [
    "Choice",
    "Decision",
    "FileAccessError",
    "FormatError",
    "InputBudgetError",
    "InputError",
    "NonFiniteScoreError",
    "Noul",
    "PinrunError",
    "QuestionError",
    "Score",
    "UnavailableError",
    "VerificationError",
]
