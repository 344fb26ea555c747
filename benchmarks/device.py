"""Check this machine's accelerators against the test vectors, and time them.

The report can be pasted into a bug. The exit status is 1 if anything failed, and 2 if there is no
accelerator to check.
"""

import argparse
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from importlib import metadata
from typing import TypeAlias
from unittest import mock

import torch

from _pinrun import __version__
from _pinrun.errors import PinrunError
from _pinrun.kernels.device import choice
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.device.hardware import resolve_device
from _pinrun.kernels.native import variants
from _pinrun.options import Dtype
from benchmarks import device_vectors as vectors
from benchmarks.decisions_workload import RandomModel, decide_afresh, open_ours
from benchmarks.device_vectors import Check
from benchmarks.harness import add_models_flag, race
from benchmarks.pairs_workload import WORKLOADS, make_pairs, release
from dnaexport._network.loading import load_model

MLX = "mlx"
DTYPES: tuple[Dtype, ...] = ("float32", "bfloat16")

Rate: TypeAlias = tuple[str, float, str]
Part: TypeAlias = Callable[[], Iterator[Check] | Iterator[Rate]]


def accelerators() -> list[str]:
    offered = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    with suppress(ImportError):
        import mlx.core as mx

        offered[MLX] = mx.default_device().type == mx.gpu
    return [name for name, is_there in offered.items() if is_there]


def versions() -> str:
    found = [f"pinrun {__version__}", f"Python {platform.python_version()}"]
    for name in ("torch", "mlx", "mlx-lm"):
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return f"{', '.join(found)}\n{platform.platform()}, CPU kernels: {variants.describe()}"


def describe(device: str) -> str:
    if device == MLX:
        import mlx.core as mx

        return f"{mx.default_device().type.name}, {mx.device_info().get('device_name')}"
    if (place := resolve_device(device)).type == "cuda":
        card = torch.cuda.get_device_properties(place)
        return f"{card.name}, {card.total_memory / 1e9:.0f} GB, CUDA {torch.version.cuda}"
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name}, {torch.get_num_threads()} threads"


def seconds(run: Callable[[], object]) -> float:
    """After one untimed run, in which a device plans for the shapes. Results come to the host."""
    return race({"": run}, rounds=3)[""]


def decision_rates(device: str, arguments: argparse.Namespace) -> Iterator[Rate]:
    size = RandomModel(4, arguments.narrow)
    place = argparse.Namespace(backend=MLX if device == MLX else "torch", device=device)
    name = "narrow decisions" if size.narrow else "2B decisions (4 layers, scaled)"
    for dtype in DTYPES:
        with open_ours(place, size.folder(arguments.models), dtype) as model:
            for tokens in (128, 1024):
                rate = size.rate(tokens, seconds(partial(decide_afresh, model, tokens)))
                yield f"{name}, {tokens:,} tokens, {dtype}", rate, "tokens/s"


def pair_rates(device: str, arguments: argparse.Namespace) -> Iterator[Rate]:
    count = 2 if arguments.narrow else None if device == "cpu" else 256  # enough to fill it
    for dtype in DTYPES:
        classifier = release(arguments.models).load(dtype, device)
        for workload in WORKLOADS:
            pairs = make_pairs(workload, count)
            rate = len(pairs) / seconds(partial(classifier.predict, pairs))
            yield f"pairs, {workload}, {dtype}", rate, "pairs/s"


def dna_rates(device: str) -> Iterator[Rate]:
    from benchmarks.dna import DECODED, decode, exported

    controller, codons = exported() / "ctrl_dna.bin", exported() / "codons.u8"
    for dtype in DTYPES:
        model, table = load_model(controller, codons, choice.choose_engine(device, dtype))
        with closing(table):
            rate = DECODED / seconds(partial(decode, model, DECODED))
        yield f"DNA decode, {dtype}", rate, "tokens/s"


def parts(device: str, arguments: argparse.Namespace) -> dict[str, Part]:
    checks: dict[str, Part] = {"decisions": vectors.decisions_on_mlx}
    rates: dict[str, Part] = {"timing decisions": partial(decision_rates, device, arguments)}
    if device != MLX:
        families = (vectors.decisions, vectors.pairs, vectors.dna)
        checks = {family.__name__: partial(family, device) for family in families}
        rates["timing pairs"] = partial(pair_rates, device, arguments)
        rates["timing dna"] = partial(dna_rates, device)
    return checks if arguments.vectors_only else checks | rates


def run_part(name: str, part: Part) -> bool:
    """Print its lines. An error is one more of them, so that the other parts still run."""
    passed = True
    try:
        for result in part():
            if isinstance(result, Check):
                passed &= result.passed
                line = f"{'ok' if result.passed else 'FAILED':<7}{result.name:<26}"
                line += f"largest gap {result.gap:<8.2g} of {result.tolerance:g} allowed"
                line += f", {result.cases} cases" + (
                    "" if result.passed else f", in {result.worst}"
                )
            else:
                line = "{:<7}{:<58}{:>10,.1f} {}".format("rate", *result)
            print(line, flush=True)
    except Exception as error:  # each kind of device fails in its own way
        print(f"FAILED {name}: {type(error).__name__}: {error}", flush=True)
        return False
    return passed


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help=f"one of torch's, or {MLX}; by default every accelerator")
    parser.add_argument("--as-accelerator", action="store_true", help="their code, even on a CPU")
    parser.add_argument("--vectors-only", action="store_true", help="time nothing")
    parser.add_argument("--narrow", action="store_true", help="smaller jobs, for a quick check")
    add_models_flag(parser)
    arguments = parser.parse_args(argv)
    print(versions())
    if not (devices := [arguments.device] if arguments.device else accelerators()):
        print("No accelerator was found (CUDA, MPS or Metal), so nothing was checked.")
        print("To check the processor instead, pass --device cpu.")
        return 2
    outcomes, manner = [], " as an accelerator" if arguments.as_accelerator else ""
    with ExitStack() as stack:
        if arguments.as_accelerator:
            batched = partial(Engine, bucketed=True)
            stack.enter_context(mock.patch.object(choice, "best_engine", batched))
        for device in devices:
            try:
                print(f"\n{device}{manner}: {describe(device)}")
            except (PinrunError, ImportError) as error:
                print(f"\nFAILED {device}: {error}")
                outcomes.append(False)
            else:
                outcomes += [run_part(*part) for part in parts(device, arguments).items()]
    print("\nEverything passed." if all(outcomes) else "\nSomething FAILED.")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
