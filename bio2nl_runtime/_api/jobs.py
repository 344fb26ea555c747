"""Classifying in two steps, for jobs in which each row has its own error."""

from collections.abc import Iterable, Iterator

from bio2nl_runtime._api.classifier import PairClassifier
from bio2nl_runtime._pure.encoding import EncodedPair
from bio2nl_runtime._pure.pairs import Example
from bio2nl_runtime._pure.predictions import PairPrediction


def prepare(classifier: PairClassifier, example: Example, *, both_orders: bool) -> EncodedPair:
    """Tokenize. Whatever is wrong with an input is raised here."""
    return classifier._encoder.example(example, both_orders=both_orders)


def answer(
    classifier: PairClassifier, pairs: Iterable[EncodedPair], batch_size: int | None = None
) -> Iterator[PairPrediction]:
    return classifier._network.classify(pairs, batch_size)


def require_margins(classifier: PairClassifier) -> None:
    classifier._require_margins()


def is_binary(classifier: PairClassifier) -> bool:
    return classifier._is_binary()
