import pytest
from hypothesis import HealthCheck, settings

from tests.support import LoopbackHub

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile("fuzz", settings.get_profile("quick"), max_examples=5000)
settings.load_profile("quick")


@pytest.fixture(params=["native", "torch", "accelerator"])
def engine_kind(request, monkeypatch):
    """Models loaded inside the test take each path in turn, whatever this machine has."""
    from tests.engines import make_engine

    monkeypatch.setattr(
        "_pinrun.kernels.device.choice.best_engine",
        lambda device, precision: make_engine(request.param, precision),
    )
    return request.param


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub on loopback, which the hub's client is pointed at, with an empty cache."""
    from huggingface_hub import constants

    with LoopbackHub() as server:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield server
