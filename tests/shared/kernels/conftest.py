import pytest

from _pinrun.kernels.native.build import VARIANTS
from _pinrun.kernels.native.library import Library
from _pinrun.kernels.native.variants import library_file, runnable_variants
from tests.shared.kernels.builds import REMOTE, remote_library

QUICK = ["accelerator", *runnable_variants()[:1]]
SLOW = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ["torch", "onednn", *runnable_variants()[1:], *REMOTE]
]


@pytest.fixture(scope="session", params=[*QUICK, *SLOW])
def form(request, tmp_path_factory):
    """The torch forms by name; each build that this processor runs; sanitized builds; and Arm."""
    if request.param in VARIANTS:
        yield Library(library_file(request.param), VARIANTS[request.param][0])
    elif request.param not in REMOTE:
        yield request.param
    else:
        with remote_library(request.param, tmp_path_factory.mktemp("kernels")) as remote:
            yield remote
