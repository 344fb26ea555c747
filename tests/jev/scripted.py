"""The demo's tokenizer and protocol over scores that a test dictates."""

import json
import re
from importlib.resources import files
from types import SimpleNamespace

import attrs

import jevstyle

TICKETS = files("jevstyle") / "_demo/tickets.jsonl"


@attrs.frozen
class _Backend:
    decode: object
    judge: object

    def read(self, past, block):
        return SimpleNamespace(nbytes=1, text=self.decode(block))

    def score(self, past, heads):
        state = "".join(block.text for block in past).removeprefix("State:\n").removesuffix("\n\n")
        texts = (self.decode(head.blocks[0]) for head in heads)
        return [self.judge(state, re.findall(r"^- (.*) ->$", text, re.M)) for text in texts]

    def close(self):
        pass


def scripted(judge, **options):
    """A model whose scores are `judge(state, option_texts)`."""
    model = jevstyle.load("demo", **options)
    model._scorer._backend = _Backend(model._folder.tokenizer.decode, judge)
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
