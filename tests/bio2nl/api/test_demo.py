"""The demo release: small, really trained, and little changed by bfloat16."""

import numpy as np
import pytest

from bio2nl_runtime import LanguageModel, PairClassifier, read_pairs
from bio2nl_runtime._files.catalog_files import DEMO
from tests.bio2nl.support import HELD_OUT

PAIRS = list(read_pairs(HELD_OUT))


def test_it_is_small():
    assert sum(file.stat().st_size for file in DEMO.rglob("*.*")) < 2_000_000


def test_the_classifier_is_far_above_chance_on_held_out_pairs():
    predicted = PairClassifier.from_pretrained("demo").margins(PAIRS) > 0
    assert np.mean(predicted == [pair.label for pair in PAIRS]) > 0.9


def test_only_the_mix_with_proteins_knows_them():
    def perplexity(model_id):
        scores = LanguageModel.from_pretrained(model_id).score(p.sentence1 for p in PAIRS[:50])
        return np.median([score.perplexity for score in scores])

    assert perplexity("demo-EP-pt1") < 576 < perplexity("demo-EE-pt1")


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
@pytest.mark.slow
def test_reduced_precisions_agree_with_float32(dtype, engine_kind):
    pairs = [*PAIRS[:100], *((PAIRS[0].sentence1, pair.sentence2) for pair in PAIRS[:5])]
    exact, reduced = (
        np.array([result.probability_label_1 for result in classifier.predict(pairs)])
        for classifier in (
            PairClassifier.from_pretrained("demo", dtype=d) for d in ("float32", dtype)
        )
    )
    assert 0 < np.abs(exact - reduced).max() < 0.05
    assert np.mean((exact > 0.5) == (reduced > 0.5)) >= 0.99
