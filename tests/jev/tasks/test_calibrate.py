import itertools
import json
import math

import numpy as np
import pytest

import jevstyle
from jevstyle import Calibration
from jevstyle._cli import main
from tests.jev.scripted import (
    TICKETS,
    calibration_for,
    labelled,
    scores_in_state,
    scripted,
    write_rows,
)
from tests.support import DATA

FIXTURE = DATA / "formats" / "jevstyle-calibration-v1.json"
TEAMS = ["billing", "shipping", "technical", "account", "returns", "sales"]


@pytest.fixture(scope="module")
def model():
    return scripted(scores_in_state)


@pytest.mark.parametrize(
    "change",
    [
        {"version": 4},
        {"format": "other"},
        {"threshold": None},
        {"threshold": math.nan},
        {"threshold": 0},
        {"threshold": 1.5},
        {"threshold": "0.9"},
        {"temperature": 0},
        {"order_free": 0},
        {"treshold": 0.5},
    ],
)
def test_a_damaged_file_is_refused_by_name(change, tmp_path):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(jevstyle.FormatError, match=r"bad\.json"):
        Calibration.load(tmp_path / "bad.json")


@pytest.mark.slow
def test_labels_drawn_at_temperature_2_give_it_back(model):
    generator = np.random.default_rng(0)
    scores = generator.normal(0, 4, (1600, 4)).round(2)
    labels = (scores / 2 + generator.gumbel(size=scores.shape)).argmax(axis=1)
    rows = (
        labelled(dict(zip("abcd", row, strict=True)), "abcd"[label], "abcd")
        for row, label in zip(scores.tolist(), labels, strict=True)
    )
    calibration = jevstyle.calibrate(model, rows, max_error=0.15)
    assert calibration.temperature == pytest.approx(2, rel=0.1)
    careful = scripted(scores_in_state, calibration=calibration)
    states = ({"a": a, "b": 0, "c": -99, "d": -99} for a in (12, 0.1))
    sure, unsure = (careful.decide(state, "?", list("abcd")) for state in states)
    assert sure.top_probability == pytest.approx(1 / (1 + math.exp(-12 / calibration.temperature)))
    assert (sure.abstained, unsure.abstained) == (False, True)


def test_copies_of_a_row_are_not_more_labels(model):
    rows = [labelled({"a": 5 + i, "b": 0}, "a") for i in range(10)]
    with pytest.raises(jevstyle.InputError, match="too few labels: 10 labelled states"):
        jevstyle.calibrate(model, rows * 20, max_error=0.1)


def test_other_weights_and_other_settings_refuse_it(model):
    calibration = calibration_for(model)
    with pytest.raises(jevstyle.InputError, match="other weights"):
        jevstyle.load(DATA / "jev" / "torch", calibration=calibration)
    with pytest.raises(jevstyle.InputError, match="order_free=False"):
        jevstyle.load("demo", calibration=calibration, order_free=True)
    with pytest.raises(jevstyle.InputError, match="its own temperature"):
        jevstyle.load("demo", calibration=calibration, temperature=0.1)


def test_calibration_does_not_bring_the_order_back():
    rows = map(json.loads, TICKETS.read_text().splitlines()[:40])
    calibration = jevstyle.calibrate(jevstyle.load("demo", order_free=True), rows, max_error=0.5)
    careful = jevstyle.load("demo", order_free=True, calibration=calibration)
    first, *others = (
        careful.decide(
            "My parcel is late and I was billed twice", "Which team?", [*order, *TEAMS[3:]]
        )
        for order in itertools.permutations(TEAMS[:3])
    )
    assert first.abstain_reason is None
    for other in others:
        assert (other.probabilities, other.abstained) == (first.probabilities, first.abstained)


def time_out(state, options):
    raise TimeoutError


@pytest.mark.parametrize(
    "judge",
    [
        lambda *_: [math.nan, 9.0],
        lambda *_: [math.inf, 0.0],
        lambda *_: [9.0],
        lambda *_: [],
        lambda *_: [9.0, 0.0, 0.0],
        time_out,
    ],
    ids=["nan", "infinite", "too few", "none", "too many", "time-out"],
)
@pytest.mark.parametrize("order_free", [False, True])
def test_a_broken_backend_never_opens_the_gate(model, judge, order_free):
    calibration = calibration_for(model, order_free=order_free)
    gate = scripted(judge, calibration=calibration, order_free=order_free)
    with pytest.raises((ArithmeticError, RuntimeError, TimeoutError)):
        gate.decide("rm -rf", "Allow it?", ["allow", "deny"])


@pytest.mark.slow
def test_the_commands_file_gives_the_same_answers_in_library_and_command(tmp_path, capsys):
    rows = write_rows(tmp_path / "rows", map(json.loads, TICKETS.read_text().splitlines()[:80]))
    out = tmp_path / "calibration.json"
    command = ["calibrate", str(rows), "--model", "demo", "--out", str(out), "--max-error"]
    assert main([*command, "0.01"]) == 1
    assert "too few labels: " in capsys.readouterr().err
    assert not out.exists()

    assert main([*command, "0.3"]) == 0
    assert capsys.readouterr().out == out.read_text()
    assert Calibration.load(out) == jevstyle.calibrate(jevstyle.load("demo"), rows, max_error=0.3)

    flags = ["--state", "Hello", "--question", "Which team?", "--options", json.dumps(TEAMS)]
    assert main(["--model", "demo", "--calibration", str(out), *flags]) == 0
    decision = jevstyle.load("demo", calibration=out).decide("Hello", "Which team?", TEAMS)
    assert json.loads(capsys.readouterr().out) == decision.to_dict()
    assert decision["temperature"] == Calibration.load(out).fitted["team"].temperature
