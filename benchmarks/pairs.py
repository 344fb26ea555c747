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
from _pinrun.kernels.hardware import has_bfloat16
from _pinrun.options import Dtype
from _pinrun.tokenizer import Tokenizer
from benchmarks import pairs_peers as peers
from benchmarks.harness import (
    LIMIT,
    Report,
    isolated,
    matmul_limit,
    race,
    report_profile,
    run_sections,
    watch_memory,
)
from benchmarks.pairs_agreement import agreement
from benchmarks.pairs_workload import (
    SHAPE,
    WORKLOADS,
    Release,
    make_pairs,
    product_gflop,
    release,
    text,
)
from bio2nl_runtime import PairClassifier
from bio2nl_runtime._network.gpt2 import Gpt2, Weights

Pairs = list[tuple[str, str]]

OURS = "pinrun"
PEERS: dict[str, Callable[[Release, str], peers.Peer]] = {
    "transformers": peers.transformers,
    "ONNX Runtime": lambda files, _: peers.onnx_runtime(files),
    "OpenVINO": peers.openvino,
}
BATCH_TOKENS = (256, 1024)
TOLERANCE = {"float32": 1e-4, "bfloat16": 0.1}


def ours(classifier: PairClassifier, pairs: Pairs) -> Tensor:
    return torch.tensor([result.log_probabilities for result in classifier.predict(pairs)])


def at_its_best(peer: peers.Peer, pairs: Pairs, expected: Tensor, dtype: str) -> partial[Tensor]:
    """The peer at its fastest batch size, checked to give our answers."""
    peers.predict(peer, pairs[:1], 1)
    seconds = {}
    for tokens in BATCH_TOKENS:
        start = time.perf_counter()
        answers = peers.predict(peer, pairs, tokens)
        seconds[tokens] = time.perf_counter() - start
        torch.testing.assert_close(answers, expected, rtol=0, atol=TOLERANCE[dtype])
    return partial(peers.predict, peer, pairs, min(seconds, key=seconds.__getitem__))


def throughput(report: Report, dtype: Dtype, names: list[str], rounds: int) -> None:
    classifier = release().load(dtype)
    engines = {name: PEERS[name](release(), dtype) for name in names}
    limit = matmul_limit(dtype)
    for workload in WORKLOADS:
        work, pairs = f"pairs, {workload}, {dtype}", make_pairs(workload)
        expected = ours(classifier, pairs)
        runs = {name: at_its_best(peer, pairs, expected, dtype) for name, peer in engines.items()}
        runs = {OURS: partial(ours, classifier, pairs), **runs}
        seconds = race({**runs, LIMIT: limit.run}, rounds=rounds, warm_up=False)
        gflops = limit.rate(seconds.pop(LIMIT))
        report.figure(work, LIMIT, gflops, "GFLOP/s")
        for name, taken in seconds.items():
            report.figure(work, name, len(pairs) / taken, "pairs/s")
        if not names:
            continue
        share = product_gflop(pairs) / seconds[OURS] / gflops
        report.figure(work, "share of the matrix-product limit", 100 * share, "%")
        best = min(seconds[name] for name in names if name != "transformers")
        report.target(work, "against the fastest runtime", best / seconds[OURS], at_least=1.2)
        if dtype == "float32":
            ratio = seconds["transformers"] / seconds[OURS]
            report.target(work, "against transformers", ratio, at_least=3)


def float32(report: Report, arguments: argparse.Namespace) -> None:
    throughput(report, "float32", list(PEERS), arguments.rounds)


def bfloat16(report: Report, arguments: argparse.Namespace) -> None:
    """Without the hardware, a race would only compare ways of doing without it."""
    if has_bfloat16(torch.device("cpu")):
        throughput(report, "bfloat16", ["transformers", "OpenVINO"], arguments.rounds)
    else:
        print("This CPU has no bfloat16, so the peers are left out and the target is not measured.")
        throughput(report, "bfloat16", [], arguments.rounds)


def profile(report: Report, _: argparse.Namespace) -> None:
    kinds = dict.fromkeys(("bmm", "softmax", "attention"), "attention")
    kinds |= dict.fromkeys(("linear", "mm"), "linear layers")
    for dtype in ("float32", "bfloat16"):
        classifier = release().load(dtype)
        for workload in WORKLOADS:
            run = partial(ours, classifier, make_pairs(workload))
            report_profile(report, f"{workload}, {dtype}", run, kinds)


def compare(report: Report, _: argparse.Namespace) -> None:
    """Against our rate on pairs of the same length that share nothing, in full batches."""
    classifier, rng = release().load(), random.Random(0)
    for tokens in (24, 128):
        query, *candidates = (text(rng, tokens) for _ in range(101))
        unshared = [(candidate, query) for candidate in candidates[: 1024 // tokens]]
        runs = {
            "compare": partial(classifier.compare, query, candidates),
            "pair by pair": partial(classifier.predict, unshared),
        }
        classifier.predict(unshared[:2])
        seconds = race(runs, rounds=3 if tokens < 100 else 2, warm_up=False)
        shared, plain = 100 / seconds["compare"], len(unshared) / seconds["pair by pair"]
        work = f"one query, 100 candidates of {tokens} tokens"
        report.figure(work, "compare", shared, "pairs/s")
        report.figure(work, "pair by pair", plain, "pairs/s")
        report.target(work, "compare against pair by pair", shared / plain, at_least=1.7)


def unverified_load(files: Release) -> tuple[Tokenizer, Gpt2]:
    data = (files.root / "tokenizer.json").read_bytes()
    state = torch.load(files.checkpoint, weights_only=True)["state_dict"]
    backbone = {name: state.pop(f"backbone.{name}") for name in SHAPE.shapes()}
    network = Gpt2(
        Weights(SHAPE, backbone, state["score.weight"]), torch.device("cpu"), torch.float32
    )
    return Tokenizer(data, "tokenizer.json", control_tokens=True), network


def load(report: Report, _: argparse.Namespace) -> None:
    files = release()
    runs: dict[str, Callable[[], object]] = {
        "verified": files.load,
        "unverified": partial(unverified_load, files),
        "hashing once": lambda: [
            *map(file_digest, [files.checkpoint, files.root / "tokenizer.json"])
        ],
    }
    seconds = race(runs, warm_up=False)
    for name, taken in seconds.items():
        report.figure("pair classifier load", name, taken, "s")
    ratio = seconds["verified"] / (seconds["unverified"] + seconds["hashing once"])
    report.target("pair classifier load", "verified against the other two", ratio, at_most=1.5)


def peak_megabytes(files: Release, name: str) -> float:
    """Of a whole process that loads a model and scores a full batch of proteins."""
    pairs = make_pairs("proteins")[:3]
    with watch_memory() as memory:
        if name == OURS:
            files.load().predict(pairs)
        else:
            peers.predict(PEERS[name](files, "float32"), pairs, max(BATCH_TOKENS))
    return memory.peak


def memory(report: Report, _: argparse.Namespace) -> None:
    for name in ("ONNX Runtime", "OpenVINO"):
        PEERS[name](release(), "float32")  # converts the model, which is not part of a run
    for name in (OURS, *PEERS):
        report.figure("pairs, peak memory", name, isolated(peak_megabytes, release(), name), "MB")


def seconds_and_peaks(files: Release) -> list[tuple[float, float]]:
    classifier, results = files.load(), []
    classifier.predict(make_pairs("sentences")[:8])
    for times in (1, 1, 10, 1, 1):  # short runs on both sides, against the machine's drift
        pairs = make_pairs("sentences", times)
        with watch_memory() as memory:
            start = time.perf_counter()
            classifier.predict(pairs)
            seconds = time.perf_counter() - start
        results.append((seconds, memory.peak))
    return results


def scaling(report: Report, _: argparse.Namespace) -> None:
    runs = isolated(seconds_and_peaks, release())
    more_seconds, higher_peak = runs.pop(2)
    seconds, peak = statistics.fmean(taken for taken, _ in runs), runs[0][1]
    report.figure("ten times the pairs", "time", more_seconds / seconds, "x")
    report.figure("ten times the pairs", "peak memory", higher_peak / peak, "x")


if __name__ == "__main__":
    sections = [float32, bfloat16, profile, compare, load, memory, scaling, agreement]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="of the races against peers")
    run_sections("pairs", {section.__name__: section for section in sections}, parser)
