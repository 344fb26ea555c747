"""What every benchmark shares: fair timing, peak memory, the machine's limits and the report."""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar
from unittest import mock

import attrs
import psutil

RESULTS = Path("build/bench")
OURS = "pinrun"  # the names of our contestants start with it

_P = ParamSpec("_P")
_T = TypeVar("_T")


def race(
    contestants: Mapping[str, Callable[[], object]], *, rounds: int = 3, warm_up: bool = True
) -> dict[str, float]:
    """Each contestant's median seconds. They take turns, so a slow spell hits them all alike."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(warm_up + rounds):
        for name, run in contestants.items():
            times[name].append(timed(run)[0])
    return {name: statistics.median(taken[warm_up:]) for name, taken in times.items()}


def timed(run: Callable[[], _T]) -> tuple[float, _T]:
    time.sleep(0.05)  # the last contestant's threads spin for a moment before they sleep
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


@attrs.define
class Memory:
    """Resident megabytes of this process: before a block, and the most during it."""

    before: float
    peak: float

    @property
    def growth(self) -> float:
        return self.peak - self.before


@contextmanager
def watch_memory() -> Iterator[Memory]:
    """Sample every 5 ms. Use it inside `isolated`, where no earlier work has left free pages."""
    process, finished = psutil.Process(), threading.Event()
    memory = Memory(*[process.memory_info().rss / 1e6] * 2)

    def sample() -> None:
        while True:
            last = finished.wait(0.005)
            memory.peak = max(memory.peak, process.memory_info().rss / 1e6)
            if last:
                return

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield memory
    finally:
        finished.set()
        sampler.join()


def process_peak() -> float:
    """The most megabytes that this process has held. Linux's `ru_maxrss` counts its parent too."""
    if sys.platform == "linux":
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def children_peak() -> float:
    """The most megabytes that an ended child has held, if that is more than this process has."""
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e6


def isolated(function: Callable[_P, _T], *arguments: _P.args, **options: _P.kwargs) -> _T:
    """Call a module-level function in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def add_models_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models", type=Path, default=RESULTS / "models", help="kept for reuse")


def made_once(path: Path, write: Callable[[Path], object]) -> Path:
    """A file or folder that later runs reuse. One that was interrupted never gets its name."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            write(Path(scratch) / path.name)
            (Path(scratch) / path.name).rename(path)
    return path


@attrs.frozen
class Limit:
    """Work that runs as fast as the machine can. It joins a race, since that speed drifts too."""

    run: Callable[[], object]
    amount: float

    def rate(self, seconds: float) -> float:
        return self.amount / seconds


LIMIT = "the machine's limit"


def matmul_limit(dtype: str = "float32") -> Limit:
    """GFLOP of large matrix products, on the better of torch's kernel and ours."""
    import torch

    from _pinrun.kernels.device.choice import choose_engine
    from _pinrun.kernels.ops.linear import linear

    engine, weight, x = (
        choose_engine("cpu", dtype),
        torch.randn(3072, 2048),
        torch.randn(1024, 2048),
    )
    layers = {"ours": linear(engine, weight)}
    if dtype != "int8":
        layers["torch"] = linear(attrs.evolve(engine, matmul="torch"), weight)
    seconds = race({name: partial(layer, x) for name, layer in layers.items()}, rounds=5)
    best, times = layers[min(seconds, key=seconds.__getitem__)], 10
    gflop = times * 2 * len(x) * weight.numel() / 1e9
    return Limit(lambda: [best(x).shape for _ in range(times)], gflop)


def memory_limit() -> Limit:
    """GB that torch's threads read from an array that is larger than any cache."""
    import torch

    array, times = torch.ones(100_000_000), 10
    return Limit(lambda: [array.sum() for _ in range(times)], times * array.nbytes / 1e9)


@attrs.define
class Report:
    """Prints figures as they come, and keeps them to be saved."""

    entries: list[dict[str, object]] = attrs.field(factory=list)

    def figure(self, work: str, name: str, value: float, unit: str) -> None:
        """A measurement, such as one contestant's rate on one piece of work."""
        self.entries.append({"work": work, "name": name, "value": value, "unit": unit})
        shown = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        print(f"{work:<44} {name:<44} {shown:>9} {unit}", flush=True)

    def target(
        self,
        work: str,
        name: str,
        value: float,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        unit: str = "x",
    ) -> None:
        """A measurement that is held to a bound."""
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        bound = f">= {at_least:g}" if at_least is not None else f"<= {at_most:g}"
        self.figure(work, name, value, f"{unit} (target {bound}: {'met' if met else 'MISSED'})")
        self.entries[-1] |= {"unit": unit, "at_least": at_least, "at_most": at_most, "met": met}


def report_profile(report: Report, work: str, run: Callable[[], object]) -> None:
    """Each C kernel's share of the time. Torch's profiler does not see them."""
    from _pinrun.kernels.native.library import Field, Library

    spent, untimed = dict[str, float](), Library.run

    def timing(library: Library, kernel: str, *fields: Field) -> None:
        start = time.perf_counter()
        untimed(library, kernel, *fields)
        spent[kernel] = spent.get(kernel, 0) + time.perf_counter() - start

    with mock.patch.object(Library, "run", timing):
        whole, _ = timed(run)
    shares = {f"the {kernel} kernel": spent[kernel] for kernel in sorted(spent)}
    for name, taken in (shares | {"torch and Python": whole - sum(spent.values())}).items():
        report.figure(f"profile, {work}", name, 100 * taken / whole, "%")


Section = Callable[[Report, argparse.Namespace], None]


def run_sections(
    name: str, sections: Mapping[str, Section], parser: argparse.ArgumentParser
) -> None:
    """A benchmark's `main`: run the sections named on the command line, or all, and save each."""
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"no section {', '.join(sorted(unknown))}; there are {', '.join(sections)}")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for section in arguments.sections or sections:
        report, start = Report(), time.perf_counter()
        sections[section](report, arguments)
        (RESULTS / f"{name}-{section}.json").write_text(json.dumps(report.entries, indent=1))
        print(f"({name} {section} took {time.perf_counter() - start:.0f} s)", file=sys.stderr)
