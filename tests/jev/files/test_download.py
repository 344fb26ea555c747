"""Releases by name, from a hub on loopback that serves the tiny model at the real addresses."""

import pickle
import shutil

import attrs
import pytest

import jevstyle
from _pinrun.files.artifacts import Artifact
from jevstyle._api import runtimes
from jevstyle._cli import main
from jevstyle._files.pins import RELEASES
from tests.jev.tiny import (
    JEV,
    copy_release,
    edit_json,
    files_under,
    open_tiny,
    pin_of,
    write_manifest,
)
from tests.support import modules_loaded_by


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
    monkeypatch.setattr(runtimes, "native_backend", lambda: "mlx")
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
        FileNotFoundError, match="hf download chaoliangUNSW/.*-v4 .* `jevstyle download`"
    ):
        jevstyle.load("2b-v4", offline=True)
    assert hub.requests == []


@pytest.mark.parametrize("options", [{"backend": "torch"}, {"precision": "8bit"}], ids=str)
def test_a_download_is_all_that_an_offline_load_needs(hub, publish, options, tmp_path):
    if "precision" in options:
        pytest.importorskip("mlx.core")
    publish(options.get("backend", "mlx"))
    folder = jevstyle.download("2b-v3", cache_dir=tmp_path / "kept", **options)
    fetched = downloads(hub)
    hub.requests.clear()
    model = jevstyle.load("2b-v3", cache_dir=tmp_path / "kept", offline=True, **options)
    assert (model.load_report.folder, hub.requests) == (folder, [])
    assert fetched == sorted([*model.load_report.trust, "manifest.json"])


def test_a_download_verifies_the_weights(publish):
    publish("torch", lambda folder: (folder / "model-00002-of-00002.safetensors").write_text("x"))
    with pytest.raises(jevstyle.VerificationError, match="model-00002-of-00002.safetensors"):
        jevstyle.download("2b-v3", backend="torch")


@pytest.mark.slow
def test_a_download_needs_no_framework():
    code = f"import jevstyle; jevstyle.download('demo'); jevstyle.download({str(JEV / 'mlx')!r})"
    assert not modules_loaded_by(code) & {"torch", "mlx"}


def test_the_command_lists_and_downloads(publish, capsys):
    assert main(["download"]) == 0
    listed = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["2b-v4", "mlx", "a14bbe4d", "chaoliangUNSW/Jev-Style-2B-Decision-v4-MLX"] in listed
    publish("torch")
    assert main(["download", "2b-v3", "--backend", "torch", "--offline"]) == 1
    assert main(["download", "2b-v3", "--backend", "torch"]) == 0
    assert capsys.readouterr().out == f"{jevstyle.download('2b-v3', backend='torch')}\n"


def test_a_file_that_no_load_needs_can_be_fetched_and_verified_later(hub, publish):
    def add_a_tower(folder):
        (folder / "tower.bin").write_text("tower")
        write_manifest(folder)

    publish("torch", add_a_tower)
    model = pickle.loads(pickle.dumps(jevstyle.load("2b-v3", backend="torch")))
    assert "tower.bin" not in downloads(hub)
    assert model._recipe.folder.files.read("tower.bin") == b"tower"
    assert model.load_report.trust["tower.bin"] == "revision"


def test_a_pickled_release_is_fetched_again_and_held_to_the_same_configs(hub, publish, tmp_path):
    publish("torch")
    model = jevstyle.load("2b-v3", backend="torch", cache_dir=tmp_path / "kept")
    pickled = pickle.dumps(model)
    shutil.rmtree(tmp_path / "kept")
    assert pickle.loads(pickled).load_report == model.load_report

    def warm(folder):
        edit_json(folder / "readout_config.json", temperatures={"global": 2})
        write_manifest(folder)

    for folder in ("kept", "torch-release"):
        shutil.rmtree(tmp_path / folder)
    publish("torch", warm)
    with pytest.raises(jevstyle.VerificationError, match="readout_config.json"):
        pickle.loads(pickled)
