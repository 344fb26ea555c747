"""The demo's tokenizer and protocol over scores that a test dictates."""

import json
import re
from importlib.resources import files

import jevstyle
from tests.jev.tiny import TokenBackend

TICKETS = files("jevstyle") / "_demo/tickets.jsonl"


def scripted(judge, **options):
    """A model whose scores are `judge(state, option_texts)`."""
    model = jevstyle.load("demo", **options)
    decode = model._engine.settings.protocol.tokenizer.decode

    def judge_tokens(earlier, block):
        state = decode(earlier).removeprefix("State:\n").removesuffix("\n\n")
        return judge(state, re.findall(r"^- (.*) ->$", decode(block.tokens), re.M))

    model._engine.scorer._backend = TokenBackend(judge_tokens)
    return model


def scores_in_state(state, options):
    """For a state such as `{"a": 2.0, "b": 0.5}`, whatever the order of the options."""
    return [json.loads(state)[option] for option in options]


def labelled(state, label, options="ab"):
    question = {"type": "choice", "instructions": "?", "criteria": dict.fromkeys(options)}
    return {"state": state, "questions": {"q": question | {"label": label}}}


def write_rows(file, rows):
    file.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    return file


def calibration_for(model, **fields):
    usual = {"order_free": False, "temperature": 1.0, "threshold": 0.9, "max_error": 0.05}
    return jevstyle.Calibration(
        model_identity=model.identity, confidence=0.95, coverage=0.5, **usual | fields
    )
