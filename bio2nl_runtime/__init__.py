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
from _pinrun.options import Device, Dtype
from _pinrun.public import publish as _publish
from _pinrun.rows.records import Frame
from _pinrun.stats.metrics import Estimate
from _pinrun.strict_json import Json
from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._api.download import download
from bio2nl_runtime._api.language_model import LanguageModel, TextScore
from bio2nl_runtime._api.pair_layout import PairLayout
from bio2nl_runtime._api.study import Study
from bio2nl_runtime._files.fasta import read_fasta
from bio2nl_runtime._files.fasta_pairs import fasta_pairs
from bio2nl_runtime._files.pair_tables import read_pairs, read_texts
from bio2nl_runtime._pure.catalog import ModelEntry
from bio2nl_runtime._pure.pairs import Pair, PairLike, Text
from bio2nl_runtime._pure.predictions import Hit, PairPrediction
from bio2nl_runtime._tasks.difference import Difference
from bio2nl_runtime._tasks.evaluate import evaluate
from bio2nl_runtime._tasks.evaluation import Evaluation, MixSummary
from bio2nl_runtime._tasks.scores import Scores

__all__ = [
    "Artifact",
    "Device",
    "Difference",
    "Dtype",
    "Estimate",
    "Evaluation",
    "FileAccessError",
    "FormatError",
    "Frame",
    "Hit",
    "InputError",
    "Json",
    "LanguageModel",
    "MixSummary",
    "ModelEntry",
    "Pair",
    "PairClassifier",
    "PairLayout",
    "PairLike",
    "PairPrediction",
    "PinrunError",
    "Scores",
    "Study",
    "Text",
    "TextScore",
    "UnavailableError",
    "VerificationError",
    "download",
    "evaluate",
    "fasta_pairs",
    "read_fasta",
    "read_pairs",
    "read_texts",
]

_publish(__name__)
