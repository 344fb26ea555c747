"""A new state and one question, in pinrun and in each peer.

They take turns. With all layers, each turn is a process of its own that loads its model again, so
only one is in memory at a time.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import attrs
import numpy as np

from _pinrun.options import Dtype
from benchmarks.decisions_workload import (
    ALL_LAYERS,
    RandomModel,
    decide_afresh,
    open_ours,
    our_dtypes,
    stored_tensors,
    token_ids,
)
from benchmarks.harness import OURS, Report, children_peak, isolated, process_peak, timed

if TYPE_CHECKING:
    from benchmarks.llama_cpp import LlamaCpp

LENGTHS = (128, 1024)
WARM_UP_TOKENS = 48
# Those of the test vectors. They have none for int8, which `benchmarks.accuracy` judges.
SCORE_TOLERANCE = {"float32": 2e-4, "bfloat16": 0.5}
# Random weights quantise worse than trained ones. A wrong conversion gives about 0.
LEAST_CORRELATION = {"Q8": 0.99, "Q4": 0.7, "IQ": 0.7}


@attrs.frozen
class Lap:
    """One decision: its time, its scores where they can be had, and its products' time alone."""

    seconds: float
    scores: list[float] | None = None
    products: float | None = None


Runner: TypeAlias = Callable[[int], Lap]
Contestant: TypeAlias = Callable[[], Runner]


def enter_ours(arguments: argparse.Namespace, folder: Path, dtype: Dtype) -> Runner:
    from benchmarks.decisions_peers import recording_products

    model = open_ours(arguments, folder, dtype)
    decide_afresh(model, WARM_UP_TOKENS)

    def run(tokens: int) -> Lap:
        decide = partial(decide_afresh, model, tokens)
        if (model.backend, dtype) != ("torch", "float32"):
            return Lap(*timed(decide))
        seconds, (scores, products) = timed(partial(recording_products, decide))
        return Lap(seconds, scores, timed(products)[0])

    return run


def enter_transformers(size: RandomModel, folder: Path, device: str, dtype: Dtype) -> Runner:
    from benchmarks.decisions_peers import Transformers

    model = Transformers(size, folder, device, dtype)
    model.decide(WARM_UP_TOKENS)
    return lambda tokens: Lap(*timed(partial(model.decide, tokens)))


def enter_llama_cpp(peer: "LlamaCpp", size: RandomModel, quantization: str) -> Runner:
    """It skips the last MLP, which would flatter a short model, so that time is put back."""
    from benchmarks.llama_cpp import best_settings

    file = peer.file(size, quantization)
    stretch = size.layers / ALL_LAYERS / size.share_without_last_mlp()
    best = {tokens: best_settings(peer, size.narrow, quantization, tokens) for tokens in LENGTHS}
    for tokens, settings in best.items():
        print(f"{peer.name} {quantization} reads {tokens:,} tokens best with", *settings)
    return lambda tokens: Lap(stretch * peer.seconds(file, tokens, best[tokens]))


def laps(run: Runner) -> list[tuple[int, Lap]]:
    """A short lap is cheap and noisy, so there are more of them."""
    short, long = LENGTHS
    return [(tokens, run(tokens)) for tokens in (short, long, short)]


def enter_and_run(enter: Contestant) -> list[tuple[int, Lap]]:
    return laps(enter())


def speed(report: Report, arguments: argparse.Namespace) -> None:
    from benchmarks.llama_cpp import named_builds

    size = RandomModel(arguments.layers, arguments.narrow)
    folder = isolated(size.folder, arguments.models)
    contestants: dict[str, Contestant] = {}
    dtypes: list[Dtype] = ["int8"] if arguments.int8_race else our_dtypes(arguments)
    for dtype in dtypes:
        contestants[f"{OURS} {dtype}"] = partial(enter_ours, arguments, folder, dtype)
        if dtype != "int8":
            enter = partial(enter_transformers, size, folder, arguments.device, dtype)
            contestants[f"transformers {dtype}"] = enter
    turns: dict[str, Callable[[], list[tuple[int, Lap]]]] = {
        name: partial(isolated, enter_and_run, enter)
        if size.layers == ALL_LAYERS
        else partial(laps, enter())
        for name, enter in contestants.items()
    }
    if not arguments.ik_llama_cpp:
        print("The fastest peer is left out: name the folder of a build with --ik-llama-cpp.")
    for peer, kind in named_builds(arguments):
        turns[f"{peer.name} {kind}"] = partial(laps, enter_llama_cpp(peer, size, kind))

    results: dict[int, dict[str, list[Lap]]] = {tokens: defaultdict(list) for tokens in LENGTHS}
    for _ in range(arguments.rounds):
        for name, turn in turns.items():
            for tokens, lap in turn():
                results[tokens][name].append(lap)
    for tokens, by_name in results.items():
        work = f"decisions, {tokens:,} tokens, {size}"
        seconds = {name: statistics.median(lap.seconds for lap in by_name[name]) for name in turns}
        for name, taken in seconds.items():
            report.figure(work, name, size.rate(tokens, taken), "tokens/s")
        report_leads(report, work, seconds)
        if not (exact := by_name.get(f"{OURS} float32")):
            continue
        if shares := [100 * lap.products / lap.seconds for lap in exact if lap.products]:
            name = "float32, share of our products alone"
            report.target(work, name, statistics.median(shares), at_least=90, unit="%")
        for name, (lap, *_) in by_name.items():
            if lap.scores and lap is not exact[0]:
                gap = float(np.abs(np.array(lap.scores) - exact[0].scores).max())
                if bound := SCORE_TOLERANCE.get(name.split()[-1]):
                    report.target(work, f"{name}, largest gap", gap, at_most=bound, unit="logits")
                else:
                    report.figure(work, f"{name}, largest gap", gap, "logits")


def report_leads(report: Report, work: str, seconds: dict[str, float]) -> None:
    builds = [name for name in seconds if "llama.cpp" in name]
    for dtype, peer, bound in [
        ("float32", "transformers float32", 1.35),
        ("int8", "transformers float32", 3),
        ("int8", min(builds, key=seconds.__getitem__, default=""), 2),
        ("bfloat16", "transformers bfloat16", 1.4),
    ]:
        if peer in seconds and (ours := seconds.get(f"{OURS} {dtype}")):
            report.target(work, f"{dtype} against {peer}", seconds[peer] / ours, at_least=bound)


def peak_of_transformers(size: RandomModel, folder: Path) -> float:
    enter_transformers(size, folder, "cpu", "float32")(LENGTHS[-1])
    return process_peak()


def peak_of_llama_cpp(peer: "LlamaCpp", file: Path) -> float:
    peer.read_unmapped(file, LENGTHS[-1])
    return children_peak()


def peer_peaks(
    arguments: argparse.Namespace, size: RandomModel, folder: Path
) -> Iterator[tuple[str, float]]:
    """The megabytes of a whole process that loads a peer and makes the longer decision."""
    from benchmarks.llama_cpp import named_builds

    yield "transformers float32", isolated(peak_of_transformers, size, folder)
    for peer, kind in named_builds(arguments):
        yield f"{peer.name} {kind}", isolated(peak_of_llama_cpp, peer, peer.file(size, kind))


def conversion(report: Report, arguments: argparse.Namespace) -> None:
    """That each build runs the same four layers. They attend causally, so here we do too."""
    from _pinrun.kernels.device.choice import choose_engine
    from benchmarks.llama_cpp import named_builds
    from jevstyle._network.backend import Block, SequenceGroup
    from jevstyle._network.torch import TorchBackend

    if not (builds := named_builds(arguments)):
        return
    size, ids = RandomModel(4, arguments.narrow), token_ids(64, seed=0)
    folder = size.folder(arguments.models)
    files, engine = sorted(folder.glob("*.safetensors")), choose_engine("cpu", "float32")
    ours = TorchBackend(size.architecture(), files, causal=True, engine=engine)
    (hidden,) = ours.run([SequenceGroup(Block(ids, [len(ids) - 1]))]).hidden
    ours.close()
    table = next(tensor for name, tensor in stored_tensors(size, folder) if "embed_tokens" in name)
    expected = table.float().numpy() @ hidden
    for peer, kind in builds:
        found = isolated(peer.logits, peer.file(size, kind), ids)
        work, correlation = f"{peer.name} {kind}", float(np.corrcoef(expected, found)[0, 1])
        report.figure(work, "correlation of its logits with ours", correlation, "")
        if not correlation >= LEAST_CORRELATION[kind[:2]]:
            raise SystemExit(f"{work} does not run the same model as we do")
