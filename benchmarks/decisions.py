"""Decisions on random weights of the 2B's shape: `python -m benchmarks.decisions [SECTION ...]`.

Rates are those of the whole model: with fewer than 24 layers, they are scaled down to match.
On a Mac, `--backend mlx --device mps` times MLX against transformers on the same GPU.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import attrs

import jevstyle
from _pinrun.files.artifacts import describe
from _pinrun.options import Dtype
from benchmarks.decisions_race import conversion, peer_peaks, speed
from benchmarks.decisions_workload import (
    ALL_LAYERS,
    DEMO,
    QUESTION_TOKENS,
    RandomModel,
    decide_afresh,
    open_ours,
    our_dtypes,
    pieces,
)
from benchmarks.harness import (
    OURS,
    Memory,
    Report,
    add_models_flag,
    isolated,
    process_peak,
    race,
    report_profile,
    run_sections,
    timed,
    watch_memory,
)
from jevstyle import Choice, Decision, DecisionModel, Noul
from jevstyle._pure.protocols.jev_style_layout import BLOCK_SIZE

LONGEST = 25_600
SHORT_STATES = 64
MOST_MEGABYTES: dict[Dtype, int] = {"float32": 3400, "int8": 1900}


def model_of(arguments: argparse.Namespace, *, narrow: bool = False) -> tuple[RandomModel, Path]:
    size = RandomModel(arguments.layers, narrow or arguments.narrow)
    return size, isolated(size.folder, arguments.models)


def blocks_of(tokens: int) -> list[int]:
    return [min(BLOCK_SIZE, tokens - start) for start in range(0, tokens, BLOCK_SIZE)]


def tickets(count: int) -> list[dict[str, Any]]:
    return [*map(json.loads, (DEMO / "tickets.jsonl").read_text("utf-8").splitlines()[:count])]


def batch_afresh(model: DecisionModel, states: list[str], question: Choice) -> object:
    model._engine.scorer._cache.clear()
    return model.decide_batch(states, {"team": question})


def batches(report: Report, arguments: argparse.Namespace) -> None:
    """Many short states in one call, and ten questions on a kept state, against a long state."""
    size, folder = model_of(arguments)
    question = Choice("Which team?", ["billing", "shipping", "technical"])
    states = [f"{number}: {row['state']}" for number, row in enumerate(tickets(SHORT_STATES))]
    for dtype in our_dtypes(arguments):
        with open_ours(arguments, folder, dtype) as model:
            decide_afresh(model, 128)
            short, kept = f"{SHORT_STATES} short states", "ten questions on a kept state"
            contestants: dict[str, Callable[[], object]] = {
                short: partial(batch_afresh, model, states, question),
                "long": partial(decide_afresh, model, 1024),  # which leaves its state kept
                kept: partial(
                    model.score_pieces, pieces(model, 1024 - QUESTION_TOKENS, questions=10)
                ),
            }
            seconds = race(contestants, rounds=arguments.rounds, warm_up=False)
            short_tokens = sum(model.count_tokens(state, question) for state in states)
        for name, tokens, bound in [(short, short_tokens, 90), (kept, 10 * QUESTION_TOKENS, 85)]:
            work, rate = f"{name}, {dtype}", size.rate(tokens, seconds[name])
            report.figure(work, f"{tokens:,} tokens", rate, "tokens/s")
            share = 100 * rate / size.rate(1024, seconds["long"])
            report.target(work, "share of the 1,024-token rate", share, at_least=bound, unit="%")


def profile(report: Report, arguments: argparse.Namespace) -> None:
    if (arguments.backend, arguments.device) != ("torch", "cpu"):
        return
    for dtype in our_dtypes(arguments):
        with open_ours(arguments, model_of(arguments)[1], dtype) as model:
            decide_afresh(model, 128)
            for tokens in (128, 1024):
                run = partial(decide_afresh, model, tokens)
                report_profile(report, f"{tokens:,} tokens, {dtype}", run)


def peak_of_a_decision(folder: Path, dtype: Dtype) -> float:
    decide_afresh(jevstyle.load(folder, device="cpu", dtype=dtype), 1024)
    return process_peak()


def memory(report: Report, arguments: argparse.Namespace) -> None:
    """A whole process on the CPU: a verified load, and a 1,024-token decision."""
    size, folder = model_of(arguments)
    work = f"a 1,024-token decision, {size}"
    for dtype, bound in MOST_MEGABYTES.items():
        peak, name = isolated(peak_of_a_decision, folder, dtype), f"{OURS} {dtype}, peak memory"
        if size == RandomModel(ALL_LAYERS):
            report.target(work, name, peak, at_most=bound, unit="MB")
        else:
            report.figure(work, name, peak, "MB")
    for peer, peak in peer_peaks(arguments, size, folder):
        report.figure(work, f"{peer}, peak memory", peak, "MB")


@contextmanager
def watch(arguments: argparse.Namespace) -> Iterator[Memory]:
    """Resident memory does not show Metal's buffers, so for MLX ask MLX."""
    if arguments.backend == "torch":
        with watch_memory() as memory:
            yield memory
        return
    import mlx.core as mx

    mx.reset_peak_memory()
    memory = Memory(*[mx.get_active_memory() / 1e6] * 2)
    yield memory
    memory.peak = max(memory.peak, mx.get_peak_memory() / 1e6)


def one_job(
    arguments: argparse.Namespace,
    folder: Path,
    dtype: Dtype,
    state: int,
    questions: int,
    length: int,
) -> tuple[float, Memory]:
    model = open_ours(arguments, folder, dtype)
    model.score_pieces(pieces(model, 8, seed=1))
    job = pieces(model, state, questions=questions, question_tokens=length)
    with watch(arguments) as memory:
        start = time.perf_counter()
        model.score_pieces(job)
        return time.perf_counter() - start, memory


def kept_megabytes(size: RandomModel, tokens: int) -> float:
    """What a state leaves behind in bfloat16. Each block also keeps a float32 recurrent state."""
    return sum(map(size.architecture().footprint(2).nbytes, blocks_of(tokens))) / 1e6


def longest(report: Report, arguments: argparse.Namespace) -> None:
    """The longest decision, on all layers or else on one of each kind.

    Layers run one at a time, so those that are left out would add only what they keep.
    """
    size = RandomModel(ALL_LAYERS if arguments.layers == ALL_LAYERS else 2, arguments.narrow)
    folder = isolated(size.folder, arguments.models)
    work, state = f"a {LONGEST:,}-token decision, {size}", LONGEST - QUESTION_TOKENS
    seconds, used = isolated(one_job, arguments, folder, "bfloat16", state, 1, QUESTION_TOKENS)
    weights = 2 * size.architecture().parameters / 1e6
    report.figure(work, "time", seconds, "s")
    report.figure(work, "peak memory", used.peak, "MB")
    report.figure(work, "weights", weights, "MB")
    whole = attrs.evolve(size, layers=ALL_LAYERS)
    beyond = used.peak - weights + kept_megabytes(whole, state) - kept_megabytes(size, state)
    name = "beyond the weights" + ("" if size == whole else ", projected to 24 layers")
    report.target(work, name, beyond, at_most=1500, unit="MB")


def growing(report: Report, arguments: argparse.Namespace) -> None:
    """An agent's log gains a line. On the narrow model, whose attention weighs no less."""
    model = open_ours(arguments, model_of(arguments, narrow=True)[1], "float32")
    question, tokenizer = Noul("Is this urgent?"), model._engine.settings.protocol.tokenizer
    lines = (f"Step {step}: my parcel is late.\n" for step in itertools.count())
    log = ""
    while len(tokenizer.encode(log)) < 20_000:
        log += "".join(itertools.islice(lines, 5))

    def ask() -> tuple[float, float, float]:
        start = time.perf_counter()
        model.decide(log, question)
        timing = model.last_timing
        return time.perf_counter() - start, timing["state_tokens"], timing["reused_tokens"]

    cold, before, _ = ask()
    log += next(lines)
    warm, after, reused = ask()
    work = "a line added to 20,000 tokens, narrow"
    report.figure(work, "the first reading", cold, "s")
    report.figure(work, "with the line", warm, "s")
    bound = BLOCK_SIZE + after - before
    report.target(work, "tokens read", after - reused, at_most=bound, unit="tokens")


def scaling(report: Report, arguments: argparse.Namespace) -> None:
    """Ten times the job, on the narrow model. Attention makes a long state cost more a token."""
    size, folder = model_of(arguments, narrow=True)
    jobs = {
        "state (2,000 to 20,000 tokens)": [(2_000, 1, 40), (20_000, 1, 40)],
        "batch (50 to 500 questions)": [(200, 50, 40), (200, 500, 40)],
        "question (200 to 2,000 tokens)": [(200, 10, 200), (200, 10, 2_000)],
    }
    for name, pair in jobs.items():
        work = f"ten times the {name}"
        runs = [isolated(one_job, arguments, folder, "float32", *job) for job in pair]
        flops = [
            size.flops(blocks_of(state)) + questions * size.flops([length], past=state)
            for state, questions, length in pair
        ]
        needed = flops[1] / flops[0]
        report.figure(work, "arithmetic", needed, "x")
        report.target(work, "time", runs[1][0] / runs[0][0], at_most=round(1.25 * needed, 1))
        for label, (_, used) in zip(("usual", "tenfold"), runs, strict=True):
            report.figure(work, f"working memory, {label}", used.growth, "MB")


def seconds_to_load(folder: Path, dtype: Dtype) -> float:
    return timed(partial(jevstyle.load, folder, device="cpu", dtype=dtype))[0]


def load(report: Report, arguments: argparse.Namespace) -> None:
    """A verified load in a new process, torch's import included, against hashing on one core."""
    size, folder = model_of(arguments)
    work = f"decision model load, {size}"
    hashing, loading = [], {dtype: list[float]() for dtype in MOST_MEGABYTES}
    for _ in range(arguments.rounds):
        hashing.append(timed(lambda: [describe(folder, file.name) for file in folder.iterdir()])[0])
        for dtype, times in loading.items():
            times.append(isolated(seconds_to_load, folder, dtype))
    report.figure(work, "hashing", median(hashing), "s")
    for dtype, times in loading.items():
        report.figure(work, f"{OURS} {dtype}, verified load", median(times), "s")
        if size == RandomModel(ALL_LAYERS):
            ratio = median(times) / median(hashing)
            report.target(work, f"{dtype}, against hashing", ratio, at_most=2)


def agreement(report: Report, arguments: argparse.Namespace) -> None:
    """The reduced types against float32, on the demo's held-out tickets."""

    def decisions(dtype: Dtype) -> Iterator[Decision]:
        with open_ours(arguments, DEMO, dtype) as model:
            for row in tickets(500):
                team, urgent = row["questions"]["team"], row["questions"]["urgent"]
                asked = Choice(team["instructions"], team["criteria"]), Noul(urgent["instructions"])
                yield from model.score_many(row["state"], asked)

    exact = list(decisions("float32"))
    reduced: set[Dtype] = {"bfloat16", *our_dtypes(arguments)[1:]}
    for dtype in sorted(reduced):
        both = list(zip(exact, decisions(dtype), strict=True))
        same = 100 * sum(a.answer == b.answer for a, b in both) / len(both)
        gap = max(abs(p - b.probabilities[n]) for a, b in both for n, p in a.probabilities.items())
        work = f"{dtype} on {len(both):,} demo decisions"
        report.target(work, "same answer", same, at_least=99, unit="%")
        report.figure(work, "largest probability gap", gap, "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, choices=range(4, ALL_LAYERS + 1, 4), default=4)
    parser.add_argument("--narrow", action="store_true", help="an eighth of the width, throughout")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backend", choices=("torch", "mlx"), default="torch")
    parser.add_argument("--device", default="cpu", help="for torch, ours and the peer's")
    parser.add_argument("--int8-race", action="store_true", help="speed leaves out other dtypes")
    for flag in ("--llama-cpp", "--ik-llama-cpp"):
        parser.add_argument(flag, type=Path, metavar="FOLDER", help="its programs and libllama")
    add_models_flag(parser)
    sections = [speed, conversion, batches, profile, memory, longest, growing, scaling, load]
    run_sections("decisions", {each.__name__: each for each in [*sections, agreement]}, parser)


if __name__ == "__main__":
    main()
