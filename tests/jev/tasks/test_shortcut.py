import csv
import json
import os
import random
import sys
from collections import Counter

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from tqdm import tqdm

from benchmarks.shortcut import TRAPS, is_broken
from jevstyle import Choice, InputError, Score, UnavailableError, annotate
from jevstyle._cli import annotate as command
from jevstyle._cli import main
from jevstyle._tasks import text_classifier
from jevstyle._tasks.active_learning import ActiveLearning
from jevstyle._tasks.answers import Answerer
from jevstyle.testing import scripted

TEAMS = {"billing": "invoice", "shipping": "parcel", "sales": "discount"}
TEAM = {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(TEAMS)}


def tickets(count):
    lots = random.Random(0)
    kinds = [*TEAMS.values()], ["today", "whenever"], ["furious", "thanks"]
    return [" ".join([*map(lots.choice, kinds), f"#{n}"]) for n in range(count)]


def team(state):
    return next(name for name, word in TEAMS.items() if word in state)


def counting(answer, **options):
    """A scripted model, and the states that it is asked."""
    asked = []

    def script(state, question):
        asked.append(state)
        return answer(state)

    return scripted(script, **options), asked


def run(texts, answer, question=TEAM, *, share=0.1, **options):
    model, asked = counting(answer)
    table = tqdm(({"state": text} for text in texts), disable=True)  # can be read only once
    return annotate(model, table, {"q": question}, max_disagreement=share, **options), asked


def test_most_rows_are_not_asked_and_each_says_where_its_answer_came_from():
    texts = tickets(1000)
    rows, asked = run(texts + texts[:50], team, probabilities=True)
    assert len(asked) == len(set(asked)) < 333
    assert [row["q_answer"] for row in rows] == list(map(team, texts + texts[:50]))
    for row in rows:
        is_asked = row["state"] in asked
        assert row["q_source"] == ("model" if is_asked else "shortcut")
        assert row["q_probability"] == (1 if is_asked else None)
        assert (row["q_p_sales"] is not None) == is_asked


def test_the_seed_decides_the_run():
    first, again, other = (run(tickets(500), team, seed=seed)[1] for seed in (1, 1, 2))
    assert first == again != other


def test_a_guess_is_not_accepted_by_a_calibration():
    model, _ = counting(team, threshold=0.5)
    table = pd.DataFrame({"state": tickets(500)})
    frame = annotate(model, table, {"q": TEAM}, max_disagreement=0.1)
    assert (frame["q_abstained"].isna() == (frame["q_source"] == "shortcut")).all()
    assert frame["q_abstained"].isna().any() and not frame["q_abstained"].any()


def test_tags_scores_and_nouls_of_a_frame_are_spelt_as_the_model_s_are():
    def script(state, question):
        if isinstance(question, Score):
            return int("thanks" in state)
        return question.instructions.split()[-1].rstrip("?") in state

    words = {"type": "tags", "instructions": "Has it {}?"}
    questions = {
        "words": words | {"criteria": {"parcel": None, "today": None}},
        "mood": Score("How calm?", ["angry", "calm"]),
        "angry": "Is it furious?",
    }
    table = pl.DataFrame({"state": tickets(450)})
    full = annotate(scripted(script), table, questions)
    short = annotate(scripted(script), table, questions, max_disagreement=0.2)
    for name in questions:
        assert short[f"{name}_answer"].equals(full[f"{name}_answer"])
        assert (short[f"{name}_source"] == "shortcut").mean() > 0.4


@pytest.mark.parametrize("count", [0, 1, 100, 600])
def test_where_nothing_can_be_learned_every_row_is_asked(count):
    lots = random.Random(1)
    answers = {text: lots.choice([*TEAMS]) for text in tickets(count)}
    rows, _ = run(answers, answers.get)
    assert [(row["q_answer"], row["q_source"]) for row in rows] == [
        (answer, "model") for answer in answers.values()
    ]


def test_coin_flips_are_asked_even_where_a_repeated_row_leaves_them_the_budget():
    lots = random.Random(1)
    answers = {text: lots.random() < 0.5 for text in tickets(500)}
    letters = [text for value in (True, False) for text in [*answers] if answers[text] == value]
    rows, _ = run([*answers, *[letters[0], letters[-1]] * 500], answers.get, "Heads?", share=0.3)
    assert {row["q_source"] for row in rows} == {"model"}


@pytest.mark.parametrize("seed", range(3))
def test_errors_that_the_audit_seeks_out_do_not_pass_for_a_learner_that_knows_nothing(seed):
    truth = np.arange(400_000) % 2
    is_wrong = np.arange(len(truth)) % 101 == 0  # the only guesses that it is unsure of
    margins = np.where(is_wrong, -0.01, 2) * (2 * truth - 1)
    scores = np.float32(margins[:, None] * [-1, 1])
    loop = ActiveLearning(
        np.ones_like(truth), [[2]], lambda at: truth[at, None], max_disagreement=0.02, seed=seed
    )
    loop.run(lambda *_: [scores])
    assert len(loop.asked) < len(truth) / 10


def test_a_rare_answer_at_the_end_of_the_table_survives_inside_the_budget():
    texts = tickets(1470) + [f"{text} lawyer" for text in tickets(30)]
    rows, asked = run(texts, lambda state: "lawyer" in state, "Is it a threat?")
    assert sum(row["q_answer"] for row in rows) == 30 and len(asked) < 750


def test_a_state_counts_as_often_as_it_is_repeated():
    letter = "invoice today thanks"  # a form letter, answered unlike all that resembles it
    rows, asked = run(tickets(600) + [letter] * 200, lambda s: "sales" if s == letter else team(s))
    assert (rows[-1]["q_answer"], asked.count(letter)) == ("sales", 1)


def test_bad_and_overlong_rows_keep_their_errors():
    model, _ = counting(team, max_len=100)
    long = [f"{text} {'parcel ' * 200}" for text in tickets(20)]
    table = [{"state": text} for text in [None, " ", *long, *tickets(500)]]
    with pytest.warns(UserWarning, match="22 of 522 rows failed"):
        rows = annotate(model, table, {"q": TEAM}, max_disagreement=0.1)
    assert {(row["q_answer"], row["q_source"]) for row in rows[:22]} == {(None, None)}
    assert any(row["q_source"] == "shortcut" for row in rows)


def test_drift_is_judged_on_the_first_draws_which_alone_are_a_fair_sample(monkeypatch):
    (model, asked), judged = counting(team), []
    monkeypatch.setattr(Answerer, "warn_of_drift", lambda self: judged.append(len(asked)))
    annotate(model, [{"state": text} for text in tickets(100)], {"q": TEAM}, max_disagreement=0.1)
    assert judged == [64]


def test_progress_ends_with_what_was_saved(capsys):
    _, asked = run(tickets(500), team, progress=True)
    out, err = capsys.readouterr()
    assert not out and "asking" in err and f"asked {len(asked)} times for 500 rows" in err


def test_chunks_and_a_bounded_training_set_keep_rows_with_their_labels(monkeypatch):
    monkeypatch.setattr(text_classifier, "_CHUNK_ROWS", 70)
    monkeypatch.setattr(text_classifier, "_MAX_TRAINING_FEATURES", 2500)
    rows, asked = run(tickets(500), team)
    assert len(asked) < 300 and all(row["q_answer"] == team(row["state"]) for row in rows)


def test_no_guess_changes_once_the_audit_has_begun():
    answers = (np.arange(5000) % 2).astype(np.int16)[:, None]
    loop = ActiveLearning(
        np.ones(5000, int), [[2]], answers.__getitem__, max_disagreement=0.02, seed=0
    )
    changed = []

    def learn(*_):
        changed.append(loop._is_auditing)
        scores = np.eye(2, dtype=np.float32)[answers[:, 0]] * 2 - 1
        scores[: 60 * changed[-1]] *= -1
        return [scores]

    loop.run(learn)
    assert any(changed) and (loop.labels == answers).all()


@pytest.mark.slow
@pytest.mark.parametrize("trap", TRAPS)
def test_a_learner_that_is_sure_and_wrong_seldom_gets_through(trap):
    assert sum(is_broken(trap, seed, states=4000, share=0.1) for seed in range(60)) <= 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"share": each}, "max_disagreement must be") for each in (0, 1, 2, "2%", True, np.nan)),
        ({"sample": 5}, "do not go together"),
        ({"seed": -1}, "seed"),
    ],
)
def test_what_makes_no_sense_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        run(tickets(5), team, **options)


def test_a_taken_column_and_a_missing_extra_are_named_before_anything_is_asked(monkeypatch):
    model, asked = counting(team)
    table = [{"state": "parcel"}] * 100 + [{"state": "invoice", "q_source": "mail"}]
    with pytest.raises(InputError, match="already has a column 'q_source'"):
        annotate(model, table, {"q": TEAM}, max_disagreement=0.1)
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(UnavailableError, match="'shortcut' extra"):
        annotate(model, table[:1], {"q": Choice("?", [*TEAMS])}, max_disagreement=0.1)
    assert not asked


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command.runs, "files_of", lambda model: [])
    (tmp_path / "q.json").write_text(json.dumps({"q": TEAM}))
    table = pd.DataFrame({"n": range(501), "state": [None, *tickets(500)]})
    table.to_csv("t.csv", index=False)

    def cli(table, *words, answer=team):
        model, asked = counting(answer)
        monkeypatch.setattr(command, "open_model", lambda arguments: model)
        status = main(["annotate", table, "--questions=q.json", "--max-disagreement=0.1", *words])
        return status, *capsys.readouterr(), asked

    return cli


def test_the_command_gives_the_same_rows_printed_as_text_and_in_a_workbook(cli):
    status, out, err, asked = cli("t.csv")
    printed = [(row["q_answer"], row["q_source"]) for row in map(json.loads, out.splitlines())]
    assert status == 0 and f"asked {len(asked)} times for 500 rows" in err
    assert Counter(source for _, source in printed)["model"] == len(asked) < 250
    assert "1 of 501 rows failed" in err and "1 of 501" in cli("t.csv", "--out=o.csv")[2]
    with open("o.csv") as file:  # noqa: PTH123
        saved = [(row["q_answer"], row["q_source"]) for row in csv.DictReader(file)]
    assert saved == [("", ""), *printed[1:]]
    pd.read_csv("t.csv").to_excel("t.xlsx", index=False)
    cli("t.xlsx", "--out=o.xlsx")
    assert [(row[2], row[4]) for row in openpyxl.load_workbook("o.xlsx").active.values][
        1:
    ] == printed


def test_an_interrupted_run_goes_on_to_the_same_file_and_asks_nothing_twice(cli, tmp_path):
    whole = cli("t.csv", "--out=whole.csv")[3]

    def interrupted(state):
        if state == whole[64]:
            raise KeyboardInterrupt
        return team(state)

    status, _, err, _ = cli("t.csv", "--out=o.csv", answer=interrupted)
    assert status == 130 and "64 finished rows are kept" in err
    assert cli("t.csv", "--out=o.csv")[3] == whole[64:]
    assert (tmp_path / "o.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert not list(tmp_path.glob("*.partial"))


def test_the_command_refuses_a_pipe_and_a_sample(cli):
    assert "more than once" in cli("-")[2] and "more than once" in cli(os.devnull)[2]
    status, _, err, _ = cli("t.csv", "--sample=5")
    assert status == 2 and "do not go together" in err
