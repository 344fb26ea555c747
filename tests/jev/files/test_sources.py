"""Any repository or folder: which commit, what vouches for it, and which protocol it follows."""

import hashlib
import json
import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

import jevstyle
from jevstyle import FileAccessError, FormatError, InputError, VerificationError
from tests.jev.instruct import CHATML, write_instruct_model
from tests.jev.tiny import JEV, copy_release, edit_json, open_tiny, write_manifest
from tests.support import run_module, tamperings

NAME = "someone/tiny-instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
QUESTION = jevstyle.Choice("Which team?", ["billing", "shipping"])


@pytest.fixture
def folder(tmp_path):
    return write_instruct_model(tmp_path / "models" / "tiny")


@pytest.fixture
def commit(hub, folder):
    (folder / "modeling_evil.py").write_text("raise SystemExit")
    edit_json(folder / "config.json", auto_map={"AutoModel": "modeling_evil.Model"})
    return hub.publish(NAME, "main", folder)


def load(model=NAME, **options):
    return jevstyle.load(model, device="cpu", **options)


def test_a_repository_loads_at_one_commit_and_the_hub_vouches_for_each_file(hub, commit):
    model = load()
    assert (model.name, model.protocol, model.max_len) == (NAME, "chat", 4096)
    assert model.load_report.revision == commit
    assert model.load_report.trust == dict.fromkeys(FILES, "hub")
    fetched = {path for _, path in hub.requests if "/resolve/" in path}
    assert fetched == {f"/{NAME}/resolve/{commit}/{file}" for file in FILES}


@pytest.mark.parametrize("file", FILES)
def test_a_changed_download_is_refused(commit, file):
    root = jevstyle.download(NAME, backend="torch")
    for _ in tamperings((root / file).resolve()):
        with pytest.raises((VerificationError, FileNotFoundError), match=file):
            load(offline=True)
    assert load(offline=True).load_report.ok


def test_a_pickle_stays_at_its_commit_when_the_branch_moves(hub, folder, commit):
    model = load()
    stored = pickle.dumps(model)
    edit_json(folder / "tokenizer_config.json", chat_template="Hello. " + CHATML)
    hub.publish(NAME, later := "b" * 40, folder)
    branch = f"/api/models/{NAME}/revision/main"
    hub.files[branch] = hub.files[branch.replace("main", later)]
    assert (load().load_report.revision, load().identity != model.identity) == (later, True)
    hub.requests.clear()
    for again in (pickle.loads(stored), load(revision=commit)):
        assert (again.identity, again.load_report) == (model.identity, model.load_report)
        assert again.decide("It is late.", QUESTION) == model.decide("It is late.", QUESTION)
    assert not hub.requests


def test_without_a_hub_the_last_listing_serves_and_nothing_else_does(monkeypatch, hub, commit):
    with pytest.raises(FileNotFoundError, match=f"jevstyle download {NAME}"):
        load(offline=True)
    with pytest.raises(FileAccessError, match="cannot find someone/else at main"):
        load("someone/else")
    jevstyle.download(NAME, backend="torch")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load().load_report.revision == commit


def test_a_gated_repository_says_how_to_get_access(hub, commit):
    tree = f"/api/models/{NAME}/tree/{commit}"
    listed = json.loads(hub.files[tree][1])
    for entry in filter(lambda entry: "lfs" in entry, listed):
        entry["lfs"]["oid"] = "*" * 64
    hub.files[tree] = commit, json.dumps(listed).encode()
    with pytest.raises(FileAccessError, match=f"{NAME} is gated.*hf auth login"):
        load()


@pytest.mark.parametrize("status", [401, 429, 503])
def test_the_last_listing_serves_while_the_hub_is_down_or_busy(monkeypatch, commit, status):
    def fail(*arguments, **options):
        error = OSError(f"status {status}")
        error.response = SimpleNamespace(status_code=status)
        raise error

    jevstyle.download(NAME, backend="torch")
    monkeypatch.setattr("huggingface_hub.HfApi.model_info", fail)
    with pytest.raises(FileAccessError, match="401") if status == 401 else nullcontext():
        assert jevstyle.download(NAME, backend="torch").name == commit


def test_an_adapter_alone_is_refused_before_anything_is_fetched(hub, folder):
    (folder / "config.json").rename(folder / "adapter_config.json")
    hub.publish(NAME, "main", folder)
    with pytest.raises(FormatError, match=f"{NAME} holds an adapter without its base model"):
        load()
    assert not [path for _, path in hub.requests if "/resolve/" in path]


@pytest.mark.filterwarnings("ignore:nothing vouches")
def test_another_models_folder_may_be_called_bf16_or_hold_one_so_called(folder):
    (folder / "8bit").mkdir()
    assert load(folder).protocol == "chat"
    assert load(folder.rename(folder.with_name("bf16"))).protocol == "chat"


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(monkeypatch, hub, folder):
    monkeypatch.chdir(folder.parent.parent)
    with pytest.raises(FileNotFoundError, match="models has no folder tinny"):
        load("models/tinny")
    with pytest.raises(InputError, match="revision is for a repository"):
        load("demo", revision="main")
    assert not hub.requests


def test_a_folder_without_a_manifest_loads_and_says_that_nothing_vouches_for_it(folder):
    (folder / "manifest.json").write_text('{"of": "another tool"}')
    with pytest.warns(UserWarning, match="nothing vouches"):
        model = load(folder)
    assert (model.load_report.trust, model.load_report.ok) == (dict.fromkeys(FILES, "none"), False)
    assert pickle.loads(pickle.dumps(model)).identity == model.identity


def test_a_manifest_is_used_unless_it_is_turned_off(tmp_path):
    release = copy_release("torch", tmp_path)
    shard = release / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-2] + b"\0\0")
    with pytest.raises(VerificationError, match=shard.name):
        jevstyle.JevStyleDecision(release, "cpu")
    assert not open_tiny("torch", release, verify=False).load_report.ok


@pytest.mark.slow
def test_the_command_verifies_a_folder_too(tmp_path):
    release = copy_release("torch", tmp_path)
    edit_json(release / "config.json", note="changed")
    command = "jevstyle", "--model-dir", release, "--question", "Is it?"
    assert "config.json has" in run_module(*command).stderr
    assert json.loads(run_module(*command, "--no-verify").stdout)["answer"] in ("true", "false")


@pytest.fixture
def qwen35(tmp_path):
    folder = copy_release("torch", tmp_path)
    for name in ("readout_config.json", "manifest.json", "release_config.json"):
        (folder / name).unlink(missing_ok=True)
    (folder / "chat_template.jinja").write_text(CHATML)
    return folder


@pytest.mark.filterwarnings("ignore:nothing vouches")
def test_a_qwen35_that_could_be_a_fine_tune_needs_its_protocol(hub, qwen35):
    hub.publish("Qwen/Qwen3.5-tiny", "main", qwen35)
    hub.publish("someone/tuned", "main", qwen35)
    for model in (qwen35, "someone/tuned"):
        with pytest.raises(InputError, match="protocol="):
            load(model)
    stock, told = load("Qwen/Qwen3.5-tiny"), load(qwen35, protocol="chat")
    assert (
        stock.decide("It is late.", QUESTION).scores == told.decide("It is late.", QUESTION).scores
    )
    assert pickle.loads(pickle.dumps(told)).protocol == "chat"
    with pytest.raises(InputError, match="jev-style"):
        load(qwen35, protocol="jevstyle")


def test_a_jev_style_fine_tune_loads_from_any_repository_with_its_old_identity(hub):
    hub.publish("someone/jev", "v2", JEV / "torch")
    model = load("someone/jev", revision="v2")
    files = (
        "config.json",
        "tokenizer.json",
        *(f"model-0000{i}-of-00002.safetensors" for i in "12"),
    )
    digests = [hashlib.sha256((JEV / "torch" / file).read_bytes()).hexdigest() for file in files]
    assert model.protocol == "jev-style"
    assert model.identity == hashlib.sha256(" ".join(["blocks", *digests]).encode()).hexdigest()


def add_adapter(folder, layer, width):
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "target_modules": ["down_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    tensors = {
        f"base_model.model.model.layers.{index}.mlp.down_proj.lora_{name}.weight": (
            np.random.default_rng(0).normal(0, 0.2, shape).astype("f")
        )
        for index in range(layer)
        for name, shape in [("A", (2, width)), ("B", (width, 2))]
    }
    save_file(tensors, folder / "adapter_model.safetensors")


@pytest.mark.filterwarnings("ignore:nothing vouches")
def test_an_adapter_in_the_folder_is_applied_or_refused_and_never_ignored(folder, tmp_path):
    base = load(folder)
    add_adapter(folder, 2, 64)
    adapted = load(folder)
    assert adapted.identity != base.identity
    assert adapted.decide("Late.", QUESTION).scores != base.decide("Late.", QUESTION).scores
    (folder / "adapter_model.safetensors").rename(folder / "adapter_model.bin")
    with pytest.raises(FileNotFoundError, match="adapter_model.safetensors"):
        load(folder)
    (folder / "config.json").unlink()
    with pytest.raises(FormatError, match="without its base model"):
        load(folder)

    add_adapter(release := copy_release("torch", tmp_path), 1, 64)
    with pytest.raises(VerificationError, match="not listed in manifest.json"):
        load(release)


def test_another_tokenizer_than_the_release_names_is_refused(tmp_path):
    release = copy_release("torch", tmp_path, tokenizer_sha256="0" * 64)
    write_manifest(release)
    with pytest.raises(FormatError, match="not the tokenizer that"):
        load(release)
