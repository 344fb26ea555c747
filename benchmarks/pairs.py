"""Pairs per second, memory and load time of `PairClassifier`, at the published models' size.

python -m benchmarks.pairs [SECTION ...]
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from _pinrun.files.artifacts import file_digest
from _pinrun.kernels.device.choice import choose_engine
from _pinrun.kernels.device.hardware import has_bfloat16
from _pinrun.options import Dtype
from _pinrun.tokenizer import Tokenizer
from benchmarks import pairs_peers as peers
from benchmarks.harness import (
    LIMIT,
    OURS,
    Report,
    add_models_flag,
    isolated,
    matmul_limit,
    process_peak,
    race,
    report_profile,
    run_sections,
    timed,
    watch_memory,
)
from benchmarks.pairs_agreement import agreement
from benchmarks.pairs_workload import (
    SHAPE,
    WORKLOADS,
    RandomModel,
    make_pairs,
    product_gflop,
    release,
    text,
)
from bio2nl_runtime import PairClassifier
from bio2nl_runtime._files.gpt2_weights import Gpt2Weights
from bio2nl_runtime._network.gpt2 import Gpt2

Pairs = list[tuple[str, str]]

PEERS: dict[str, Callable[[RandomModel, str], peers.Peer]] = {
    "transformers": peers.transformers,
    "ONNX Runtime": peers.onnx_runtime,
    "OpenVINO": peers.openvino,
}
Contestant = tuple[str, Dtype]
EXACT: list[Contestant] = [(name, "float32") for name in (OURS, *PEERS)]
INT8: list[Contestant] = [(OURS, "int8"), ("ONNX Runtime", "int8")]
BFLOAT16: list[Contestant] = [(name, "bfloat16") for name in (OURS, "transformers", "OpenVINO")]
BATCH_TOKENS = (256, 1024)
# Of a log-probability. The last only tells a wrong graph from a coarse one; the gaps are reported.
TOLERANCE = {"float32": 1e-4, "bfloat16": 0.1, "int8": 1}


def ours(classifier: PairClassifier, pairs: Pairs) -> Tensor:
    return torch.tensor([result.log_probabilities for result in classifier.predict(pairs)])


def variants(files: RandomModel, name: str, dtype: Dtype) -> list[Callable[[Pairs], Tensor]]:
    """The ways in which a contestant can run: for a peer, one for each batch size."""
    if name == OURS:
        return [partial(ours, files.load(dtype))]
    peer = PEERS[name](files, dtype)
    return [partial(peers.predict, peer, batch_tokens=tokens) for tokens in BATCH_TOKENS]


def speed(report: Report, arguments: argparse.Namespace) -> None:
    """One race for all. Before it, each is checked, and a peer's best batch size is found."""
    files, limit, contestants = release(arguments.models), matmul_limit(), EXACT + INT8
    if has_bfloat16(torch.device("cpu")):
        contestants += BFLOAT16
    else:
        print("This CPU has no bfloat16, so that race is left out.")
    ways = {(name, dtype): variants(files, name, dtype) for name, dtype in contestants}
    for workload in WORKLOADS:
        work, pairs = f"pairs, {workload}", make_pairs(workload, arguments.pairs)
        runs: dict[str, Callable[[], object]] = {}
        expected = None
        for (name, dtype), own in ways.items():
            own[0](pairs[:1])
            trials = {way: timed(partial(way, pairs)) for way in own}
            best = min(own, key=lambda way: trials[way][0])
            expected = trials[best][1] if expected is None else expected
            gap = (trials[best][1] - expected).abs().max().item()
            if not gap <= TOLERANCE[dtype]:
                raise SystemExit(f"{work}: {name} in {dtype} is {gap} from our float32 answers")
            report.figure(work, f"{name} {dtype}, largest gap", gap, "")
            runs[f"{name} {dtype}"] = partial(best, pairs)
        seconds = race({**runs, LIMIT: limit.run}, rounds=arguments.rounds, warm_up=False)
        gflops = limit.rate(seconds.pop(LIMIT))
        for name, taken in seconds.items():
            report.figure(work, name, len(pairs) / taken, "pairs/s")
        report.figure(work, LIMIT, gflops, "GFLOP/s")
        share = product_gflop(pairs) / seconds[f"{OURS} float32"] / gflops
        report.figure(work, "float32, share of that limit", 100 * share, "%")
        report_leads(report, work, seconds)


def report_leads(report: Report, work: str, seconds: dict[str, float]) -> None:
    fastest = min("ONNX Runtime float32", "OpenVINO float32", key=seconds.__getitem__)
    for dtype, peer, bound in [
        ("float32", fastest, 1.2),
        ("int8", fastest, 2.4),
        ("int8", "ONNX Runtime int8", 1.25),
        ("bfloat16", "OpenVINO bfloat16", 1.2),
    ]:
        if peer in seconds:
            lead = seconds[peer] / seconds[f"{OURS} {dtype}"]
            report.target(work, f"{dtype} against {peer}", lead, at_least=bound)


def profile(report: Report, arguments: argparse.Namespace) -> None:
    for dtype in ("float32", "int8"):
        classifier = release(arguments.models).load(dtype)
        for workload in WORKLOADS:
            pairs = make_pairs(workload, arguments.pairs)
            classifier.predict(pairs[:1])
            report_profile(report, f"{workload}, {dtype}", partial(classifier.predict, pairs))


def compare(report: Report, arguments: argparse.Namespace) -> None:
    """Against our rate on pairs of the same length that share nothing, in full batches."""
    classifier, rng = release(arguments.models).load(), random.Random(0)
    for tokens in (24, 128):
        query, *candidates = (text(rng, tokens) for _ in range(1 + (arguments.pairs or 100)))
        unshared = [(candidate, query) for candidate in candidates[: 1024 // tokens]]
        runs = {
            "compare": partial(classifier.compare, query, candidates),
            "pair by pair": partial(classifier.predict, unshared),
        }
        classifier.predict(unshared[:2])
        seconds = race(runs, rounds=min(2, arguments.rounds), warm_up=False)
        shared, plain = (
            len(candidates) / seconds["compare"],
            len(unshared) / seconds["pair by pair"],
        )
        work = f"one query, {len(candidates)} candidates of {tokens} tokens"
        report.figure(work, "compare", shared, "pairs/s")
        report.figure(work, "pair by pair", plain, "pairs/s")
        report.target(work, "compare against pair by pair", shared / plain, at_least=1.7)


def unverified_load(files: RandomModel) -> tuple[Tokenizer, Gpt2]:
    data = (files.root / "tokenizer.json").read_bytes()
    state = torch.load(files.checkpoint, weights_only=True)["state_dict"]
    backbone = {name: state.pop(f"backbone.{name}") for name in SHAPE.shapes()}
    weights = Gpt2Weights(SHAPE, backbone, state["score.weight"])
    network = Gpt2(weights, choose_engine("cpu", "float32"))
    return Tokenizer(data, "tokenizer.json", control_tokens=True), network


def load(report: Report, arguments: argparse.Namespace) -> None:
    files = release(arguments.models)
    runs: dict[str, Callable[[], object]] = {
        "verified": files.load,
        "unverified": partial(unverified_load, files),
        "hashing once": lambda: [
            *map(file_digest, [files.checkpoint, files.root / "tokenizer.json"])
        ],
    }
    seconds = race(runs, rounds=arguments.rounds, warm_up=False)
    for name, taken in seconds.items():
        report.figure("pair classifier load", name, taken, "s")
    ratio = seconds["verified"] / (seconds["unverified"] + seconds["hashing once"])
    report.target("pair classifier load", "verified against the other two", ratio, at_most=1.5)


def peak_megabytes(files: RandomModel, name: str, dtype: Dtype) -> float:
    """Of a whole process that loads a model and scores a full batch of proteins."""
    variants(files, name, dtype)[-1](make_pairs("proteins")[:3])
    return process_peak()


def memory(report: Report, arguments: argparse.Namespace) -> None:
    files = release(arguments.models)
    for name, dtype in EXACT + INT8:
        if name not in (OURS, "transformers"):
            PEERS[name](files, dtype)  # converts the model, which is not part of a run
        peak = isolated(peak_megabytes, files, name, dtype)
        report.figure("pairs, peak memory", f"{name} {dtype}", peak, "MB")


def seconds_and_peaks(files: RandomModel, count: int | None) -> list[tuple[float, float]]:
    classifier, results = files.load(), []
    classifier.predict(make_pairs("sentences")[:8])
    for times in (1, 1, 10, 1, 1):  # short runs on both sides, against the machine's drift
        pairs = make_pairs("sentences", count) * times
        with watch_memory() as memory:
            start = time.perf_counter()
            classifier.predict(pairs)
            seconds = time.perf_counter() - start
        results.append((seconds, memory.peak))
    return results


def scaling(report: Report, arguments: argparse.Namespace) -> None:
    runs = isolated(seconds_and_peaks, release(arguments.models), arguments.pairs)
    more_seconds, higher_peak = runs.pop(2)
    seconds, peak = statistics.fmean(taken for taken, _ in runs), runs[0][1]
    report.figure("ten times the pairs", "time", more_seconds / seconds, "x")
    report.figure("ten times the pairs", "peak memory", higher_peak / peak, "x")


if __name__ == "__main__":
    sections = [speed, profile, compare, load, memory, scaling, agreement]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pairs", type=int, help="this many in each job, for a quick check")
    add_models_flag(parser)
    run_sections("pairs", {section.__name__: section for section in sections}, parser)
