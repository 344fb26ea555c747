"""Run the bio2nl study's GPT-2 pair classifiers and language models, verified before they load.

The published classifiers score at about chance, and their weights have no licence. `demo` is a
toy that ships with pinrun.

Examples:
    >>> from bio2nl_runtime import PairClassifier
    >>> classifier = PairClassifier.from_pretrained("demo")
    >>> [result] = classifier.predict([("MKTAYIAKQRQISFVKSHFSRQ", "MKTAYIAKQRQLSFVKAHFSRQ")])
    >>> result.predicted_label
    1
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
from _pinrun.public import publish as _publish
from _pinrun.stats.metrics import Estimate
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._api.language_model import LanguageModel, TextScore
from bio2nl_runtime._api.study import Study
from bio2nl_runtime._pure.catalog import ModelEntry
from bio2nl_runtime._pure.pairs import Pair, PairLayout, PairPrediction
from bio2nl_runtime._tasks.evaluate import Evaluation, MixSummary, Scores, evaluate
from bio2nl_runtime._tasks.inputs import fasta_pairs, read_fasta, read_pairs

__all__ = [
    "Artifact",
    "Estimate",
    "Evaluation",
    "FileAccessError",
    "FormatError",
    "InputError",
    "LanguageModel",
    "MixSummary",
    "ModelEntry",
    "Pair",
    "PairClassifier",
    "PairLayout",
    "PairPrediction",
    "PinrunError",
    "Scores",
    "Study",
    "TextScore",
    "UnavailableError",
    "VerificationError",
    "evaluate",
    "fasta_pairs",
    "read_fasta",
    "read_pairs",
]

_publish(__name__)
