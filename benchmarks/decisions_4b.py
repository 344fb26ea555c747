"""Speed and peak memory of the 4B's shape, on random weights: `python -m benchmarks.decisions_4b`.

The whole model takes 8.4 GB of disk, and as much memory while it is first written.
"""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

import attrs

import jevstyle
from _pinrun.options import Dtype
from _pinrun.strict_json import Json
from benchmarks.decisions_workload import DEMO, RandomModel
from benchmarks.harness import (
    Report,
    add_models_flag,
    isolated,
    made_once,
    process_peak,
    race,
    run_sections,
    timed,
)

ALL_LAYERS = 32
# Capitals that are one token after a space in the demo's tokenizer, which the model borrows.
SERVE_CONFIG: dict[str, Json] = {"labels": ["A", "C", "I"], "prompt": {}}
QUESTIONS = [
    jevstyle.Choice(f"Which team, {n}?", ["billing", "shipping", "sales"]) for n in range(5)
]


@attrs.frozen
class Random4B(RandomModel):
    """In H2O-Lightning's layout, since that is read both causally and bidirectionally."""

    def config(self, *, idle_layer: bool = True) -> dict[str, Json]:
        shrink = 4 if self.narrow else 1
        return super().config() | {
            "hidden_size": 2560 // shrink,
            "intermediate_size": 9216 // shrink,
            "num_hidden_layers": self.layers,
            "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * (self.layers // 4),
            "num_attention_heads": 16 // shrink,
            "num_key_value_heads": 4 // shrink,
            "linear_num_key_heads": 16 // shrink,
            "linear_num_value_heads": 32 // shrink,
        }

    def write(self, folder: Path) -> None:
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config()))
        shutil.copyfile(DEMO / "tokenizer.json", folder / "tokenizer.json")
        self._write_weights(folder)


def state_of(model: jevstyle.DecisionModel, tokens: int) -> str:
    """A state with which one question's prompt has about this many tokens."""
    state = ""
    while model.count_tokens(state, QUESTIONS[0]) < tokens:
        state += "My parcel is late. "
    return state


def measure(folder: Path, dtype: Dtype, rounds: int) -> list[tuple[str, float, str]]:
    load = partial(jevstyle.load, folder, device="cpu", dtype=dtype, state_cache_bytes=0)
    seconds, model = timed(load)
    figures = [("load", seconds, "s")]
    model.decide("", QUESTIONS[0])
    for size in (128, 1024):
        state = state_of(model, size)
        asks = {str(count): partial(model.score_many, state, QUESTIONS[:count]) for count in (1, 5)}
        taken = race(asks, rounds=rounds, warm_up=False)
        tokens = model.count_tokens(state, QUESTIONS[0])
        figures.append((f"{tokens:,} tokens", tokens / taken["1"], "tokens/s"))
        figures += [(f"{tokens:,} tokens, {n} question(s)", each, "s") for n, each in taken.items()]
    return [*figures, ("peak of the process", process_peak(), "MB")]


def speed(report: Report, arguments: argparse.Namespace) -> None:
    size = Random4B(arguments.layers, arguments.narrow)
    folder = isolated(made_once, arguments.models / f"4b-{size}".replace(" ", "-"), size.write)
    modes: dict[str, dict[str, Json]] = {"causal": {}, "bidirectional": {"two_way": {}}}
    for attention, fields in modes.items():
        (folder / "serve_config.json").write_text(json.dumps(SERVE_CONFIG | fields))
        for figure in isolated(measure, folder, arguments.dtype, arguments.rounds):
            report.figure(f"4B, {size}, {arguments.dtype}, {attention}", *figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, choices=range(4, 33, 4), default=ALL_LAYERS)
    parser.add_argument("--narrow", action="store_true", help="a quarter of the width")
    parser.add_argument("--dtype", choices=("int8", "bfloat16", "float32"), default="int8")
    parser.add_argument("--rounds", type=int, default=1)
    add_models_flag(parser)
    run_sections("decisions_4b", {"speed": speed}, parser)


if __name__ == "__main__":
    main()
