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
from _pinrun.metrics import Estimate
from jevstyle._calibrate import calibrate
from jevstyle._calibration import Calibration
from jevstyle._decision import Decision
from jevstyle._errors import InputBudgetError, NonFiniteScoreError, QuestionError
from jevstyle._evaluate import Evaluation, Metrics, evaluate
from jevstyle._load import load
from jevstyle._model import DecisionModel
from jevstyle._questions import Choice, Noul, Question, Score
from jevstyle._runtimes import JevStyleDecision, JevStyleDecisionMLX
from jevstyle._source import LoadReport

__all__ = [
    "Calibration",
    "Choice",
    "Decision",
    "DecisionModel",
    "Estimate",
    "Evaluation",
    "FileAccessError",
    "FormatError",
    "InputBudgetError",
    "InputError",
    "JevStyleDecision",
    "JevStyleDecisionMLX",
    "LoadReport",
    "Metrics",
    "NonFiniteScoreError",
    "Noul",
    "PinrunError",
    "Question",
    "QuestionError",
    "Score",
    "UnavailableError",
    "VerificationError",
    "calibrate",
    "evaluate",
    "load",
]
