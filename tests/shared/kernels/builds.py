"""Builds of the kernels that run in a process of their own: sanitized, by Clang, or for Arm."""

import ctypes
import platform
import shutil
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from _pinrun.kernels.native.build import VARIANTS, compile_library
from _pinrun.kernels.native.library import Checked, Constant, encode
from _pinrun.kernels.native.variants import runnable_variants

STRICT = ["-Werror"]
SANITIZED = [*STRICT, "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
ARM_GCC, ARM_CLANG = ["aarch64-linux-gnu-gcc"], ["clang", "--target=aarch64-linux-gnu"]
ARM_EMULATOR = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]

_BEST = VARIANTS[next(iter(runnable_variants()), "portable")]
_WIDE = 16, ["-Wno-psabi"]  # AVX-512's tiles and widths on plain vectors, which any processor runs

# The compiler, its checks, the variant, and what starts the program.
REMOTE = {
    "sanitized": (["cc"], SANITIZED, _BEST, []),
    "sanitized 16 lanes": (["cc"], SANITIZED, _WIDE, []),
    "clang": (["clang"], STRICT, _BEST, []),
    "emulated dotprod": (ARM_GCC, STRICT, VARIANTS["dotprod"], ARM_EMULATOR),
    "emulated portable": (ARM_GCC, STRICT, VARIANTS["portable"], ARM_EMULATOR),
    "emulated dotprod by clang": (ARM_CLANG, STRICT, VARIANTS["dotprod"], ARM_EMULATOR),
}


class RemoteLibrary:
    """A `Library` whose calls go to remote.c."""

    def __init__(self, process, lanes):
        self._process, self.lanes = process, lanes

    def run(self, kernel, *fields):
        fields = list(_flat(fields))
        message, buffers = [struct.pack("32sq", f"pinrun_{kernel}".encode(), len(fields) + 1)], []
        for field in (*fields, 1):
            if isinstance(field, Checked):
                buffers.append((field.tensor.data_ptr(), size := _span(field.tensor)))
                message += [struct.pack("q", size), ctypes.string_at(*buffers[-1]) if size else b""]
            else:
                message += [struct.pack("q", -1), encode([field])]
        self._process.stdin.write(b"".join(message))
        self._process.stdin.flush()
        assert self._process.stdout.read(1), f"the {kernel} kernel crashed; see its standard error"
        for address, size in buffers:
            ctypes.memmove(address, self._process.stdout.read(size), size)


def _flat(fields):
    for field in fields:
        yield from _flat(field.fields) if isinstance(field, Constant) else [field]


def _span(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


@contextmanager
def remote_library(name, folder):
    compiler, checks, (lanes, flags), launcher = REMOTE[name]
    needed = {compiler[0], *([launcher[0], *ARM_GCC] if launcher else [])}  # Clang links with it
    if platform.system() != "Linux" or not all(map(shutil.which, needed)):
        pytest.skip(f"needs Linux and {' and '.join(sorted(needed))}")
    library, program = folder / "kernels.so", folder / "remote"
    compile_library(library, lanes, [*flags, *checks], compiler)
    source = Path(__file__).with_name("remote.c")
    subprocess.run([*compiler, *checks, source, "-ldl", "-o", program], check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*launcher, program, library], **pipes) as process:
        yield RemoteLibrary(process, lanes)
    assert process.returncode == 0
