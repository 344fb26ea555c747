"""Code as users write it. Both type checkers must accept it and infer these types."""

from pathlib import Path
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import bio2nl_runtime
import jevstyle
from bio2nl_runtime import PairClassifier, PairPrediction, Study, read_pairs
from dnaexport import Artifact, DnaExporter, DnaRuntime, Sampling


def decisions() -> None:
    with jevstyle.load("2b-v3", dtype="auto", order_free=True) as model:
        decision = model.decide({"ticket": "Late"}, "Which team?", ["billing", "shipping"])
        assert_type(decision.answer, str)
        assert_type(decision.probabilities["billing"], float)
        assert_type(decision.abstained, bool)
        team = jevstyle.Choice("Which team?", {"billing": "charges", "shipping": None})
        urgency = jevstyle.Score("How urgent?", ["low", "high"])
        questions: list[jevstyle.Question] = [team, urgency, jevstyle.Noul("Late?")]
        assert_type(model.score_many("Late", questions), list[jevstyle.Decision])
        calibration = jevstyle.calibrate(model, Path("labels.jsonl"), max_error=0.01)
        assert_type(jevstyle.evaluate(model, "labels.jsonl").overall.accuracy.low, float)
    jevstyle.JevStyleDecisionMLX("folder", precision="8bit", calibration=calibration)
    jevstyle.JevStyleDecision(Path("folder"), device="cpu", dtype="float32")


def pairs() -> None:
    classifier = PairClassifier.from_pretrained("EP-pt0-ft0", device="cpu")
    assert_type(classifier.predict([("MKV", "MKI")]), list[PairPrediction])
    assert_type(classifier.compare("MKV", ["MKI"])[0].probability_label_1, float)
    labelled = list(read_pairs("pairs.csv"))
    assert_type(classifier.margins(labelled), NDArray[np.float64])
    report = bio2nl_runtime.evaluate(labelled, Study.from_pretrained("EP-*").margins(labelled))
    report.plot("roc.png")


def dna() -> None:
    try:
        report = DnaExporter.from_checkpoint("sft.pt").export("out", tokenizer="tokenizer.json")
    except jevstyle.PinrunError:
        return
    assert_type(report.manifest, Artifact)
    with DnaRuntime.from_directory("out", dtype="int8") as runtime:
        assert_type(runtime.generate("Hello", sampling=Sampling(temperature=0.7)).text, str)
        assert_type(next(runtime.chat().stream("Hello")), str)
