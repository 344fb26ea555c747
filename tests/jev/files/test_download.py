"""Releases by name, from a hub on loopback that serves the tiny model at the real addresses."""

import attrs
import pytest

import jevstyle
from _pinrun.files.artifacts import Artifact
from jevstyle._api import load as _load
from jevstyle._files.pins import RELEASES
from tests.jev.tiny import copy_release, files_under, open_tiny, pin_of, write_manifest


@pytest.fixture
def publish(hub, tmp_path, monkeypatch):
    """Serve a copy as the 2B v3, with its weights and tokenizer pinned; return it to be edited."""

    def publish(backend, edit=lambda folder: None):
        folder, build = copy_release(backend, tmp_path), RELEASES["2b-v3"][backend]
        pinned = (p for p in files_under(folder) if p.endswith((".safetensors", "tokenizer.json")))
        pins = tuple(Artifact(path, **pin_of(folder / path)) for path in pinned)
        monkeypatch.setitem(RELEASES["2b-v3"], backend, attrs.evolve(build, artifacts=pins))
        edit(folder)
        hub.publish(build.repository.name, build.repository.revision, folder)

    return publish


def downloads(hub):
    return sorted(path.split("/", 5)[5] for method, path in hub.requests if method == "GET")


def test_a_release_is_downloaded_verified_and_then_reused(hub, publish):
    publish("torch", lambda folder: (folder / "runtime.py").write_text("never fetched"))
    model = jevstyle.load("2b-v3", device="cpu")
    assert model.decide("s", "q") == open_tiny("torch").decide("s", "q")
    assert model.load_report.revision == "5bad2d53ae04e832e2b30aa2a89bec76ec03deec"
    assert model.load_report.trust == {
        "readout_config.json": "revision",
        "config.json": "revision",
        "model.safetensors.index.json": "revision",
        "tokenizer.json": "digest",
        "model-00001-of-00002.safetensors": "digest",
        "model-00002-of-00002.safetensors": "digest",
    }
    assert downloads(hub) == sorted([*model.load_report.trust, "manifest.json"])
    hub.requests.clear()
    for offline in (False, True):
        assert jevstyle.load("2b-v3", device="cpu", offline=offline).identity == model.identity
    assert jevstyle.load(model.load_report.folder).identity == model.identity
    assert hub.requests == []


def test_apple_silicon_gets_mlx_and_only_one_precision(hub, publish, monkeypatch, tmp_path):
    pytest.importorskip("mlx.core")
    publish("mlx")
    monkeypatch.setattr(_load, "_native_backend", lambda: "mlx")
    model = jevstyle.load("2b-v3", cache_dir=tmp_path / "elsewhere")
    assert (model.backend, model.precision) == ("mlx", "bf16")
    assert model.load_report.folder.is_relative_to(tmp_path / "elsewhere")
    assert not [path for path in downloads(hub) if path.startswith("8bit")]


def test_a_precision_implies_mlx(publish):
    pytest.importorskip("mlx.core")
    publish("mlx")
    assert jevstyle.load("2b-v3", precision="8bit").precision == "8bit"


def test_a_manifest_cannot_vouch_for_other_weights(publish):
    def forge(folder):
        shard = folder / "model-00001-of-00002.safetensors"
        shard.write_bytes(shard.read_bytes()[:-2] + b"\0\0")
        write_manifest(folder)

    publish("torch", forge)
    with pytest.raises(jevstyle.VerificationError, match="model-00001-of-00002.safetensors"):
        jevstyle.load("2b-v3", backend="torch")


def test_a_cached_config_is_checked_again(publish):
    publish("torch")
    file = jevstyle.load("2b-v3", backend="torch").load_report.folder / "readout_config.json"
    file.resolve().chmod(0o644)
    file.write_bytes(file.read_bytes().replace(b"0.82", b"0.92"))
    with pytest.raises(jevstyle.VerificationError, match="readout_config.json"):
        jevstyle.load("2b-v3", backend="torch")


@pytest.mark.parametrize("backend", ["torch", "mlx"])
@pytest.mark.parametrize("name", RELEASES)
def test_the_real_pins_refuse_other_files(hub, name, backend, tmp_path):
    repository = RELEASES[name][backend].repository
    hub.publish(repository.name, repository.revision, copy_release(backend, tmp_path))
    with pytest.raises(jevstyle.VerificationError, match="tokenizer.json .* 19,989,325 are pinned"):
        jevstyle.load(name, backend=backend)


def test_offline_with_an_empty_cache(hub):
    with pytest.raises(
        FileNotFoundError, match="hf download chaoliangUNSW/Jev-Style-2B-Decision-v4"
    ):
        jevstyle.load("2b-v4", offline=True)
    assert hub.requests == []
