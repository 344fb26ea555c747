"""Compiling `c/` into one library for each kind of processor.

The build hook runs this file alone, so it imports only the standard library.
"""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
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
_OLDEST_MACOS = 11


def compiler_command() -> list[str]:
    """`CC`, or the usual compiler. Microsoft's has no vector types, so Windows needs MinGW-w64."""
    if named := os.environ.get("CC"):
        return [named] if shutil.which(named) else shlex.split(named)  # a path may have spaces
    return [next(filter(shutil.which, ["cc", "gcc", "clang"]), "cc")]


def target_of(compiler: Sequence[str]) -> str:
    """What it compiles for, such as `arm64-apple-darwin24.3.0` or `x86_64-w64-mingw32`."""
    return subprocess.check_output([*compiler, "-dumpmachine"], text=True).strip()


def variants_for(target: str) -> list[str]:
    if target.startswith(("x86_64", "amd64")):
        return ["avx512vnni", "avx512", "avx2", "portable"]
    return ["dotprod", "portable"] if target.startswith(("aarch64", "arm64")) else ["portable"]


def wheel_platform(target: str) -> str:
    """The libraries' own. Python's may name other processors, or a macOS that no tag has."""
    machine = "arm64" if target.startswith(("aarch64", "arm64")) else target.partition("-")[0]
    if "apple" in target:
        return f"macosx_{_OLDEST_MACOS}_0_{machine}"
    if _is_windows(target):
        return f"win_{machine.replace('x86_64', 'amd64')}"
    return re.sub("[-.]", "_", sysconfig.get_platform())


def _is_windows(target: str) -> bool:
    return "mingw" in target or "windows" in target


def _system_flags(target: str) -> list[str]:
    if target == "x86_64-w64-mingw32":
        # On Windows, GCC spills AVX vectors to a stack that it has not aligned (GCC bug 54412).
        return ["-static-libgcc", "-Wa,-muse-unaligned-vector-move"]
    if _is_windows(target):
        return []
    oldest = [f"-mmacosx-version-min={_OLDEST_MACOS}.0"] if "apple" in target else []
    return [*oldest, "-fPIC", "-fvisibility=hidden", "-lm"]


def compile_library(file: Path, lanes: int, flags: Sequence[str], compiler: Sequence[str]) -> None:
    """Raises `OSError` if there is no compiler, and `CalledProcessError` if it fails."""
    command = [
        *(*compiler, *_FLAGS.split(), *flags, f"-DLANES={lanes}"),
        *shlex.split(os.environ.get("CFLAGS", "")),
        *map(str, sorted(SOURCES.glob("*.c"))),
        *("-shared", *_system_flags(target_of(compiler)), "-o", str(file)),
    ]
    subprocess.run(command, check=True)


def build(folder: Path = LIBRARIES) -> list[Path]:
    """Compile every variant for the compiler's target."""
    target = target_of(compiler := compiler_command())

    def build_variant(name: str) -> Path:
        file = folder / f"{name}.{'dll' if _is_windows(target) else 'so'}"
        compile_library(file, *VARIANTS[name], compiler)
        return file

    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(build_variant, variants_for(target)))
