"""The shortcut's cheap learner: a linear SVM on TF-IDF of words and of their parts."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from _pinrun.errors import file_access
from _pinrun.rows.batches import batches
from _pinrun.stats.metrics import Integers
from jevstyle._pure.audit import Labels

_COLUMNS = 1 << 17  # for words, and as many for their parts
_CHUNK_ROWS = 2048
# Characters read of each text. These bound the temporary file, and the last bounds a fit's memory.
_MAX_WORD_TEXT, _MAX_PART_TEXT = 10_000, 500
_MAX_TRAINING_FEATURES = 8_000_000
_HASHING = {"n_features": _COLUMNS, "alternate_sign": False, "norm": None, "dtype": np.float32}


class TextClassifier:
    """For the texts of one table. Their features wait in a temporary file that has no name."""

    def __init__(self, texts: Iterable[str]) -> None:
        words = HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **_HASHING)
        parts = HashingVectorizer(ngram_range=(3, 4), analyzer="char_wb", **_HASHING)
        frequencies = np.zeros(2 * _COLUMNS, np.int64)
        self._starts = [0]
        with file_access("write to", "the temporary folder"):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for chunk in batches((text.strip()[:_MAX_WORD_TEXT] for text in texts), _CHUNK_ROWS):
                heads = [text[:_MAX_PART_TEXT] for text in chunk]
                found = sparse.hstack([words.transform(chunk), parts.transform(heads)], "csr")
                frequencies += np.bincount(found.indices, minlength=2 * _COLUMNS)
                pickle.dump((found.indices, found.indptr), self._file)
                self._starts.append(self._starts[-1] + len(chunk))
            self._file.flush()
        self._idf = (1 + np.log((1 + self._starts[-1]) / (1 + frequencies))).astype(np.float32)
        self._idf[_COLUMNS:] *= 0.6  # a word has several parts
        self._max_rows = _MAX_TRAINING_FEATURES * self._starts[-1] // (1 + frequencies.sum())

    def scores(
        self, rows: Integers, labels: Labels, sizes: Sequence[int]
    ) -> Iterator[NDArray[np.float32]]:
        """Learn from these rows; then score each option of each part, for all rows in chunks."""
        # All of them, or as many as fit, spread evenly over the order in which they were asked.
        kept = np.linspace(0, len(rows) - 1, min(len(rows), self._max_rows)).round().astype(int)
        kept = kept[np.argsort(rows[kept])]
        rows, labels = rows[kept], labels[kept]
        training = sparse.vstack(
            [
                chunk[rows[(start <= rows) & (rows < start + chunk.shape[0])] - start]
                for start, chunk in zip(self._starts, self._chunks(), strict=False)
            ],
            "csr",
        )
        used = np.unique(training.indices)
        training = training[:, used].astype(np.float64)
        weights = np.zeros((2 * _COLUMNS, sum(sizes)), np.float32)
        biases = np.zeros(sum(sizes), np.float32)
        for first, size, given in zip(accumulate([0, *sizes]), sizes, labels.T, strict=False):
            for option, column in enumerate(range(first, first + size)):
                if size == 2 and option == 1:
                    weights[:, column], biases[column] = -weights[:, first], -biases[first]
                else:
                    weights[used, column], biases[column] = _one_against_rest(
                        training, given == option
                    )
        return (chunk @ weights + biases for chunk in self._chunks())

    def _chunks(self) -> Iterator[Any]:
        self._file.seek(0)
        for _ in self._starts[1:]:
            indices, indptr = pickle.load(self._file)
            shape = len(indptr) - 1, 2 * _COLUMNS
            yield normalize(
                sparse.csr_array((self._idf[indices], indices, indptr), shape), copy=False
            )


def _one_against_rest(features: Any, holds: NDArray[np.bool_]) -> tuple[Any, float]:
    if holds.all() or not holds.any():
        return 0.0, 1.0 if holds.any() else -1.0
    svm = LinearSVC(dual=True, tol=0.1, random_state=0).fit(features, holds)
    return svm.coef_[0], svm.intercept_[0]
