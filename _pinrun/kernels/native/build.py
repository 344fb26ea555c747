"""Compiling `c/` into one library for each kind of processor.

The build hook runs this file alone, so it imports only the standard library.
"""

import os
import platform
import shlex
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).parent / "c"
LIBRARIES = Path(__file__).parent / "lib"

_AVX2 = ["-mavx2", "-mfma"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mtune=skylake-avx512"]

# The fastest first: each variant's floats to a vector, and its flags.
VARIANTS: dict[str, tuple[int, list[str]]] = {
    "avx512vnni": (16, [*_AVX512, "-mavx512vnni", "-mprefer-vector-width=512"]),
    "avx512": (16, [*_AVX512, "-mprefer-vector-width=512"]),
    "avx2": (8, [*_AVX2, "-mtune=haswell"]),
    "dotprod": (4, ["-march=armv8.2-a+dotprod"]),
    "portable": (4, []),
}

# No -ffast-math: NaN must stay NaN, and sums must keep their order.
_FLAGS = "-std=gnu11 -O3 -ffp-contract=fast -fno-math-errno -fno-strict-aliasing -Wall -Wextra"


def variants_for(machine: str) -> list[str]:
    if machine.lower() in ("x86_64", "amd64"):
        return ["avx512vnni", "avx512", "avx2", "portable"]
    return ["dotprod", "portable"] if machine.lower() in ("aarch64", "arm64") else ["portable"]


def compile_library(
    file: Path, lanes: int, flags: Sequence[str], *, compiler: str | None = None
) -> None:
    """Raises `OSError` if there is no compiler, and `CalledProcessError` if it fails."""
    command = [
        *shlex.split(compiler or os.environ.get("CC", "cc")),
        *_FLAGS.split(),
        *flags,
        *shlex.split(os.environ.get("CFLAGS", "")),
        *("-shared", "-fPIC", "-fvisibility=hidden", f"-DLANES={lanes}"),
        *map(str, sorted(SOURCES.glob("*.c"))),
        *("-lm", "-o", str(file)),
    ]
    subprocess.run(command, check=True)


def build(folder: Path = LIBRARIES) -> list[Path]:
    """Compile every variant for this machine's architecture."""

    def build_variant(name: str) -> Path:
        compile_library(file := folder / f"{name}.so", *VARIANTS[name])
        return file

    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(build_variant, variants_for(platform.machine())))
