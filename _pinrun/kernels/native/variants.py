"""Which build of the kernels this process uses. Finding out needs no torch."""

import ctypes
import os
from pathlib import Path

from _pinrun.checks import require_choice
from _pinrun.errors import PinrunError, UnavailableError
from _pinrun.kernels.native.build import LIBRARIES, VARIANTS

SETTING = "PINRUN_KERNELS"
NO_KERNELS = "torch"


def library_file(variant: str) -> Path:
    return LIBRARIES / f"{variant}.{'dll' if os.name == 'nt' else 'so'}"


def runnable_variants() -> list[str]:
    """Those that were built and that the processor can run, the fastest first."""
    try:
        can_run = ctypes.CDLL(str(library_file("portable"))).pinrun_can_run
    except OSError:
        return []
    return [name for name in VARIANTS if library_file(name).exists() and can_run(name.encode())]


def chosen_variant() -> str | None:
    """The one that `PINRUN_KERNELS` names, or else the fastest; `None` if none was built."""
    runnable = runnable_variants()
    if not (asked := os.environ.get(SETTING)):
        return next(iter(runnable), None)
    if require_choice(SETTING, asked, [*VARIANTS, NO_KERNELS]) not in [*runnable, NO_KERNELS]:
        raise UnavailableError(
            f"{SETTING} asks for {asked}, which this installation or processor lacks; "
            f"it can run {', '.join([*runnable, NO_KERNELS])}"
        )
    return asked


def describe() -> str:
    try:
        return chosen_variant() or "not built, so torch's slower operators"
    except PinrunError as error:
        return str(error)
