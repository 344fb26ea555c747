"""`predict`, `compare`, `margins`, and what they do with wrong or doubtful input."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord

from bio2nl_runtime import InputError, LanguageModel, Pair, PairPrediction, Text
from bio2nl_runtime._network import batching, heads
from tests.bio2nl.support import PAIRS, TOLERANCE, assert_same_row, load, quiet

QUERY = PAIRS[4][0]


@pytest.fixture
def batches(monkeypatch):
    """Every batch that reaches the model."""
    seen = []

    def spy(*arguments):
        for batch in batching.batches(*arguments):
            seen.append(batch)
            yield batch

    monkeypatch.setattr(heads, "batches", spy)
    return seen


@quiet
@pytest.mark.parametrize("both_orders", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "query",
    [QUERY, "A", pytest.param(PAIRS[-1][0], marks=pytest.mark.slow)],
    ids=["protein", "short", "cut"],
)
def test_compare_equals_predict_pair_by_pair(query, both_orders, engine_kind):
    classifier, candidates = load(), [query, *(second for _, second in PAIRS)]
    together = classifier.compare(query, candidates, both_orders=both_orders)
    for candidate, found in zip(candidates, together, strict=True):
        [alone] = classifier.predict([(query, candidate)], both_orders=both_orders)
        assert_same_row(found.to_dict(), alone.to_dict())


def test_compare_computes_the_query_once_for_many(classifier, batches):
    results = classifier.compare(QUERY, [PAIRS[4][1]] * 100)
    query, candidate = results[0].original_content_tokens
    lengths = [len(b.tokens) for batch in batches for group in batch for b in group.blocks]
    assert 1 < (readings := len(lengths) - 100) < 10
    assert sum(lengths) == readings * (query + 1) + 100 * (candidate + 1)


@quiet
def test_runs_of_queries_among_other_pairs(classifier):
    pairs = [(PAIRS[first][0], PAIRS[i][1]) for i, first in enumerate([4, 4, 0, 4, 6, 6, 6, 4, 4])]
    alone = [classifier.predict([pair])[0].margin for pair in pairs]
    assert classifier.margins(pairs) == pytest.approx(alone, abs=TOLERANCE)


@quiet
def test_both_orders_average_the_margins(classifier):
    swapped = [pair[::-1] for pair in PAIRS]
    forward, backward = classifier.margins(PAIRS), classifier.margins(swapped)
    assert np.abs(forward - backward).max() > 0.5
    for pairs in (PAIRS, swapped):
        both = classifier.margins(pairs, both_orders=True)
        assert both == pytest.approx((forward + backward) / 2, abs=TOLERANCE)


def test_margins_read_only_a_batch_ahead(classifier, batches):
    def pairs():
        for number in range(600):
            assert number - sum(map(len, batches)) < 300
            yield str(number), "the river"

    margins = classifier.margins(pairs())
    assert (margins.shape, margins.dtype) == ((600,), np.float64)


def test_nothing_in_gives_nothing_out(classifier):
    assert classifier.predict([]) == classifier.compare("a", []) == []
    assert (classifier.margins([]).shape, classifier.embed([]).shape) == ((0,), (0, 32))


def test_a_tie_goes_to_label_0():
    assert PairPrediction((1, 1), (False, False), 4, (-0.7, -0.7)).predicted_label == 0


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("ab", "pairs must be a list"),
        (("ab", "cd"), r"pairs\[0\] must be a Pair or a tuple"),
        ({"ab": "cd"}, "pairs must be a list"),
        ({("ab", "cd")}, "pairs must be a list"),
        ([{"sentence1": "a", "sentence2": "b"}], r"pairs\[0\] must be a Pair"),
        (["ab", "cd"], r"pairs\[0\] must be a Pair or a tuple"),
        ([Text("ab")], "layout is for pairs"),
        ([("a", "b", 1)], r"pairs\[0\] must be a Pair"),
        ([("a", "b"), ("a", "")], r"pairs\[1\]\[1\] is empty"),
        ([("a", b"b")], "must be a string"),
        ([("a", float("nan"))], "must be a string"),
        ([("a\ud83d", "b")], "lone surrogate"),
        ([("a", "b"), ("a", "<|eos_v2|>")], r"pairs\[1\]: sentence2 contains the reserved token"),
        pytest.param([("a", "b" * 1_000_001)], "the limit is 1,000,000", id="over-long"),
    ],
)
def test_wrong_pairs_are_named_before_any_is_scored(classifier, batches, pairs, message):
    with pytest.raises(InputError, match=message):
        classifier.predict(pairs)
    assert batches == []


def test_other_wrong_arguments(classifier):
    with pytest.raises(InputError, match="candidates must be a list"):
        classifier.compare("MKV", "MKI")
    with pytest.raises(InputError, match="both_orders must be True or False"):
        classifier.predict([("a", "b")], both_orders="no")
    with pytest.raises(InputError, match="pooling must be one of"):
        classifier.embed(["a"], pooling="max")
    with pytest.raises(InputError, match="label must be from 0 to 1"):
        Pair("a", "b", label=2)
    with pytest.raises(InputError, match="id must be a string or an integer"):
        Pair("a", "b", id=1.5)


def test_a_pair_takes_numpy_integers():
    fields = Pair("a", "b", id=np.int64(7), label=np.int8(1)).to_dict()
    assert (type(fields["id"]), type(fields["label"])) == (int, int)
    assert repr(Pair(Seq("M"), "b", id=7.0, label=np.True_)) == repr(Pair("M", "b", id=7, label=1))
    assert Pair("a", "b", id=np.nan, label=np.nan) == Pair("a", "b")


def test_truncation_is_counted_at_the_callers_line(classifier):
    with pytest.warns(UserWarning, match="2 of 3 pairs were truncated") as caught:
        classifier.predict([("~" * 256, "a"), ("~" * 255, "a"), ("a", "~" * 999)])
    assert [warning.filename for warning in caught] == [__file__]


def test_values_from_numpy_pandas_and_biopython(classifier, tmp_path):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    pairs = PAIRS[:2]
    frame = pandas.DataFrame(pairs, columns=["question1", "question2"]).assign(label=[4.2, 0.5])
    frame.to_parquet(tmp_path / "pairs.parquet")
    for given in [
        frame,
        frame[["question1", "question2"]].to_numpy(),
        polars.from_pandas(frame),
        tmp_path / "pairs.parquet",
        np.array(pairs),
        [(Seq(first), SeqRecord(Seq(second))) for first, second in pairs],
    ]:
        assert classifier.predict(given) == classifier.predict(pairs)
    assert (classifier.embed(frame.question1) == classifier.embed([a for a, _ in pairs])).all()
    for wrong in (frame, Seq("MKV")):
        with pytest.raises(InputError, match="texts must be a list"):
            classifier.embed(wrong)


@quiet
def test_the_hosts_torch_settings_change_nothing():
    def answers():
        [score] = load(model_id="EP-pt0", cls=LanguageModel).score([QUERY])
        return score, load().predict(PAIRS[:2]), load().embed([QUERY]).tolist()

    expected = answers()
    with torch.autocast("cpu"), torch.device("meta"):
        assert answers() == expected


def test_a_text_beyond_the_positions_is_cut_only_on_request():
    model = load(model_id="EP-pt0", cls=LanguageModel)
    assert len(model.score(["~" * 512], after_end=False)[0].log_probabilities) == 511
    with pytest.raises(InputError, match=r"texts\[1\] has 512 tokens.* room for 511"):
        model.score(["a", "~" * 512])
    with pytest.warns(UserWarning, match="1 of 1 texts were truncated to 512"):
        assert (model.embed(["~" * 600], truncate=True) == model.embed(["~" * 512])).all()


def test_progress_is_on_request_and_on_standard_error(classifier, capsys):
    classifier.predict([("a", "b")] * 3)
    assert capsys.readouterr() == ("", "")
    classifier.predict([("a", "b")] * 3, progress=True)
    out, err = capsys.readouterr()
    assert (out, "3/3" in err) == ("", True)


@quiet
def test_threads_share_a_classifier(classifier):
    def work(index):
        return classifier.compare(PAIRS[index][0], [PAIRS[4][1]] * 30)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(map(work, range(8)))


@pytest.mark.parametrize(("hardware", "resolved"), [(True, "bfloat16"), (False, "float32")])
def test_auto_takes_bfloat16_only_where_the_hardware_has_it(monkeypatch, hardware, resolved):
    monkeypatch.setattr("_pinrun.kernels.device.hardware.has_bfloat16", lambda device: hardware)
    assert load(dtype="auto").dtype == resolved
