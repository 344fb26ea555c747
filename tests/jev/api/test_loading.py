"""The ways to load agree, pick the right backend, and can be repeated from a pickle."""

import copy
import inspect
import pickle
import shutil
import typing

import attrs
import pytest

import jevstyle
from jevstyle import JevStyleDecision, JevStyleDecisionMLX
from jevstyle._api import runtimes
from jevstyle._api.recipe import ModelOptions
from jevstyle._cli import main
from jevstyle._files.source import Source
from tests.jev.tiny import JEV, copy_release, open_tiny, pin_of
from tests.support import DATA

OPTIONS = {"max_len": 900, "temperature": 2.0, "category": "nli", "head_max": 500}
OPTIONS |= {"split_options": False, "order_free": True, "state_cache_bytes": 7}


def answer(model):
    return model.decide("My parcel is late.", "Which team?", ["billing", "shipping"])


@pytest.fixture
def on_a_mac(monkeypatch):
    monkeypatch.setattr(runtimes.sys, "platform", "darwin")
    monkeypatch.setattr(runtimes.platform, "machine", lambda: "arm64")


@pytest.mark.parametrize("way", [jevstyle.load, JevStyleDecision, JevStyleDecisionMLX])
def test_every_way_to_load_takes_every_option(way):
    if way is JevStyleDecisionMLX:
        pytest.importorskip("mlx.core")
    parameters = inspect.signature(way).parameters
    for_images = {"max_pixels", "image_root"} if way is JevStyleDecisionMLX else set()
    for field in attrs.fields(ModelOptions):
        assert field.name in for_images or parameters[field.name].default == field.default
    assert way("demo", **OPTIONS)._recipe.options == ModelOptions(**OPTIONS)
    assert typing.get_type_hints(way.__init__ if inspect.isclass(way) else way)


@pytest.mark.parametrize(
    ("given", "backend"),
    [({}, "mlx"), ({"device": "cpu"}, "torch"), ({"dtype": "int8"}, "torch")],
    ids=str,
)
@pytest.mark.parametrize("name", ["demo", "2b-v3"])
def test_on_a_mac_the_demo_takes_the_path_of_a_release(on_a_mac, name, given, backend):
    assert runtimes.RuntimeOptions(**given).choose(Source(model=name)).name == backend


def test_a_precision_puts_the_demo_on_mlx():
    pytest.importorskip("mlx.core")
    model = jevstyle.load("demo", precision="bf16")
    assert (model.backend, model.precision, answer(model).answer) == ("mlx", "bf16", "shipping")


def test_load_sets_the_threads_only_when_asked(monkeypatch):
    import torch

    asked = []
    monkeypatch.setattr(torch, "set_num_threads", asked.append)
    jevstyle.load("demo", backend="torch")
    pickle.loads(pickle.dumps(jevstyle.load("demo", threads=3)))
    assert asked == [3]


def test_a_command_pins_a_folder(capsys):
    words = ["--model-dir", str(JEV / "torch"), "--question", "q", "--manifest-sha256"]
    assert main([*words, pin_of(JEV / "torch/manifest.json")["sha256"]]) == 0
    assert main([*words, "0" * 64]) == 1
    assert "manifest.json has SHA-256" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_a_pickle_is_small_and_loads_the_same_model(backend, verify):
    model = open_tiny(backend, verify=verify, temperature=2.0, order_free=True)
    pickled = pickle.dumps(model)
    twin = pickle.loads(pickled)
    assert len(pickled) < 4000 and b"jevstyle._" not in pickled and b"_pinrun" not in pickled
    assert (type(twin), answer(twin)) == (type(model), answer(model))
    assert twin.load_report == model.load_report == pickle.loads(pickle.dumps(model.load_report))


def test_a_pickle_holds_its_calibration_and_not_the_file(tmp_path):
    fields = {"order_free": False, "temperature": 3.0, "threshold": 0.9, "max_error": 0.05}
    calibration = jevstyle.Calibration(
        model_identity=open_tiny("torch").identity, confidence=0.95, coverage=0.5, **fields
    )
    calibration.save(tmp_path / "calibration.json")
    model = open_tiny("torch", calibration=tmp_path / "calibration.json")
    (tmp_path / "calibration.json").unlink()
    assert pickle.loads(pickle.dumps(model)).calibration == calibration


@pytest.mark.parametrize("path", ["model-00001-of-00002.safetensors", "model.safetensors"])
def test_a_pickle_of_an_unverified_model_refuses_other_weights(path, tmp_path):
    folder = copy_release("torch", tmp_path)
    pickled = pickle.dumps(open_tiny("torch", folder))
    shutil.copy(folder / "model-00002-of-00002.safetensors", folder / path)
    with pytest.raises(jevstyle.VerificationError, match="are pinned|no longer holds"):
        pickle.loads(pickled)


class Router(JevStyleDecision):
    def __init__(self, team):
        self.team = team
        super().__init__("demo", "cpu")


def test_a_subclass_keeps_its_attributes_and_a_copy_shares_the_weights():
    router = Router("billing")
    assert pickle.loads(pickle.dumps(router)).team == "billing"
    copy.copy(router).close()
    with pytest.raises(jevstyle.UnavailableError, match="closed"):
        answer(router)


def test_a_stored_pickle_of_the_demo_loads():
    model = pickle.loads((DATA / "formats/jevstyle-model-v1.pickle").read_bytes())
    assert (model.name, model.order_free, answer(model).answer) == ("demo", True, "shipping")
