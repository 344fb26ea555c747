"""A model loads only if its files are the pinned ones and hold what the catalog says."""

import json
import os
import pickle
from pathlib import Path

import pytest
import torch

from bio2nl_runtime import (
    FileAccessError,
    FormatError,
    InputError,
    LanguageModel,
    PairClassifier,
    PinrunError,
    Study,
    UnavailableError,
    VerificationError,
    download,
)
from bio2nl_runtime._files import catalog_files
from tests.bio2nl.support import (
    CASES,
    CLASSIFIER,
    LANGUAGE_MODEL,
    PAIRS,
    TINY,
    load,
    put,
    read_catalog,
    run,
    sha256,
    state_digest,
)
from tests.support import tamperings

OTHER = "0" * 64
PAIR = PAIRS[:1]


def pin(file):
    return {"bytes": file.stat().st_size, "sha256": sha256(file.read_bytes())}


def rewrite(release, edit, index=1, entry_changes=None):
    """Edit a checkpoint and pin the new file, so that only the deeper checks can notice."""
    catalog = read_catalog(release)
    entry = catalog["models"][index] | (entry_changes or {})
    file = release / entry["checkpoint"]["path"]
    payload = torch.load(file, weights_only=True)
    edit(payload)
    torch.save(payload, file)
    entry["checkpoint"] |= pin(file)
    catalog["models"] = [catalog["models"][0], entry] if index else [entry]
    (release / "model_catalog.json").write_text(json.dumps(catalog))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("schema_version", 2, "schema_version is 2"),
        ("schema_version", torch.ones(2), "schema_version is"),
        ("kind", "causal_lm", "kind is 'causal_lm'"),
        ("state_sha256", OTHER, "state_sha256 is"),
        ("metadata", ..., "metadata"),
        ("metadata.job.ft_seed", 1, "metadata.job"),
        ("metadata.job.smoke", 0, "metadata.job"),
        ("metadata.protocol_sha256", OTHER, "metadata.protocol_sha256"),
        ("metadata.prepared_manifest_sha256", OTHER, "metadata.prepared_manifest_sha256"),
        ("metadata.epoch", 1, "metadata.epoch"),
        ("config.model_type", "llama", "the config"),
        ("config.top_k", ..., "the config"),
        ("config.extra", None, "the config"),
        ("config.attn_implementation", "sdpa", "attn_implementation"),
        ("state_dict", [], "dict of tensors"),
    ],
)
def test_a_description_that_contradicts_the_catalog(release, path, value, message):
    rewrite(release, lambda payload: put(payload, path, value))
    with pytest.raises(PinrunError, match=f"best.pt.*{message}"):
        load(release)


def test_a_null_attn_implementation_is_tolerated(release, classifier):
    rewrite(release, lambda payload: put(payload, "config.attn_implementation", None))
    assert load(release).predict(PAIR) == classifier.predict(PAIR)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state: state["backbone.ln_f.bias"].add_(1e-3), "digest of the state"),
        (lambda state: state["backbone.ln_f.bias"][3].fill_(torch.nan), "finite float32"),
        (lambda state: state.update({"score.weight": torch.ones(2, 32).half()}), "finite float32"),
        (lambda state: state.update({"score.weight": torch.ones(3, 32)}), r"shape \[3, 32\]"),
        (lambda state: state.update({"score.bias": torch.ones(2)}), "score.bias is not part"),
        (lambda state: state.pop("backbone.h.1.ln_2.bias"), "ln_2.bias is missing"),
    ],
)
def test_tensors_that_contradict_the_catalog(release, edit, message):
    rewrite(release, lambda payload: edit(payload["state_dict"]))
    with pytest.raises(PinrunError, match=message):
        load(release)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone_state_sha256": OTHER}, "digest of the backbone"),
        ({"head_state_sha256": OTHER}, "digest of the head"),
        ({"state_tensor_count": 30}, "number of tensors"),
    ],
)
def test_claims_that_contradict_the_tensors(release, change, message):
    rewrite(release, lambda payload: None, entry_changes=change)
    with pytest.raises(VerificationError, match=message):
        load(release)


def test_an_untied_language_model_is_refused_whatever_its_digests(release):
    state = torch.load(release / LANGUAGE_MODEL, weights_only=True)["state_dict"]
    head = {"lm_head.weight": state["lm_head.weight"] + 1}
    digest = {"state_sha256": state_digest(state | head)}
    changes = digest | {"head_state_sha256": state_digest(head)}
    rewrite(release, lambda payload: payload.update(digest, state_dict=state | head), 0, changes)
    with pytest.raises(FormatError, match="must equal the token embedding"):
        load(release, "EP-pt0", LanguageModel)


def test_a_pinned_checkpoint_still_runs_no_code(release, tmp_path, classifier):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    rewrite(release, lambda payload: payload.update(extra=Maker()))
    assert load(release).predict(PAIR) == classifier.predict(PAIR)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("padding", "pad", "not a usable"),
        ("model.vocab.unheard", 400, "401 tokens"),
    ],
)
def test_an_unfit_tokenizer(release, path, value, message):
    file, catalog = release / "tokenizer.json", read_catalog(release)
    tokenizer = json.loads(file.read_bytes())
    put(tokenizer, path, value)
    file.write_text(json.dumps(tokenizer))
    catalog["tokenizer"] |= pin(file)
    for entry in catalog["models"]:
        entry["tokenizer_sha256"] = pin(file)["sha256"]
    (release / "model_catalog.json").write_text(json.dumps(catalog))
    with pytest.raises(FormatError, match=message):
        load(release)


def test_special_tokens_out_of_order(release):
    catalog = read_catalog(release)
    catalog["tokenizer"]["special_tokens"].reverse()
    (release / "model_catalog.json").write_text(json.dumps(catalog))
    with pytest.raises(FormatError, match="does not give id 0"):
        load(release)


@pytest.mark.parametrize(
    "path", sorted(file.relative_to(TINY).as_posix() for file in TINY.rglob("*.*"))
)
def test_a_tampered_file_is_named_or_not_used(release, classifier, path):
    for _ in tamperings(release / path):
        if path in ("model_catalog.json", "tokenizer.json", CLASSIFIER):
            with pytest.raises((VerificationError, FileAccessError), match=Path(path).name):
                load(release, digest=CASES["catalog_sha256"])
        else:
            assert load(release).predict(PAIR) == classifier.predict(PAIR)


def test_a_tampered_language_model(release):
    for _ in tamperings(release / LANGUAGE_MODEL):
        with pytest.raises((VerificationError, FileAccessError), match=r"model\.pt"):
            load(release, "EP-pt0", LanguageModel)


def test_added_files_are_not_used(release, classifier):
    for name in ("model.safetensors", "added_tokens.json", f"{CLASSIFIER}.old"):
        (release / name).write_text("junk")
    assert load(release).predict(PAIR) == classifier.predict(PAIR)


def test_a_checkpoint_elsewhere_is_verified_too(release, tmp_path, classifier):
    moved = (release / CLASSIFIER).rename(tmp_path / "elsewhere.bin")
    assert load(release, checkpoint=moved).predict(PAIR) == classifier.predict(PAIR)
    with pytest.raises(VerificationError, match=r"elsewhere\.bin"):
        load(release, "EP-pt0-ft1", checkpoint=moved)


def test_options():
    assert load(dtype="int8").dtype == "int8"
    with pytest.raises(InputError, match="dtype must be one of"):
        load(dtype="int4")
    with pytest.raises(UnavailableError, match="cuda:99"):
        load(device="cuda:99")


@pytest.fixture
def published_on(hub, monkeypatch):
    """The tiny release in the place of the published one."""
    hub.publish("dnagpt/bio2nl-models", "9fdd0794820ef4534b7f97fcd2c7a2893aba7a9d", TINY)
    monkeypatch.setattr(catalog_files, "PUBLISHED_SHA256", CASES["catalog_sha256"])
    return hub


def test_from_pretrained_fetches_one_model_and_then_works_offline(published_on, classifier, capsys):
    with pytest.raises(FileNotFoundError, match="not in the cache"):
        PairClassifier.from_pretrained("EP-pt0-ft0", offline=True)
    assert PairClassifier.from_pretrained("EP-pt0-ft0").predict(PAIR) == classifier.predict(PAIR)
    fetched = {path.split("/", 5)[5] for _, path in published_on.requests}
    assert fetched == {"model_catalog.json", "tokenizer.json", CLASSIFIER}

    published_on.requests.clear()
    assert (
        PairClassifier.from_pretrained("EP-pt0-ft0", offline=True).artifacts[1].path == CLASSIFIER
    )
    assert run(capsys, "verify", "--model-id", "EP-pt0-ft0")[0] == 0
    snapshot = Study.from_pretrained().catalog.parent
    assert load(snapshot).predict(PAIR) == classifier.predict(PAIR)
    assert published_on.requests == []


def test_a_download_is_verified(published_on, monkeypatch):
    url = next(url for url in published_on.files if url.endswith(CLASSIFIER))
    commit, data = published_on.files[url]
    published_on.files[url] = commit, data[:-1] + b"!"
    with pytest.raises(VerificationError, match=r"best\.pt"):
        PairClassifier.from_pretrained("EP-pt0-ft0")
    monkeypatch.setattr(catalog_files, "PUBLISHED_SHA256", OTHER)
    with pytest.raises(VerificationError, match=r"model_catalog\.json"):
        PairClassifier.from_pretrained("EP-pt0-ft1")


def test_download_fetches_and_verifies_what_then_loads_offline(published_on, capsys):
    status, out, _ = run(capsys, "download", "--model-id", "*-ft?")
    fetched = {path.split("/", 5)[5] for _, path in published_on.requests}
    assert (status, len(fetched), LANGUAGE_MODEL in fetched) == (0, 4, False)
    assert len(Study.from_pretrained("*-ft?", offline=True).margins(PAIR)) == 2

    folder = download("EP-pt0-ft0", offline=True)
    assert out == f"{folder}\n"
    (folder / CLASSIFIER).write_bytes(b"other")
    with pytest.raises(VerificationError, match=r"best\.pt"):
        download("EP-pt0-ft0")


def test_a_model_pickles_as_its_description(release):
    moved = (release / CLASSIFIER).rename(release / "elsewhere")
    models = (
        load(release, checkpoint=moved, dtype="bfloat16"),
        LanguageModel.from_pretrained("demo"),
    )
    for model in models:
        stored = pickle.dumps(model)
        again = pickle.loads(stored)
        assert (len(stored) < 1000, b"bio2nl_runtime._" in stored) == (True, False)
        assert (repr(again), again.embed(["a"]).tolist()) == (
            repr(model),
            model.embed(["a"]).tolist(),
        )
