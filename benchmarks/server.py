"""`jevstyle serve` on the demo model, over loopback: its overhead, and its conduct under load."""

import argparse
import gzip
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from importlib.resources import files
from typing import Any

import psutil

import jevstyle
from benchmarks.harness import Report, run_sections

CLIENTS = 32
REQUESTS = 5000
ROUNDS = 500
# Requests that share a pass are rounded differently than one alone.
TOLERANCE = 1e-4
# Small enough to fill during the first requests, so that it does not look like a leak.
STATE_CACHE_BYTES = 4_000_000
TEAMS = ["billing", "shipping", "technical"]
QUESTION = {"type": "choice", "instructions": "Which team?", "criteria": dict.fromkeys(TEAMS)}
TICKETS = [
    json.loads(line)["state"]
    for line in (files("jevstyle") / "_demo/tickets.jsonl").read_text().splitlines()
]


def state_of(number: int) -> str:
    return f"Ticket {number}: {TICKETS[number % len(TICKETS)]}"


def body_of(number: int) -> bytes:
    return json.dumps({"state": state_of(number), "questions": {str(number): QUESTION}}).encode()


def malformed(number: int) -> tuple[bytes, str, str]:
    """A body, its content encoding and the error code that it must get."""
    good = body_of(number)
    kinds = [
        (good[:-1], "identity", "invalid_json"),
        (good.replace(b"Ticket", rb"\ud83d"), "identity", "invalid_json"),
        (good.replace(b"Ticket", b"\xff"), "identity", "invalid_encoding"),
        (good.replace(b"null", b"NaN"), "identity", "non_finite_number"),
        (good.replace(b"null", b"[" * 80 + b"]" * 80), "identity", "nesting_too_deep"),
        (good.replace(b"choice", b"essay"), "identity", "invalid_question"),
        (gzip.compress(good)[:-4], "gzip", "invalid_compressed_body"),
        (good, "br", "unsupported_content_encoding"),
    ]
    return kinds[number // 10 % len(kinds)]


@contextmanager
def serving() -> Iterator[tuple[psutil.Process, int]]:
    """The model is too small for a second thread, and the clients need the other core."""
    command = [sys.executable, "-m", "jevstyle", "serve", "--model", "demo", "--port", "0"]
    command += ["--device", "cpu", "--threads", "1", "--state-cache-bytes", str(STATE_CACHE_BYTES)]
    environment = {name: value for name, value in os.environ.items() if name != "JEVSTYLE_API_KEY"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stderr
            yield psutil.Process(process.pid), int(process.stderr.readline().rpartition(":")[2])
        finally:
            process.terminate()


def library() -> jevstyle.DecisionModel:
    """Set up as the server's is."""
    import torch

    torch.set_num_threads(1)
    return jevstyle.load("demo", device="cpu", state_cache_bytes=STATE_CACHE_BYTES)


def post(connection: HTTPConnection, body: bytes, encoding: str = "identity") -> Any:
    connection.request("POST", "/v1/systemone", body, {"Content-Encoding": encoding})
    return json.load(connection.getresponse())


def overhead(report: Report, arguments: argparse.Namespace) -> None:
    """One client. Each new state goes to the library and to the server in turn."""
    model, direct, remote = library(), [], []
    with serving() as (_, port), closing(HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        for number in range(ROUNDS):
            start = time.perf_counter()
            model.decide(state_of(number), "Which team?", TEAMS).to_dict()
            between = time.perf_counter()
            assert "answers" in post(client, body_of(number))
            remote.append((time.perf_counter() - between) * 1000)
            direct.append((between - start) * 1000)
    work = "one client, one question"
    report.figure(work, "library call, median", statistics.median(direct), "ms")
    report.figure(work, "request, median", statistics.median(remote), "ms")
    extra = statistics.median(b - a for a, b in zip(direct, remote, strict=True))
    report.target(work, "overhead, median", extra, at_most=3, unit="ms")


def load(report: Report, arguments: argparse.Namespace) -> None:
    """Every tenth request is malformed. Every answer is checked against the library's."""
    responses: dict[int, Any] = {}
    megabytes: list[float] = []

    def client(first: int) -> None:
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            for number in range(first, REQUESTS, CLIENTS):
                request = (body_of(number), "identity") if number % 10 else malformed(number)[:2]
                responses[number] = post(connection, *request)
                if first == 0:
                    megabytes.append(server.memory_info().rss / 1e6)

    with serving() as (server, port), ThreadPoolExecutor(CLIENTS) as pool:
        start = time.perf_counter()
        list(pool.map(client, range(CLIENTS)))
        seconds = time.perf_counter() - start

    model = library()
    wrong = sum(not is_right(model, number, responses[number]) for number in range(REQUESTS))
    # The heap grows for a thousand requests or so, until it has held the largest batch.
    settled = megabytes[len(megabytes) // 2 :]
    work = f"{CLIENTS} clients, {REQUESTS:,} requests"
    report.figure(work, "throughput", REQUESTS / seconds, "requests/s")
    report.target(work, "wrong or crossed responses", wrong, at_most=0, unit="responses")
    for tenths in range(1, 11):
        resident = megabytes[len(megabytes) * tenths // 10 - 1]
        report.figure(work, f"resident memory after {tenths}0%", resident, "MB")
    report.target(
        work, "growth in the second half", max(settled) - settled[0], at_most=5, unit="MB"
    )


def batching(report: Report, arguments: argparse.Namespace) -> None:
    """The rate as clients are added. One client never shares a pass, so it is the baseline."""

    def client(numbers: range) -> None:
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            for number in numbers:
                assert "answers" in post(connection, body_of(number))

    rates: dict[int, list[float]] = {1: [], 4: [], CLIENTS: []}
    with serving() as (_, port), ThreadPoolExecutor(CLIENTS) as pool:
        for turn, clients in enumerate([*rates] * 3):
            numbers = range(turn * ROUNDS, (turn + 1) * ROUNDS)  # no state is in the cache
            start = time.perf_counter()
            list(pool.map(client, (numbers[first::clients] for first in range(clients))))
            rates[clients].append(ROUNDS / (time.perf_counter() - start))
    medians = {clients: statistics.median(runs) for clients, runs in rates.items()}
    work = "new states, one question"
    for clients, rate in medians.items():
        report.figure(work, f"{clients} at a time, median", rate, "requests/s")
    report.figure(work, f"{CLIENTS} at a time against 1", medians[CLIENTS] / medians[1], "x")


def is_right(model: jevstyle.DecisionModel, number: int, response: Any) -> bool:
    if number % 10 == 0:
        return bool(response.get("error", {}).get("code") == malformed(number)[2])
    expected = model.decide(state_of(number), "Which team?", TEAMS).probabilities
    given = response.get("answers", {}).get(str(number), {}).get("probabilities", {})
    return all(abs(given.get(team, math.inf) - p) <= TOLERANCE for team, p in expected.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    run_sections("server", {"overhead": overhead, "load": load, "batching": batching}, parser)
