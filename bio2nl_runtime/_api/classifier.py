"""Classifying pairs with one model."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from _pinrun.checks import StrPath, require_bool, require_int
from _pinrun.errors import InputError
from _pinrun.files.artifacts import Artifact
from _pinrun.options import Device, Dtype
from _pinrun.rows.records import Frame
from bio2nl_runtime._api.model import Model
from bio2nl_runtime._api.pair_layout import PairLayout
from bio2nl_runtime._api.progress import with_progress
from bio2nl_runtime._files.folder_names import folder_name
from bio2nl_runtime._files.inputs import examples_in, named_texts, require_a_file
from bio2nl_runtime._files.spool import spooled
from bio2nl_runtime._files.transformers_folder import TransformersFolder
from bio2nl_runtime._pure.encoding import EncodedPair, InputWarnings
from bio2nl_runtime._pure.pairs import Pair, PairLike, each, require_sentence
from bio2nl_runtime._pure.predictions import Hit, PairPrediction, remember_scale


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
        tokenizer: StrPath | None = None,
        verbatim: bool = False,
        artifacts: Iterable[Artifact] | None = None,
        device: Device = "cpu",
        dtype: Dtype = "float32",
    ) -> Self:
        """Load a `GPT2ForSequenceClassification` that transformers saved, with its tokenizer.

        Its head may have two labels or more, a single logit, or labels that are judged one by one.

        Args:
            folder: Where `config.json` and the weights are.
            layout: How pairs were laid out in training.
            tokenizer: The tokenizer's folder, if it is another.
            verbatim: Read every text as it is written, for a model that was trained on spaced,
                gapped or lower-case sequences, or on names or mutations beside them.
            artifacts: Pins that the files must match, such as the `artifacts` of an earlier load.
                Without them the folder is trusted as it is, though no code in it is ever run.
            device: As for `from_pretrained`.
            dtype: As for `from_pretrained`.

        Examples:
            >>> from bio2nl_runtime import PairClassifier, PairLayout
            >>> layout = PairLayout.from_tokenizer("mine", max_length=256)  # doctest: +SKIP
            >>> PairClassifier.from_directory("mine", layout=layout)  # doctest: +SKIP
        """
        from bio2nl_runtime._network.heads import Network

        files = TransformersFolder(folder, artifacts, tokenizer, verbatim)
        encoder = files.pair_encoder(layout)
        network = Network(files.classifier_weights, device, dtype)
        pins = files.artifacts()
        again = partial(
            cls.from_directory, files.path, layout=layout, artifacts=pins, **files.options
        )
        return cls(folder_name(files.path), network, encoder, pins, again)

    def predict(
        self,
        pairs: Iterable[PairLike] | Frame | StrPath,
        *,
        both_orders: bool = False,
        sheet: str | None = None,
        encoding: str | None = None,
        progress: bool = False,
    ) -> list[PairPrediction]:
        """One prediction for each pair, in order. A bad pair fails the call before any is scored.

        A text with more tokens than its cap is cut, and one warning counts such pairs.

        Args:
            pairs: `Pair` values or tuples of two strings, or a data frame or file that `read_pairs`
                can read. To name its columns, pass `read_pairs(table, columns=...)`. With a layout
                from `from_tokenizer`, single texts too.
            both_orders: Average the logits of (a, b) and (b, a), so that order does not matter.
            sheet: As for `read_pairs`.
            encoding: As for `read_pairs`.
            progress: Show a progress bar on standard error.

        Examples:
            >>> from bio2nl_runtime import PairClassifier
            >>> classifier = PairClassifier.from_pretrained("demo")
            >>> pair = ("MKTAYIAKQRQISFVKSHFSRQ", "MKTAYIAKQRQLSFVKAHFSRQ")
            >>> [prediction.predicted_label for prediction in classifier.predict([pair])]
            [1]
        """
        self._require_probabilities()
        encoded = list(self._encode(pairs, both_orders, sheet, encoding))
        predictions = self._network.classify(encoded)
        return list(with_progress(predictions, encoded, self.model_id, progress=progress))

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
        self._encoder.read("query", require_sentence("query", query))
        pairs = [(query, require_sentence(*item)) for item in each("candidates", candidates)]
        return self.predict(pairs, both_orders=both_orders, progress=progress)

    def margins(
        self,
        pairs: Iterable[PairLike] | Frame | StrPath,
        *,
        both_orders: bool = False,
        sheet: str | None = None,
        encoding: str | None = None,
        progress: bool = False,
    ) -> NDArray[np.float64]:
        """The log-odds of label 1 for each pair, as an array: above 0, label 1 is predicted.

        It takes the options of `predict`, and holds only one batch of pairs at a time.

        Examples:
            >>> from bio2nl_runtime import PairClassifier
            >>> classifier = PairClassifier.from_pretrained("demo")
            >>> classifier.margins([("MKTAYIAKQRQISFVKSHFSRQ", "MKTAYIAKQRQLSFVKAHFSRQ")]) > 0
            array([ True])
        """
        self._require_margins()
        predictions = self._network.classify(self._encode(pairs, both_orders, sheet, encoding))
        shown = with_progress(predictions, pairs, self.model_id, progress=progress)
        margins = np.fromiter((prediction.margin for prediction in shown), np.float64)
        return remember_scale(margins, is_log_odds=not self._network.regression)

    def search(
        self,
        queries: StrPath | Mapping[str, str] | Iterable[str] | Iterable[tuple[str, str]],
        database: StrPath | Mapping[str, str] | Iterable[str] | Iterable[tuple[str, str]],
        *,
        top_k: int = 5,
        both_orders: bool = False,
        encoding: str | None = None,
        progress: bool = False,
    ) -> list[list[Hit]]:
        """For each query, the records of the database with the highest margins, best first.

        Of equal records the earlier comes first. Memory does not grow with the database, which is
        checked and copied to a temporary file before any pair is scored.

        Args:
            queries: A FASTA file, a mapping from ids to texts, or a list of texts, of ids with
                texts, or of Biopython records.
            database: The same.
            top_k: The most hits for a query.
            both_orders: As for `predict`.
            encoding: That of the files, if not UTF-8.
            progress: Count the queries on standard error.

        Examples:
            >>> from bio2nl_runtime import PairClassifier
            >>> classifier = PairClassifier.from_pretrained("demo")
            >>> database = {"far": "MGDLEWPNLVTGCAEELDYPMR", "near": "MKTAYIAKQRQLSFVKAHFSRQ"}
            >>> [hits] = classifier.search(["MKTAYIAKQRQISFVKSHFSRQ"], database, top_k=1)
            >>> [hit.id for hit in hits]
            ['near']
        """
        self._require_margins()
        self._require_probabilities()
        require_a_file(encoding, queries, database)
        most = require_int("top_k", top_k, minimum=1)
        both, warnings = require_bool("both_orders", both_orders), InputWarnings()
        asked = list(self._checked("queries", queries, encoding))
        with spooled(self._checked("database", database, encoding)) as records:

            def hits(query_id: str | int, query: str, _: str) -> Iterator[Hit]:
                pairs = (
                    (f"{query_id} with {name}", Pair(query, text)) for name, text, _ in records()
                )
                encoded = self._encoder.examples(pairs, warnings, both_orders=both)
                answers = zip(records(), self._network.classify(encoded), strict=True)
                return (Hit(query_id, name, text, answer) for (name, _, text), answer in answers)

            best = (heapq.nlargest(most, hits(*one), key=lambda hit: hit.margin) for one in asked)
            found = list(with_progress(best, asked, self.model_id, progress=progress))
        warnings.warn()
        return found

    def _checked(
        self, name: str, sequences: object, encoding: str | None
    ) -> Iterator[tuple[str | int, str, str]]:
        """Each id, with its text as it was written and as the model reads it."""
        for record_id, written in named_texts(name, sequences, encoding):
            yield record_id, written, self._encoder.read(f"{name}[{record_id!r}]", written)[0]

    def _encode(
        self, pairs: object, both_orders: bool, sheet: str | None, encoding: str | None
    ) -> Iterator[EncodedPair]:
        """Encode a caller's pairs one by one, and warn after the last."""
        both, warnings = require_bool("both_orders", both_orders), InputWarnings()
        allow_text = self._encoder.layout.single is not None
        named = examples_in(pairs, allow_text=allow_text, sheet=sheet, encoding=encoding)
        yield from self._encoder.examples(named, warnings, both_orders=both)
        warnings.warn()

    def _is_binary(self) -> bool:
        return not self._network.multi_label and self._network.outputs <= 2

    def _require_probabilities(self) -> None:
        if self._network.regression:
            raise InputError(
                f"{self.model_id} was trained by regression, so it has no probabilities or labels; "
                "PairClassifier.margins gives its outputs"
            )

    def _require_margins(self) -> None:
        if not self._is_binary():
            raise InputError(
                f"{self.model_id} has {self._network.outputs} labels"
                + (" that are judged one by one" if self._network.multi_label else "")
                + ", and a margin is between two that exclude each other; use predict"
            )
