"""`Study` and `evaluate`, against scikit-learn and sums done by hand."""

import json
import weakref

import attrs
import numpy as np
import pytest

from _pinrun.tokenizer import Tokenizer
from bio2nl_runtime import InputError, Pair, PairClassifier, Study, evaluate, read_pairs
from bio2nl_runtime._network.heads import Network
from bio2nl_runtime._tasks.baselines import cross_fitted_predictions, overlap
from tests.bio2nl.support import HELD_OUT, run
from tests.support import DATA

PAIRS = list(read_pairs(HELD_OUT))[:120]
LABELS = np.array([pair.label for pair in PAIRS])


def noisy(strength, seed=0):
    return np.round(strength * (LABELS - 0.5) + np.random.default_rng(seed).normal(size=120), 1)


def test_a_study_tokenizes_once_and_holds_one_model(monkeypatch):
    texts, networks = [], []
    encode, load = Tokenizer.encode, Network.__init__

    def spy_load(network, *arguments):
        assert not any(earlier() for earlier in networks)
        load(network, *arguments)
        networks.append(weakref.ref(network))

    with monkeypatch.context() as patch:
        patch.setattr(
            Tokenizer, "encode", lambda self, text: texts.append(text) or encode(self, text)
        )
        patch.setattr(Network, "__init__", spy_load)
        margins = Study.from_pretrained("demo").margins(iter(PAIRS[:20]), both_orders=True)
    assert (len(networks), len(margins), len(texts)) == (4, 4, len(set(texts)))
    for name, array in margins.items():
        alone = PairClassifier.from_pretrained(name).margins(PAIRS[:20], both_orders=True)
        assert (array == alone).all()


def test_scores_equal_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics")
    margins = noisy(1)
    report = evaluate(PAIRS, {"mine": margins})
    scores = report.models["mine"]
    assert scores.accuracy.value == pytest.approx(metrics.accuracy_score(LABELS, margins > 0))
    balanced = metrics.balanced_accuracy_score(LABELS, margins > 0)
    assert scores.balanced_accuracy.value == pytest.approx(balanced)
    assert scores.auroc.value == pytest.approx(metrics.roc_auc_score(LABELS, margins))
    counts = [[cell.value for cell in row] for row in scores.confusion]
    assert counts == metrics.confusion_matrix(LABELS, margins > 0).tolist()
    assert all(cell.low < cell.value < cell.high for row in scores.confusion for cell in row)

    accuracy = scores.accuracy
    normal = 2 * 1.96 * np.sqrt(accuracy.value * (1 - accuracy.value) / 120)
    assert accuracy.high - accuracy.low == pytest.approx(normal, rel=0.15)
    majority = report.baselines["majority class"]
    assert majority.accuracy.value == pytest.approx(max(LABELS.mean(), 1 - LABELS.mean()))
    assert (majority.balanced_accuracy.value, majority.auroc.value, report.mixes) == (0.5, 0.5, {})


def test_mixes_average_within_a_pretraining_seed_first(tmp_path):
    right, wrong = LABELS - 0.5, 0.5 - LABELS
    margins = {"A-pt0-ft0": right, "A-pt0-ft1": wrong, "A-pt1-ft0": right, "B-pt0-ft0": wrong}
    report = evaluate(PAIRS, margins)
    a, b = report.mixes["A"], report.mixes["B"]
    assert (a.seeds, a.mean["auroc"], a.sd["auroc"]) == (2, 0.75, pytest.approx(0.5 / 2**0.5))
    assert (b.seeds, b.mean["accuracy"], b.sd) == (1, 0, None)
    assert "A, 2 seeds" in str(report)

    pytest.importorskip("matplotlib")
    report.plot(tmp_path / "roc.svg")
    assert all(text in (tmp_path / "roc.svg").read_text() for text in ("A: 0.750", "3-mer overlap"))


def test_repeating_a_query_does_not_narrow_the_interval():
    once = evaluate(PAIRS, {"mine": noisy(1)}).models["mine"].auroc
    repeated = evaluate(PAIRS * 5, {"mine": np.tile(noisy(1), 5)}).models["mine"].auroc
    assert attrs.astuple(repeated) == pytest.approx(attrs.astuple(once))


def test_one_query_still_has_an_interval():
    pairs = [attrs.evolve(pair, sentence1="MKV") for pair in PAIRS]
    auroc = evaluate(pairs, {"mine": noisy(1)}).models["mine"].auroc
    assert auroc.high - auroc.low > 0.1


def test_overlap():
    assert (overlap("ABCDE", "BCDEF"), overlap("AAAAA", "AAA"), overlap("A", "A")) == (0.5, 1, 0)


def test_the_overlap_threshold_is_not_fitted_to_its_own_pairs():
    labels, generator = np.arange(20) % 2, np.random.default_rng(0)
    on_noise = [cross_fitted_predictions(generator.random(20), labels) for _ in range(300)]
    assert np.mean(on_noise == labels) == pytest.approx(0.5, abs=0.03)
    assert (cross_fitted_predictions(labels + generator.random(20) / 2, labels) == labels).all()


@pytest.mark.parametrize(
    ("pairs", "margins", "message"),
    [
        ([*PAIRS[:2], ("a", "b")], {}, r"pairs\[2\] has no label"),
        ([Pair("a", "b", label=1)], {}, "no pair has label 0"),
        (PAIRS, noisy(1), "margins must map"),
        (PAIRS, {"mine": noisy(1)[1:]}, "120 finite numbers"),
        (PAIRS, {"mine": [np.nan] * 120}, "120 finite numbers"),
        (PAIRS, {"mine": ["1"] * 120}, "120 finite numbers"),
    ],
)
def test_wrong_input(pairs, margins, message):
    with pytest.raises(InputError, match=message):
        evaluate(pairs, margins)


def test_the_command_leaves_bad_rows_out_and_says_so(tmp_path, capsys):
    lines = HELD_OUT.read_text().splitlines()[:41]
    (tmp_path / "pairs.csv").write_text("\n".join([*lines, "x,MKV,MKI,", "y,MKV,,1"]))
    files = ["--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "report.json"]
    status, out, err = run(capsys, "evaluate", "--model-id", "demo-EP-*", *files)
    report = evaluate(PAIRS[:40], Study.from_pretrained("demo-EP-*").margins(PAIRS[:40]))
    assert (status, out) == (1, f"{report}\n")
    assert "line 42: the row has no label" in err
    assert "2 of 42 rows failed" in err
    written = json.loads((tmp_path / "report.json").read_text())
    assert written == report.to_dict()
    first_version = json.loads((DATA / "formats/bio2nl-evaluation-v1.json").read_text())
    assert outline(written) == outline(first_version)


def outline(value):
    """The structure of a report, with its strings but not its numbers."""
    if isinstance(value, dict):
        return {key: outline(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(outline, value))
    return value if isinstance(value, str) else type(value)
