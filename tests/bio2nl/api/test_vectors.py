"""The answers of the authors' program on a tiny release."""

import json
import math

import pytest

from bio2nl_runtime import LanguageModel, Pair
from tests.bio2nl.support import (
    CASES,
    PAIRS,
    TOLERANCE,
    UNCLEAN,
    assert_same_row,
    flags,
    load,
    quiet,
    run,
)

pytestmark = quiet

# Limits of the original on the form of the file, which we lift: the number of pairs in each.
LIFTED = {"top-level-object": 1, "label-key": 1, "id-key": 1, "json-lines": 2, "byte-order-mark": 1}


@pytest.mark.parametrize("model_id", CASES["classifiers"])
def test_predictions_together_and_alone(model_id, engine_kind):
    classifier = load(model_id=model_id)
    for case, pair, together in zip(CASES["pairs"], PAIRS, classifier.predict(PAIRS), strict=True):
        assert_same_row(together.to_dict(), case["expected"][model_id])
        assert_same_row(classifier.predict([pair])[0].to_dict(), case["expected"][model_id])


def test_lower_case_gets_the_authors_answer_for_capitals(classifier):
    [capitals] = (case for case in CASES["pairs"] if case["name"] == "protein-similar")
    [found] = classifier.predict([(UNCLEAN[0]["sentence1"], UNCLEAN[0]["sentence2"])])
    assert_same_row(found.to_dict(), capitals["expected"]["EP-pt0-ft0"])


def test_input_ids(classifier):
    for case, pair in zip(CASES["pairs"], PAIRS, strict=True):
        [(beginning, rest)] = classifier._encoder.example(Pair(*pair), both_orders=False).orders
        assert [*beginning, *rest] == case["input_ids"]


@pytest.mark.parametrize(
    ("after_end", "key"), [(True, "log_probs_after_eos"), (False, "log_probs_no_prefix")]
)
def test_language_model(after_end, key, engine_kind):
    model = load(model_id=CASES["causal_lm"], cls=LanguageModel)
    scores = model.score([case["text"] for case in CASES["lm_texts"]], after_end=after_end)
    for case, score in zip(CASES["lm_texts"], scores, strict=True):
        assert list(score.ids) == case["ids"]
        assert score.log_probabilities == pytest.approx(case[key], abs=TOLERANCE)
        assert score.to_dict()["log_likelihood"] == pytest.approx(sum(case[key]), abs=1e-2)
        if case[key]:
            perplexity = math.exp(-sum(case[key]) / len(case[key]))
            assert score.to_dict()["perplexity"] == pytest.approx(perplexity, rel=TOLERANCE)
        else:
            assert score.perplexity is None


@pytest.mark.parametrize("case", CASES["refused"], ids=lambda case: case["name"])
def test_files_that_the_original_refuses(case, tmp_path, capsys):
    file = tmp_path / "pairs.json"
    file.write_bytes(case["pairs_file_text"].encode())
    status, out, err = run(capsys, "predict", *flags(), "--pairs", file)
    if case["name"] in LIFTED:
        assert (status, len(json.loads(out)["predictions"])) == (0, LIFTED[case["name"]])
    else:
        assert (status, out) == (1, "")
        assert f"error: {file}" in err


@pytest.mark.parametrize("batch", [[], ["--batch-size", 1], ["--batch-size", 3]])
def test_the_predict_command(batch, tmp_path, capsys):
    file = tmp_path / "pairs.json"
    file.write_text(json.dumps([{"sentence1": a, "sentence2": b} for a, b in PAIRS]))
    status, out, _ = run(capsys, *flags(), "--pairs", file, *batch, "--cpu-threads", 1, "predict")
    document = json.loads(out)
    assert (status, out) == (0, json.dumps(document, indent=2) + "\n")
    for case, row in zip(CASES["pairs"], document.pop("predictions"), strict=True):
        assert_same_row(row, case["expected"]["EP-pt0-ft0"])
    assert list(document.items()) == [
        ("model_id", "EP-pt0-ft0"),
        ("checkpoint_sha256", "93ed4f52de82516807a2d66cbcd564da809e3c4510a08dec1aeca18ffc25b98c"),
        ("catalog_sha256", CASES["catalog_sha256"]),
        ("device", "cpu"),
        ("precision", "float32"),
        ("verified", True),
        ("fixed_direction", "label_1"),
        ("decision_rule", "argmax_ties_label_0"),
    ]
