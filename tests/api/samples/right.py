"""Code as users write it. Both type checkers must accept it and infer these types."""

from dataclasses import dataclass
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Literal, assert_type

import numpy as np
from numpy.typing import NDArray

import bio2nl_runtime
import jevstyle
from bio2nl_runtime import PairClassifier, PairPrediction, Study, read_pairs
from dnaexport import Artifact, DnaExporter, DnaRuntime, Sampling
from jevstyle import Choice, Decision, DecisionModel, Noul, Score
from jevstyle.testing import scripted


class Team(Enum):
    BILLING = "billing"
    SALES = "sales"


class Urgency(IntEnum):
    LOW = 0
    HIGH = 1


@dataclass
class Triage:
    team: Annotated[Team, "Which team?"]
    late: Annotated[bool | None, "Late?"]


def typed_answers(model: DecisionModel) -> None:
    assert_type(model.decide("state", "Late?").value, bool)
    assert_type(model.decide("state", Noul("Late?"), temperature=2.0).value, bool)
    assert_type(model.decide("state", "Late?", {"true": "late"}, qtype="noul").value, bool)
    assert_type(model.decide("state", "Late?", {"true": "late"}, "noul").value, bool)
    assert_type(model.decide("state", "Which?", ["a", "b"]).value, str)
    assert_type(model.decide("state", "Which?", Team, order_free=True).value, Team)
    assert_type(model.decide("state", "How?", [1, 2, 3], "score").value, int)
    assert_type(model.decide("state", Choice("Which?", Team)).value, Team)
    assert_type(model.decide("state", Choice("Which?", list(Team))).value, Team)
    assert_type(model.decide("state", Choice("Which?", {Team.SALES: "deals"})).value, Team)
    assert_type(model.decide("state", Choice("Which?", Literal["a", "b"])).value, Literal["a", "b"])
    assert_type(model.decide("state", Score("How?", Urgency)).value, Urgency)
    assert_type(model.decide("state", Score("How?", ["low", "high"])).value, str)
    assert_type(model.decide("state", Score("How?", Urgency)).expected, float)
    assert_type(model.ask("state", Triage), Triage)
    questions = {"team": Choice("Which?", Team), "how": Score("How?", Urgency), "is": Noul("Is?")}
    assert_type(model.decide_batch(["state"], questions), list[dict[str, Decision]])
    model.decide_batch(np.array(["state"]), {"late": {"type": "noul"}, "is": "Is it?"})
    assert_type(model.explain("state", "Late?", by="line").parts[0].effect, float)
    assert_type(model.count_tokens("state", "Late?"), int)
    scripted({"Late?": True, Choice("Which?", Team): Team.SALES})
    scripted(lambda state, question: question.instructions in state, threshold=0.9)


def bare_annotations(model: DecisionModel, options: list[str] | None) -> None:
    """As programs were written before questions and decisions had a type parameter."""
    choices = [Choice("Which?", ["a", "b"]), Choice("Which?", {"a": None})]
    decisions = [model.decide("state", choice) for choice in choices]
    keep(choices, decisions, [Score("How?", ["low", "high"])])
    decision: Decision = model.decide("state", "Late?")
    decision = model.decide("state", "Which?", options, None, "intent", 1.0)
    decision = model.decide("state", question="Which?", options=options)
    decisions.append(model.decide("state", {"t": "noul", "ins": "Late?"}))
    assert_type(decision.answer, str)


def keep(choices: list[Choice], decisions: list[Decision], scores: list[Score]) -> None: ...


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
    assert_type(calibration.threshold / calibration.temperature, float)
    assert_type(calibration.coverage * calibration.max_error, float)
    assert_type(calibration.to_dict(), dict[str, jevstyle.Json])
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
