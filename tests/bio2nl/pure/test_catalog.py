"""The catalog: trusted by its digest, checked in every entry, and parsed without surprises."""

import json
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bio2nl_runtime import FormatError, InputError, PairClassifier, Study, VerificationError
from bio2nl_runtime._files.catalog_files import MAX_CATALOG_BYTES, PUBLISHED_SHA256
from bio2nl_runtime._pure.catalog import Catalog
from bio2nl_runtime._pure.digests import config_digest, state_digest
from tests.bio2nl.support import CASES, TINY, load, put, read_catalog, sha256
from tests.support import modules_loaded_by, published

OTHER = "0" * 64


def parse(document):
    data = json.dumps(document).encode()
    return Catalog.parse(data, sha256(data), "the catalog")


def test_known_digests():
    state = {"w": np.float32([[1, -2]]), "b": np.float32([0.5])}
    assert state_digest(state) == "92a5abec4a4c25f859fdff9e2afb002e851db4f17a6c49d29d451db4e1e18436"
    assert config_digest({"é": 1e-5, "b": {1: 1.0}}) == sha256(b'{"b":{"1":1.0},"\\u00e9":1e-05}')


def test_the_published_catalog():
    file = published("bio2nl/model_catalog.json")
    catalog = Catalog.parse(file.read_bytes(), PUBLISHED_SHA256, str(file))
    assert catalog.config_sha256 == (
        "3e9e1f209ac83fa7b67a3ed566d7266c61f7bd4e4100a66d329810b0a866a6b2"
    )
    assert sum(model.checkpoint.bytes for model in catalog.select("*")) == 15_845_506_290
    assert [len(catalog.select(pattern)) for pattern in ("*", "*-ft?", "EP-*")] == [36, 27, 12]
    assert sum(map(np.prod, catalog.config.shapes().values())) == 110_025_216
    assert catalog.layout.to_dict() == {
        "separator": "<|pair_v2|>",
        "end": "<|eos_v2|>",
        "first_cap": 255,
        "second_cap": 255,
    }
    document = json.loads(file.read_bytes())
    del document["models"][-1]
    with pytest.raises(FormatError, match="EE-pt2-ft2"):
        parse(document)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("schema_version", 2, "schema_version must be 1"),
        ("schema_version", True, "schema_version must be 1"),
        ("release_id", "bio2nl-2026-10-02-models-v1", "release's 36"),
        ("models", [], "at least one model"),
        ("models.2.id", "EP-pt0-ft0", "more than once"),
        ("models.2.id", "EP-pt0-ft7", r"models\[2\].id must be"),
        ("models.2.kind", "causal_lm", r"models\[2\].id must be"),
        ("models.2.kind", "regressor", "kind must be"),
        ("models.2.job.smoke", 0, "smoke must be false"),
        ("models.2.job.smoke", True, "smoke must be false"),
        ("models.2.config_sha256", OTHER, "config_sha256"),
        ("models.2.tokenizer_sha256", OTHER, "tokenizer_sha256"),
        ("models.2.head_state_sha256", "F" * 64, "hexadecimal"),
        ("models.2.selected_epoch", True, "selected_epoch"),
        ("models.2.selected_epoch", 0, "selected_epoch"),
        ("models.2.selected_epoch", 6, "selected_epoch"),
        ("models.2.pretraining_parent.id", "EP-pt0-ft0", "pretraining_parent.id"),
        ("models.2.pretraining_parent.sha256", OTHER, "pretraining_parent.sha256"),
        ("models.2.pretraining_parent.state_sha256", OTHER, "pretraining_parent.state_sha256"),
        ("models.0", ..., "a language model of this catalog"),
        ("config.resid_pdrop", 0.2, "config_sha256"),
        ("config.model_type", "llama", "model_type"),
        ("config.n_head", 5, "divisor"),
        ("config.n_layer", 10**9, "at most"),
        ("config.n_positions", 511, "at least 512"),
        ("config.activation_function", "mish", "activation_function"),
        ("config.pruned_heads", {"0": [1]}, "pruned_heads"),
        ("tokenizer.special_tokens.3", ..., "special_tokens"),
        *[
            ("models.2.checkpoint.path", path, "relative path")
            for path in ("", "/best.pt", "../best.pt", "a/./b", "a//b", "a\\b", "a\0b")
        ],
    ],
)
def test_a_fault_in_any_entry_is_refused(path, value, message):
    document = read_catalog()
    put(document, path, value)
    with pytest.raises(FormatError, match=message):
        parse(document)


def test_the_digest_is_checked_before_parsing(tmp_path):
    (tmp_path / "model_catalog.json").write_text("not JSON")
    with pytest.raises(VerificationError, match="pinned"):
        load(tmp_path, digest=OTHER)
    with pytest.raises(InputError, match="lower-case"):
        load(digest=CASES["catalog_sha256"].upper())


def test_an_oversized_catalog_is_refused(release):
    os.truncate(release / "model_catalog.json", MAX_CATALOG_BYTES + 1)
    with pytest.raises(FormatError, match="the limit is 8,388,608"):
        load(release, digest=OTHER)


@pytest.mark.parametrize(
    ("model_id", "message"),
    [
        ("ep-pt0-ft1", "did you mean 'EP-pt0-ft1'"),
        ("EP-pt0", "is a language model"),
        ("EP-*", "matches 2 models"),
        ("demo", "has no model 'demo'"),
        (0, "must be a string"),
    ],
)
def test_a_wrong_model_id(model_id, message):
    with pytest.raises(InputError, match=message):
        load(model_id=model_id, cls=PairClassifier)


def test_entries():
    options = {"catalog_sha256": CASES["catalog_sha256"], "artifact_root": "nowhere"}
    [entry] = Study.from_catalog(TINY / "model_catalog.json", pattern="*1", **options).models
    assert entry.to_dict() == {
        "id": "EP-pt0-ft1",
        "kind": "source_classifier",
        "mix": "EP",
        "pt_seed": 0,
        "ft_seed": 1,
        "checkpoint": read_catalog()["models"][2]["checkpoint"],
    }


@pytest.mark.slow
def test_listing_and_evaluating_need_no_torch():
    code = (
        "from bio2nl_runtime import *; import bio2nl_runtime._cli; Study.from_pretrained('demo');"
        "evaluate([Pair('a', 'b', label=0), Pair('a', 'a', label=1)], {})"
    )
    assert modules_loaded_by(code).isdisjoint({"torch", "transformers", "Bio", "matplotlib"})


def paths(value, prefix=""):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in items:
        if not (isinstance(key, str) and key.isdigit()):
            yield f"{prefix}{key}"
            if isinstance(member, dict | list):
                yield from paths(member, f"{prefix}{key}.")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=5,
)


@given(st.sampled_from(list(paths(read_catalog()))), JSON | st.just(...))
def test_any_field_replaced_gives_a_catalog_or_a_named_error(path, value):
    document = read_catalog()
    put(document, path, value)
    try:
        catalog = parse(document)
    except FormatError as error:
        assert "the catalog" in str(error)
    else:
        assert list(catalog.models) == [entry["id"] for entry in document["models"]]


@given(st.integers(0, 7000), st.integers(0, 40), st.binary(max_size=8))
def test_any_bytes_replaced_give_a_catalog_or_a_named_error(start, length, patch):
    data = bytearray((TINY / "model_catalog.json").read_bytes())
    data[start : start + length] = patch
    try:
        catalog = Catalog.parse(bytes(data), sha256(data), "the catalog")
    except FormatError as error:
        assert "the catalog" in str(error)
    else:
        assert catalog.release_id == json.loads(data)["release_id"]
