"""The test vectors of all three families, as gaps that can be reported from any device."""

import json
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import numpy as np

from _pinrun.kernels.device.choice import choose_engine
from _pinrun.options import Dtype
from bio2nl_runtime import LanguageModel, PairClassifier
from dnaexport import DnaExporter, DnaRuntime
from dnaexport._network.loading import load_model
from jevstyle import DecisionModel, JevStyleDecision, JevStyleDecisionMLX

DATA = Path(__file__).parent.parent / "tests" / "data"

Comparison: TypeAlias = tuple[str, Sequence[float], Sequence[float]]


@attrs.frozen
class Check:
    """The largest gap over some cases, and the case that has it."""

    name: str
    tolerance: float
    cases: int
    gap: float
    worst: str

    @classmethod
    def of(cls, name: str, tolerance: float, comparisons: Sequence[Comparison]) -> "Check":
        gaps = [(_gap(found, expected), case) for case, found, expected in comparisons]
        return cls(name, tolerance, len(gaps), *max(gaps))

    @property
    def passed(self) -> bool:
        return self.gap <= self.tolerance


def _gap(found: Sequence[float], expected: Sequence[float]) -> float:
    """Infinite for NaN or another length, so that neither can pass."""
    if len(found) != len(expected):
        return np.inf
    largest = np.abs(np.subtract(found, expected)).max(initial=0)
    return np.inf if np.isnan(largest) else float(largest)


def _vectors(family: str) -> Any:
    return json.loads((DATA / family / "cases.json").read_bytes())


def _decisions(name: str, model: DecisionModel, tolerance: str, key: str | None = None) -> Check:
    vectors = _vectors("jev")
    with model:
        comparisons = [
            (
                case["name"],
                list(model.decide(**case["input"]).scores.values()),
                case[key] if key else list(case["result"]["scores"].values()),
            )
            for case in vectors["cases"]
        ]
    return Check.of(f"decisions, {name}", vectors["tolerance"][tolerance], comparisons)


def decisions(device: str) -> Iterator[Check]:
    tolerances: dict[Dtype, str] = {
        "float32": "float32_scores_abs",
        "bfloat16": "bf16_native_scores_abs",
    }
    for dtype, tolerance in tolerances.items():
        yield _decisions(dtype, JevStyleDecision(DATA / "jev/torch", device, dtype), tolerance)


def decisions_on_mlx() -> Iterator[Check]:
    folder = DATA / "jev/mlx"
    model = JevStyleDecisionMLX(folder, compute_dtype="float32")
    yield _decisions("float32", model, "float32_scores_abs")
    model = JevStyleDecisionMLX(folder, compute_dtype="release")
    yield _decisions("bfloat16", model, "bf16_native_scores_abs", "scores_bf16_native")
    model = JevStyleDecisionMLX(folder, precision="8bit", compute_dtype="float32")
    yield _decisions("8-bit weights", model, "8bit_float32_scores_abs", "scores_8bit_float32")


def pairs(device: str) -> Iterator[Check]:
    vectors, catalog = _vectors("bio2nl"), DATA / "bio2nl/model_catalog.json"
    cases, texts, tolerance = vectors["pairs"], vectors["lm_texts"], vectors["abs_tolerance"]
    release = {"catalog_sha256": vectors["catalog_sha256"], "artifact_root": catalog.parent}
    for model_id in vectors["classifiers"]:
        classifier = PairClassifier.from_catalog(
            catalog, **release, model_id=model_id, device=device
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* pairs (were|look)")  # some are odd on purpose
            results = classifier.predict([(case["sentence1"], case["sentence2"]) for case in cases])
        comparisons = [
            (case["name"], each.log_probabilities, case["expected"][model_id]["log_probabilities"])
            for case, each in zip(cases, results, strict=True)
        ]
        yield Check.of(f"pairs, {model_id}", tolerance, comparisons)
    model = LanguageModel.from_catalog(
        catalog, **release, model_id=vectors["causal_lm"], device=device
    )
    comparisons = [
        (ascii(case["text"][:20]), score.log_probabilities, case["log_probs_after_eos"])
        for case, score in zip(texts, model.score([case["text"] for case in texts]), strict=True)
    ]
    yield Check.of("language model", tolerance, comparisons)


def dna(device: str) -> Iterator[Check]:
    vectors = _vectors("dna")
    cases = {ascii(case["prompt"][:20]): case for case in vectors["cases"]}
    with tempfile.TemporaryDirectory() as scratch:
        folder, exporter = Path(scratch), DnaExporter.from_checkpoint(DATA / "dna/checkpoint.pt")
        exporter.export(folder, tokenizer=DATA / "dna/tokenizer.json")
        engine = choose_engine(device, "float32")
        model, table = load_model(folder / "ctrl_dna.bin", folder / "codons.u8", engine)
        with closing(table):
            logits = [
                (
                    name,
                    model.step(model.initial_state, case["ids"], None)[1].tolist(),
                    case["last_logits"],
                )
                for name, case in cases.items()
            ]
        with DnaRuntime.from_directory(folder, device=device) as runtime:
            tokens = [
                (name, runtime.generate(case["prompt"]).tokens, case["tokens"])
                for name, case in cases.items()
            ]
    yield Check.of("DNA logits", vectors["tolerance"]["logits_abs"], logits)
    yield Check.of("DNA tokens", 0, tokens)
