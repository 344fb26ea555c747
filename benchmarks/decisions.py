"""Decisions on random weights of the 2B's shape: `python -m benchmarks.decisions [SECTION ...]`.

Rates are those of the whole model: with fewer than 24 layers, they are scaled down to match.
On a Mac, `--backend mlx --device mps` times MLX against transformers on the same GPU.
"""

import argparse
import itertools
import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import attrs

from _pinrun.files.artifacts import describe
from benchmarks.decisions_workload import (
    ALL_LAYERS,
    DEMO,
    QUESTION_TOKENS,
    RandomModel,
    pieces,
)
from benchmarks.harness import (
    RESULTS,
    Memory,
    Report,
    isolated,
    race,
    report_profile,
    run_sections,
    watch_memory,
)
from jevstyle import Choice, DecisionModel, JevStyleDecision, JevStyleDecisionMLX, Noul
from jevstyle._pure.config import AttentionShape
from jevstyle._pure.render import BLOCK_SIZE

LONGEST = 25_600
LEAD_OVER_TRANSFORMERS = {"float32": 2.3, "bfloat16": 1.4}
SCORE_TOLERANCE = {"float32": 2e-4, "bfloat16": 0.5}  # those of the test vectors

_SEEDS = itertools.count(1)


def model_of(arguments: argparse.Namespace, *, narrow: bool = False) -> tuple[RandomModel, Path]:
    size = RandomModel(arguments.layers, narrow or arguments.narrow)
    return size, isolated(size.folder, arguments.models)


def open_ours(
    arguments: argparse.Namespace, folder: Path, dtype: str, *, verify: bool = False
) -> DecisionModel:
    reduced = dtype == "bfloat16"
    if arguments.backend == "mlx":
        return JevStyleDecisionMLX(
            folder, compute_dtype="bfloat16" if reduced else "float32", verify=verify
        )
    return JevStyleDecision(
        folder, arguments.device, "bfloat16" if reduced else "float32", verify=verify
    )


def blocks_of(tokens: int) -> list[int]:
    return [min(BLOCK_SIZE, tokens - start) for start in range(0, tokens, BLOCK_SIZE)]


def in_turn(run: Callable[[int], object], lengths: tuple[int, ...]) -> object:
    return [run(length) for length in lengths]


def decide_afresh(model: DecisionModel, tokens: int) -> object:
    """One question on a state that the model has not seen."""
    return model.score_pieces(pieces(model, tokens - QUESTION_TOKENS, seed=next(_SEEDS)))


def speed(dtype: str, report: Report, arguments: argparse.Namespace) -> None:
    """A new state and one question, at two lengths; then ten questions on a kept state."""
    from benchmarks.decisions_peers import Transformers, linear_layers_alone

    size, folder = model_of(arguments)
    ours = open_ours(arguments, folder, dtype)
    peer = Transformers(size, folder, ours, arguments.device, dtype)
    alone = linear_layers_alone(size, ours)

    def rate(tokens: int, seconds: float) -> float:
        return tokens / seconds * size.layers / ALL_LAYERS

    for tokens in (128, 1024):
        work = f"decisions, {tokens:,} tokens, {dtype}"
        (piece,) = pieces(ours, tokens - QUESTION_TOKENS)
        gap = math.dist(ours.score_pieces([piece])[0], peer.score(piece))
        if not gap <= SCORE_TOLERANCE[dtype]:
            raise SystemExit(f"{work}: our scores are {gap} from those of transformers")
        contestants: dict[str, Callable[[], object]] = {
            "pinrun": partial(decide_afresh, ours, tokens),
            "transformers": partial(peer.score, piece),
            "linear layers alone": partial(alone, tokens),
        }
        kept = {}
        if tokens == 128:
            # We read the state apart from its question, so that a kept one gives the same bits.
            parts = tokens - QUESTION_TOKENS, QUESTION_TOKENS
            contestants["linear layers alone, in two passes"] = partial(in_turn, alone, parts)
        else:
            ten = pieces(ours, tokens - QUESTION_TOKENS, questions=10)
            kept["ten"] = partial(ours.score_pieces, ten)
        rounds = arguments.rounds * (3 if tokens == 128 else 1)
        seconds = race(contestants | kept, rounds=rounds, warm_up=False)

        for name in contestants:
            report.figure(work, name, rate(tokens, seconds[name]), "tokens/s")
        report.figure(work, "distance between our scores and theirs", gap, "logits")
        lead = seconds["transformers"] / seconds["pinrun"]
        report.target(work, "against transformers", lead, at_least=LEAD_OVER_TRANSFORMERS[dtype])
        ceiling = seconds["transformers"] / seconds["linear layers alone"]
        report.figure(work, "linear layers alone against transformers", ceiling, "x")
        share = seconds["linear layers alone"] / seconds["pinrun"]
        report.target(work, "share of linear layers alone", 100 * share, at_least=80, unit="%")
        if ours.backend == "torch" and ours.device == "cpu":
            report.figure(work, "transformers' time in linear layers", 100 * peer.linear_share, "%")
        if kept:
            work = f"ten questions on a kept state, {dtype}"
            found = rate(10 * QUESTION_TOKENS, seconds["ten"])
            report.figure(work, "pinrun", found, "tokens/s")
            share = found / rate(tokens, seconds["pinrun"])
            report.target(work, "share of the 1,024-token rate", 100 * share, at_least=85, unit="%")


def profile(report: Report, arguments: argparse.Namespace) -> None:
    if arguments.backend != "torch":
        return
    kinds = dict.fromkeys(("bmm", "solve"), "small products, mostly the delta rule's")
    kinds |= dict.fromkeys(("linear", "mm"), "large products")
    for dtype in LEAD_OVER_TRANSFORMERS:
        with open_ours(arguments, model_of(arguments)[1], dtype) as model:
            for tokens in (128, 1024):
                run = partial(decide_afresh, model, tokens)
                report_profile(report, f"{tokens:,} tokens, {dtype}", run, kinds)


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
    arguments: argparse.Namespace, folder: Path, dtype: str, state: int, questions: int, length: int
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
    total = 0
    for layer in size.architecture().layers:
        if isinstance(layer, AttentionShape):
            total += tokens * 2 * layer.key_heads * layer.head_size * 2
        else:
            recent = (layer.convolution_width - 1) * layer.channels
            state = layer.value_heads * layer.key_size * layer.value_size
            total += len(blocks_of(tokens)) * (recent + state) * 4
    return total / 1e6


def memory(report: Report, arguments: argparse.Namespace) -> None:
    """The longest decision, on all layers or else on one of each kind.

    Layers run one at a time, so those that are left out would add only what they keep.
    """
    size = RandomModel(ALL_LAYERS if arguments.layers == ALL_LAYERS else 2, arguments.narrow)
    folder = isolated(size.folder, arguments.models)
    work, state = f"a {LONGEST:,}-token decision, {size.layers} layers", LONGEST - QUESTION_TOKENS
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
    question, tokenizer = Noul("Is this urgent?"), model._parts.tokenizer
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


def load(report: Report, arguments: argparse.Namespace) -> None:
    size, folder = model_of(arguments)

    def opening(*, verify: bool) -> None:
        open_ours(arguments, folder, "float32", verify=verify).close()

    opening(verify=False)
    contestants: dict[str, Callable[[], object]] = {
        "verified": partial(opening, verify=True),
        "unverified": partial(opening, verify=False),
        "hashing": lambda: [describe(folder, file.name) for file in folder.iterdir()],
    }
    seconds = race(contestants, rounds=min(2, arguments.rounds), warm_up=False)
    work = f"decision model load, {size.layers} layers"
    for name, taken in seconds.items():
        report.figure(work, name, taken, "s")
    ratio = seconds["verified"] / (seconds["hashing"] + seconds["unverified"])
    report.target(work, "against hashing plus an unverified load", ratio, at_most=1.5)


def agreement(report: Report, arguments: argparse.Namespace) -> None:
    """bfloat16 against float32, on the demo's held-out tickets."""
    exact, reduced = (open_ours(arguments, DEMO, dtype) for dtype in ("float32", "bfloat16"))
    same, gaps = [], []
    for line in (DEMO / "tickets.jsonl").read_text("utf-8").splitlines()[:500]:
        row = json.loads(line)
        team, urgent = row["questions"]["team"], row["questions"]["urgent"]
        asked = Choice(team["instructions"], team["criteria"]), Noul(urgent["instructions"])
        decisions = (model.score_many(row["state"], asked) for model in (exact, reduced))
        for a, b in zip(*decisions, strict=True):
            same.append(a.answer == b.answer)
            gaps += [abs(p - b.probabilities[name]) for name, p in a.probabilities.items()]
    work = f"bfloat16 on {len(same):,} demo decisions"
    report.target(work, "same answer", 100 * sum(same) / len(same), at_least=99, unit="%")
    report.figure(work, "largest probability gap", max(gaps), "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, choices=range(4, ALL_LAYERS + 1, 4), default=4)
    parser.add_argument("--narrow", action="store_true", help="an eighth of the width, throughout")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--backend", choices=("torch", "mlx"), default="torch")
    parser.add_argument("--device", default="cpu", help="for torch, ours and the peer's")
    parser.add_argument("--models", type=Path, default=RESULTS / "models", help="kept for reuse")
    sections = {dtype: partial(speed, dtype) for dtype in LEAD_OVER_TRANSFORMERS}
    others = {each.__name__: each for each in (profile, memory, growing, scaling, load, agreement)}
    run_sections("decisions", {**sections, **others}, parser)


if __name__ == "__main__":
    main()
