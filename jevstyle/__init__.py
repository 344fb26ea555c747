"""Typed decisions with calibrated probabilities, from decision models and instruct models.

A model reads a state and a question, and gives each option a probability. It writes no text.

Examples:
    >>> import jevstyle
    >>> model = jevstyle.load("demo")
    >>> model.decide("I was charged twice.", "Which team?", ["billing", "shipping"]).value
    'billing'
"""

from _pinrun import __version__ as __version__
from _pinrun.errors import (
    FileAccessError,
    FormatError,
    InputError,
    PinrunError,
    UnavailableError,
    VerificationError,
)
from _pinrun.files.artifacts import Artifact
from _pinrun.options import Device, Dtype
from _pinrun.public import publish as _publish
from _pinrun.rows.records import Frame
from _pinrun.stats.metrics import Estimate
from _pinrun.strict_json import Json
from jevstyle import testing as testing
from jevstyle._api.constructors import JevStyleDecision, JevStyleDecisionMLX
from jevstyle._api.load import download, load
from jevstyle._api.model import DecisionModel
from jevstyle._files.calibration import Calibration
from jevstyle._files.images import ImageLike
from jevstyle._files.report import LoadReport
from jevstyle._pure.calibration.fitted import FittedQuestion
from jevstyle._pure.decision import Decision
from jevstyle._pure.errors import (
    AbstainedError,
    InputBudgetError,
    NonFiniteScoreError,
    QuestionError,
)
from jevstyle._pure.explanation import Explanation, Influence
from jevstyle._pure.predictions import Prediction
from jevstyle._pure.questions.types import Choice, Noul, Question, QuestionLike, Score
from jevstyle._tasks.annotate import annotate
from jevstyle._tasks.calibrate import calibrate
from jevstyle._tasks.compare import Comparison
from jevstyle._tasks.evaluate import Evaluation, evaluate
from jevstyle._tasks.fit import fit
from jevstyle._tasks.measure import Metrics

__all__ = [
    "AbstainedError",
    "Artifact",
    "Calibration",
    "Choice",
    "Comparison",
    "Decision",
    "DecisionModel",
    "Device",
    "Dtype",
    "Estimate",
    "Evaluation",
    "Explanation",
    "FileAccessError",
    "FittedQuestion",
    "FormatError",
    "Frame",
    "ImageLike",
    "Influence",
    "InputBudgetError",
    "InputError",
    "JevStyleDecision",
    "JevStyleDecisionMLX",
    "Json",
    "LoadReport",
    "Metrics",
    "NonFiniteScoreError",
    "Noul",
    "PinrunError",
    "Prediction",
    "Question",
    "QuestionError",
    "QuestionLike",
    "Score",
    "UnavailableError",
    "VerificationError",
    "annotate",
    "calibrate",
    "download",
    "evaluate",
    "fit",
    "load",
]

_publish(__name__)
