"""Classifying pairs with one model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import StrPath, require_path
from _pinrun.errors import InputError
from _pinrun.files.artifacts import Artifact
from bio2nl_runtime._api.base import Model
from bio2nl_runtime._pure.pairs import PairLayout, PairLike, PairPrediction, each, require_sentence
from bio2nl_runtime._pure.streams import tracked

if TYPE_CHECKING:
    from _pinrun.options import Device, Dtype


class PairClassifier(Model):
    """A GPT-2 that was fine-tuned to label a pair of texts.

    The published classifiers score at about chance, and their weights have no licence.

    Examples:
        >>> from bio2nl_runtime import PairClassifier
        >>> classifier = PairClassifier.from_pretrained("demo")
        >>> classifier.dtype
        'float32'
    """

    _KIND = "source_classifier"

    @classmethod
    def from_directory(
        cls,
        folder: StrPath,
        *,
        layout: PairLayout,
        artifacts: Iterable[Artifact] | None = None,
        device: Device = "cpu",
        dtype: Dtype = "float32",
    ) -> Self:
        """Load a `GPT2ForSequenceClassification` that transformers saved, with its tokenizer.

        Args:
            folder: Where `config.json`, `tokenizer.json` and the weights are.
            layout: How pairs were laid out in training.
            artifacts: Pins that the files must match, such as the `artifacts` of an earlier load.
                Without them the folder is trusted as it is, though no code in it is ever run.
            device: As for `from_pretrained`.
            dtype: As for `from_pretrained`.

        Examples:
            >>> from bio2nl_runtime import PairClassifier, PairLayout
            >>> layout = PairLayout(separator="[SEP]", end=None, first_cap=255, second_cap=256)
            >>> PairClassifier.from_directory("my-classifier", layout=layout)  # doctest: +SKIP
        """
        from bio2nl_runtime._files.transformers_folder import load_folder
        from bio2nl_runtime._network.heads import Network

        path = require_path("folder", folder)
        weights, encoder, pins = load_folder(path, layout, artifacts)
        return cls(path.resolve().name, Network(lambda: weights, device, dtype), encoder, pins)

    def predict(
        self, pairs: Iterable[PairLike], *, both_orders: bool = False, progress: bool = False
    ) -> list[PairPrediction]:
        """One prediction for each pair, in order. A bad pair fails the call before any is scored.

        A text with more tokens than its cap is cut, and one warning counts such pairs.

        Args:
            pairs: `Pair` values or tuples of two strings.
            both_orders: Average the logits of (a, b) and (b, a), so that order does not matter.
            progress: Show a progress bar on standard error.

        Examples:
            >>> from bio2nl_runtime import PairClassifier
            >>> classifier = PairClassifier.from_pretrained("demo")
            >>> pair = ("MKTAYIAKQRQISFVKSHFSRQ", "MKTAYIAKQRQLSFVKAHFSRQ")
            >>> [prediction.predicted_label for prediction in classifier.predict([pair])]
            [1]
        """
        encoded = list(self._encoder.pairs(pairs, both_orders=both_orders))
        predictions = self._network.classify(encoded)
        return list(tracked(predictions, encoded, self.model_id, progress=progress))

    def compare(
        self,
        query: str,
        candidates: Iterable[str],
        *,
        both_orders: bool = False,
        progress: bool = False,
    ) -> list[PairPrediction]:
        """`predict` for the query paired with each candidate. The query is computed once.

        Examples:
            >>> from bio2nl_runtime import PairClassifier
            >>> classifier = PairClassifier.from_pretrained("demo")
            >>> candidates = ["MGDLEWPNLVTGCAEELDYPMR", "MKTAYIAKQRQLSFVKAHFSRQ"]
            >>> predictions = classifier.compare("MKTAYIAKQRQISFVKSHFSRQ", candidates)
            >>> [prediction.predicted_label for prediction in predictions]
            [0, 1]
        """
        self._encoder.text("query", require_sentence("query", query))
        pairs = [(query, require_sentence(*item)) for item in each("candidates", candidates)]
        return self.predict(pairs, both_orders=both_orders, progress=progress)

    def margins(
        self, pairs: Iterable[PairLike], *, both_orders: bool = False, progress: bool = False
    ) -> NDArray[np.float64]:
        """The log-odds of label 1 for each pair, as an array: above 0, label 1 is predicted.

        It takes the options of `predict`, and holds only one batch of pairs at a time.

        Examples:
            >>> from bio2nl_runtime import PairClassifier
            >>> classifier = PairClassifier.from_pretrained("demo")
            >>> classifier.margins([("MKTAYIAKQRQISFVKSHFSRQ", "MKTAYIAKQRQLSFVKAHFSRQ")]) > 0
            array([ True])
        """
        if self._network.outputs != 2:
            raise InputError(
                f"{self.model_id} has {self._network.outputs} labels, and a margin is between two; "
                "use predict"
            )
        predictions = self._network.classify(self._encoder.pairs(pairs, both_orders=both_orders))
        return margin_array(tracked(predictions, pairs, self.model_id, progress=progress))


def margin_array(predictions: Iterable[PairPrediction]) -> NDArray[np.float64]:
    return np.fromiter((prediction.margin for prediction in predictions), np.float64)
