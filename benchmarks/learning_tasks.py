"""The tasks of the learning curve: labelled texts, and a model's features for them."""

import csv
import json
from importlib.resources import files
from pathlib import Path

import attrs
import numpy as np
from numpy.typing import NDArray

import jevstyle
from jevstyle import Choice
from jevstyle._api.model import engine_of

GENERAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

Groups = dict[str, tuple[str, ...]]

# Each of BANKING77's intents goes to the first group that has a word of its name, if one has.
BANKING_TOPICS: Groups = {
    "top-ups": ("top_up", "topping_up", "deposit"),
    "transfers": ("transfer", "beneficiary", "receiving_money"),
    "payments": ("payment", "cash", "atm", "exchange", "refund", "charge", "currency"),
    "cards": ("card", "pin", "contactless", "pay"),
    "account": ("",),
}
BANKING_TEAMS: Groups = {
    "billing": ("charge", "refund"),
    "shipping": ("arrival", "delivery"),
    "technical": ("not_working", "failed"),
    "account": ("passcode", "personal_details", "terminate", "identity", "change_pin"),
    "sales": ("support", "visa", "limit"),
}


@attrs.frozen
class Task:
    question: Choice
    texts: list[str]
    labels: list[str]


def tickets(question: str, teams_of: Groups) -> Task:
    """The demo's tickets, with each option standing for some of their six teams."""
    rows = map(json.loads, (files("jevstyle") / "_demo/tickets.jsonl").read_bytes().splitlines())
    team_of = {row["state"]: row["questions"]["team"]["label"] for row in rows}
    option_of = {team: option for option, teams in teams_of.items() for team in teams}
    labels = [option_of[team] for team in team_of.values()]
    return Task(Choice(question, list(teams_of)), list(team_of), labels)


def banking(file: Path, groups: Groups, count: int = 1500) -> Task:
    """A seeded sample of one of BANKING77's files, with its intents in groups."""
    group_of = {}
    with file.open(encoding="utf-8", newline="") as handle:
        for row in csv.DictReader(handle):
            intent = row["category"].lower()
            if fitting := [g for g, words in groups.items() if any(w in intent for w in words)]:
                group_of[row["text"].strip()] = fitting[0]
    texts = np.random.default_rng(0).permutation(list(group_of))[:count].tolist()
    return Task(Choice("Which team?", sorted(groups)), texts, [group_of[text] for text in texts])


def demo_features(task: Task) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """The scores and hidden states that `fit` reads."""
    model = jevstyle.load("demo")
    prepared = [engine_of(model).prepare(text, [task.question]) for text in task.texts]
    outcomes = engine_of(model).answer_with_hidden(prepared)
    read = [outcome[0] for outcome in outcomes if isinstance(outcome, list)]
    return np.array([each.readings[0] for each, _ in read]), np.array([each for _, each in read])


def general_features(task: Task) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """The yes-minus-no scores and final hidden states of a chat model, at the options' arrows."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GENERAL_MODEL)
    model = AutoModelForCausalLM.from_pretrained(GENERAL_MODEL, dtype=torch.float32)
    (yes,), (no,) = tokenizer.encode(" yes"), tokenizer.encode(" no")
    tail, slots = tokenizer.encode(f"Question: {task.question.instructions}"), []
    for name in task.question.names:
        tail += tokenizer.encode(f"\n- {name} ->")
        slots.append(len(tail) - 1)
    states = [tokenizer.encode(f"State:\n{text}\n") for text in task.texts]
    hidden = torch.zeros(len(states), len(slots), model.config.hidden_size)
    with torch.no_grad():
        for length in set(map(len, states)):
            alike = [index for index, state in enumerate(states) if len(state) == length]
            for start in range(0, len(alike), 16):
                batch = alike[start : start + 16]
                ids = torch.tensor([states[index] + tail for index in batch])
                final = model.model(ids, use_cache=False).last_hidden_state
                hidden[batch] = final[:, length:][:, slots]
        readout = model.lm_head.weight[yes] - model.lm_head.weight[no]
        return (hidden @ readout).double().numpy(), hidden.numpy()
