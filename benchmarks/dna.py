"""DNA1 and DCR2 at the published sizes, on random weights: `python -m benchmarks.dna`.

Name each line-protocol program to race with `--runtime`, or for DCR2 with `--dcr2-runtime`. The
targets are set against the last, which should be the C runtime built with `-ffast-math`.
"""

import argparse
import hashlib
import json
import os
import shutil
import tempfile
import threading
import time
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import torch

from _pinrun.options import Dtype
from benchmarks.dna_models import FULL_SIZE, agreement, random_ids, write_checkpoint, write_dcr2
from benchmarks.harness import (
    LIMIT,
    Report,
    children_peak,
    isolated,
    matmul_limit,
    memory_limit,
    process_peak,
    race,
    run_sections,
    watch_memory,
)
from dnaexport import DnaExporter, DnaRuntime, Sampling
from dnaexport._files.folder import DEMO_FILES, in_directory
from dnaexport._files.reader import read_dimensions
from dnaexport._network.diskchat import DiskChat
from dnaexport._network.loading import engine_for, load_model
from dnaexport._network.replay import differences
from dnaexport._pure.formats import tensor_shapes
from dnaexport._tasks.line_client import Client, running

DTYPES: tuple[Dtype, ...] = ("float32", "bfloat16", "int8")
DECODING_TARGETS = {"float32": 1.1, "int8": 2.8}
DECODED, PROMPT, LONG_RUN = 20, 512, 5000
# A peer that feeds a prompt token by token takes half a minute for all of it.
PEER_PROMPT = 16
TOKENIZER = DEMO_FILES.folder / "tokenizer.json"

LAYER_WEIGHTS = sum(
    shape[0] * shape[1]
    for key, shape in tensor_shapes(FULL_SIZE).items()
    if key.startswith("blocks.") and len(shape) == 2
)


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    """A checkpoint and its export, made once and deleted at exit."""
    folder = tempfile.TemporaryDirectory(prefix="dna-bench-")
    isolated(write_checkpoint, Path(folder.name, "checkpoint.pt"))
    write_tokenizer(Path(folder.name, TOKENIZER.name))
    export_to(Path(folder.name), "export")
    return folder


def write_tokenizer(file: Path) -> None:
    """The demo's, filled up to the model's size with tokens that no text has."""
    document = json.loads(TOKENIZER.read_bytes())
    tokens = document["model"]["vocab"]
    tokens |= {f"<{index}>": index for index in range(len(tokens), FULL_SIZE.vocabulary)}
    file.write_text(json.dumps(document))


def exported() -> Path:
    return Path(scratch().name, "export")


def export_to(root: Path, name: str) -> None:
    shutil.rmtree(root / name, ignore_errors=True)
    exporter = DnaExporter.from_checkpoint(root / "checkpoint.pt")
    exporter.export(root / name, tokenizer=root / TOKENIZER.name)


def model_files(folder: Path) -> tuple[Path, Path, float | None]:
    files = in_directory(folder, verify=False)
    return folder / files.controller, folder / files.table, files.load_scale()


def load(folder: Path, dtype: str) -> DiskChat:
    controller, table, scale = model_files(folder)
    return load_model(controller, table, engine_for("cpu", dtype), scale=scale)[0]


def decode(model: DiskChat, count: int) -> None:
    state, token = model.initial_state, 1
    for _ in range(count):
        state, logits = model.step(state, [token], 1)
        token = int(logits.argmax())


def peer_running(binary: Path, folder: Path) -> AbstractContextManager[Client]:
    controller, table, scale = model_files(folder)
    words = binary.absolute(), controller, table, scale or 1, torch.get_num_threads()
    return running(list(map(str, words)), read_dimensions(controller), timeout=180)


def peer_decode(peer: Client) -> None:
    if len(peer.generate(1, DECODED)) != DECODED:
        raise SystemExit("a peer stopped early, so its rate would be wrong")


def speed(report: Report, arguments: argparse.Namespace) -> None:
    race_peers(report, "DNA", exported(), arguments.runtime)


def dcr2(report: Report, arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(prefix="dcr2-bench-") as folder:
        isolated(write_dcr2, Path(folder))
        race_peers(report, "DCR2", Path(folder), arguments.dcr2_runtime)


def race_peers(report: Report, family: str, folder: Path, binaries: list[Path]) -> None:
    models = {dtype: load(folder, dtype) for dtype in DTYPES}
    ids, reading, multiplying = random_ids(PROMPT), memory_limit(), matmul_limit()
    with ExitStack() as stack:
        peers = {}
        for binary in binaries:
            peer = peers[binary.name] = stack.enter_context(peer_running(binary, folder))
            tokens = peer.generate(peer.prompt(ids[:8]), DECODED)
            if not all(d.rounding for d in differences(models["float32"], ids[:8], tokens)):
                raise SystemExit(f"{binary} gives other tokens than ours")
        decoding = race(
            {f"pinrun {dtype}": partial(decode, model, DECODED) for dtype, model in models.items()}
            | {name: partial(peer_decode, peer) for name, peer in peers.items()}
            | {LIMIT: reading.run},
            rounds=5,
        )
        prompting = race(
            {
                f"pinrun {dtype}": partial(m.step, m.initial_state, ids, 1)
                for dtype, m in models.items()
            }
            | {name: partial(peer.prompt, ids[:PEER_PROMPT]) for name, peer in peers.items()}
            | {LIMIT: multiplying.run},
        )
    gigabytes, gflops = reading.rate(decoding.pop(LIMIT)), multiplying.rate(prompting.pop(LIMIT))
    decodes = {name: DECODED / seconds for name, seconds in decoding.items()}
    prompts = {n: (PEER_PROMPT if n in peers else PROMPT) / s for n, s in prompting.items()}
    work, prompt_work = f"{family} decode", f"{family} prompt of {PROMPT} tokens"
    for title, rates in [(work, decodes), (prompt_work, prompts)]:
        for name, rate in rates.items():
            report.figure(title, name, rate, "tokens/s")
    ours = "pinrun float32"
    for peer_name in list(peers)[-1:]:
        for dtype, target in DECODING_TARGETS.items():
            ratio = decodes[f"pinrun {dtype}"] / decodes[peer_name]
            report.target(work, f"{dtype} against {peer_name}", ratio, at_least=target)
        ratio = prompts[ours] / prompts[peer_name]
        report.figure(prompt_work, f"float32 against {peer_name}", ratio, "x")
    report.figure(work, LIMIT, gigabytes, "GB/s")
    report.figure(prompt_work, LIMIT, gflops, "GFLOP/s")
    share = decodes[ours] * 4 * LAYER_WEIGHTS / 1e9 / gigabytes
    report.figure(work, "float32 layers, share of memory speed", 100 * share, "%")
    share = prompts[ours] * 2 * LAYER_WEIGHTS / 1e9 / gflops
    report.figure(prompt_work, "float32, share of matrix product speed", 100 * share, "%")


def hash_files(folder: Path) -> None:
    for file in folder.iterdir():
        with file.open("rb") as handle:
            hashlib.file_digest(handle, "sha256")


def copy_and_hash(source: Path, target: Path) -> None:
    """Like the export, the copy goes to an empty folder and is flushed to the disk."""
    shutil.rmtree(target, ignore_errors=True)
    for file in shutil.copytree(source, target).iterdir():
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())
    hash_files(target)


def export_heap(root: Path) -> float:
    """The most megabytes that an export adds, not counting pages of mapped files."""
    process, finished = psutil.Process(), threading.Event()

    def heap() -> float:
        memory = process.memory_info()
        return float(memory.rss - getattr(memory, "shared", 0)) / 1e6  # only Linux tells them apart

    def sample() -> None:
        while not finished.wait(0.005):
            samples.append(heap())

    samples = [heap()]
    threading.Thread(target=sample, daemon=True).start()
    export_to(root, "again")
    finished.set()
    return max(samples) - samples[0]


def export(report: Report, arguments: argparse.Namespace) -> None:
    root, work = exported().parent, "DNA export"
    seconds = race(
        {
            "export": partial(export_to, root, "again"),
            "copy and hash": partial(copy_and_hash, exported(), root / "copy"),
        },
        rounds=5,
    )
    for name, taken in seconds.items():
        report.figure(work, name, taken, "s")
    ratio = seconds["export"] / seconds["copy and hash"]
    report.target(work, "time against copy and hash", ratio, at_most=1.5)
    report.target(work, "heap beyond imports", isolated(export_heap, root), at_most=200, unit="MB")


def loading(report: Report, arguments: argparse.Namespace) -> None:
    seconds = race(
        {
            "verified": partial(DnaRuntime.from_directory, exported()),
            "unverified": partial(DnaRuntime.from_directory, exported(), verify=False),
            "hashing": partial(hash_files, exported()),
        },
        warm_up=False,
    )
    for name, taken in seconds.items():
        report.figure("DNA load", name, taken, "s")
    ratio = seconds["verified"] / (seconds["unverified"] + seconds["hashing"])
    report.target("DNA load", "verified against hashing plus unverified", ratio, at_most=1.5)


def prompt_cost(folder: Path, tokens: int) -> tuple[float, float]:
    model, ids = load(folder, "float32"), random_ids(tokens)
    with watch_memory() as memory:
        model.step(model.initial_state, ids[:PROMPT], 1)
        start = time.perf_counter()
        model.step(model.initial_state, ids, 1)
        return time.perf_counter() - start, memory.growth


def scaling(report: Report, arguments: argparse.Namespace) -> None:
    for tokens in (PROMPT, 10 * PROMPT):
        seconds, growth = isolated(prompt_cost, exported(), tokens)
        report.figure("DNA scaling", f"prompt of {tokens} tokens, time", seconds, "s")
        report.figure("DNA scaling", f"prompt of {tokens} tokens, memory", growth, "MB")


def our_peak(folder: Path, dtype: Dtype) -> float:
    runtime = DnaRuntime.from_directory(folder, dtype=dtype)
    list(runtime._model.decoder(Sampling()).tokens([1], DECODED))
    return process_peak()


def peer_peak(binary: Path, folder: Path) -> float:
    with peer_running(binary, folder) as peer:
        peer_decode(peer)
    return children_peak()


def memory(report: Report, arguments: argparse.Namespace) -> None:
    """Of a whole process that loads the model and decodes."""
    work = "DNA, peak memory"
    for dtype in DTYPES:
        report.figure(work, f"pinrun {dtype}", isolated(our_peak, exported(), dtype), "MB")
    for binary in arguments.runtime:
        report.figure(work, binary.name, isolated(peer_peak, binary, exported()), "MB")


def long_run(folder: Path, tokens: int) -> tuple[float, float]:
    """Resident megabytes beyond the imports, at the end and at the peak."""
    with watch_memory() as memory:
        runtime = DnaRuntime.from_directory(folder)
        decoder, rng = runtime._model.decoder(Sampling()), np.random.default_rng(0)
        while tokens > 0:  # new prompts, so that a loop cannot keep to a few rows of the table
            ids = rng.integers(FULL_SIZE.vocabulary, size=rng.integers(2, 100)).tolist()
            tokens -= len(list(decoder.tokens(ids, min(tokens, 100))))
    return psutil.Process().memory_info().rss / 1e6 - memory.before, memory.growth


def resident(report: Report, arguments: argparse.Namespace) -> None:
    end, peak = isolated(long_run, exported(), arguments.long_run)
    work, controller = f"DNA after {arguments.long_run} tokens", FULL_SIZE.controller_bytes / 1e6
    name = "resident beyond imports and controller"
    report.target(work, name, end - controller, at_most=100, unit="MB")
    report.figure(work, "the same at its peak", peak - controller, "MB")


def precision(report: Report, arguments: argparse.Namespace) -> None:
    encode = DnaRuntime.from_pretrained("demo")._tokenizer.encode_prompt
    texts = ["One day", "The capital of", "<|user|>\nTell me a story.</s><|assistant|>\n", "Mei"]
    for title, folder, prompts in [
        ("demo", DEMO_FILES.folder, [encode(text) for text in texts] * 16),
        ("random full size", exported(), [random_ids(4)]),
    ]:
        exact = load(folder, "float32")
        for dtype in DTYPES[1:]:
            count, same, gap = agreement(exact, load(folder, dtype), prompts)
            work = f"DNA {dtype}, {title}, {count} tokens"
            report.figure(work, "same top token as float32", 100 * same, "%")
            report.figure(work, "largest probability gap", gap, "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--runtime", "--dcr2-runtime"):
        parser.add_argument(flag, metavar="BINARY", type=Path, action="append", default=[])
    parser.add_argument("--long-run", metavar="TOKENS", type=int, default=LONG_RUN)
    sections = (speed, dcr2, export, loading, scaling, precision, memory, resident)
    run_sections("dna", {section.__name__: section for section in sections}, parser)
