"""Folder layouts, verification and tampering."""

import json
import pickle
import re
import shutil
from functools import partial
from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jevstyle
from jevstyle import FormatError, InputError, PinrunError, VerificationError
from jevstyle._files.source import Source
from tests.jev.tiny import (
    JEV,
    copy_release,
    edit_json,
    files_under,
    open_tiny,
    pin_of,
    write_manifest,
)
from tests.shared.files.samples import LFS_POINTER
from tests.support import tamperings


def answer(model):
    return model.decide("s", "q", ["a"]).scores


def edit_manifest(folder, change):
    files = json.loads((folder / "manifest.json").read_bytes())["files"]
    edit_json(folder / "manifest.json", files=change(files))


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("torch", {}),
        pytest.param("mlx", {}, marks=pytest.mark.slow),
        pytest.param("mlx", {"precision": "8bit"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_tampered_file_is_named_or_not_used(backend, options, tmp_path):
    if backend == "mlx":
        pytest.importorskip("mlx.core")
    folder = copy_release(backend, tmp_path)
    intact = jevstyle.load(folder, **options)
    expected, used = answer(intact), set(intact.load_report.trust)
    intact.close()
    assert len(used) == 6
    for path in set(files_under(folder)) - {"manifest.json"}:
        for how in tamperings(folder / path):
            if path in used:
                with pytest.raises(PinrunError, match=re.escape(str(folder / path))):
                    jevstyle.load(folder, **options)
            elif how != "long":
                with jevstyle.load(folder, **options) as model:
                    assert answer(model) == expected


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_a_tampered_manifest_is_named_or_says_the_same(backend, tmp_path):
    folder = copy_release(backend, tmp_path)
    expected = answer(open_tiny(backend))
    for _ in tamperings(folder / "manifest.json"):
        try:
            assert answer(open_tiny(backend, folder, verify=True)) == expected
        except PinrunError as error:
            assert re.search("manifest.json|is pinned", str(error))


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_an_added_file_is_not_used(backend, tmp_path):
    folder = copy_release(backend, tmp_path)
    for place in {folder, *(path.parent for path in folder.rglob("*.json"))}:
        for name in ("model.safetensors", "model_old.safetensors", "release_config.json", "a.py"):
            if not (place / name).exists():
                (place / name).write_bytes(b"not what it seems")
    assert answer(open_tiny(backend, folder, verify=True)) == answer(open_tiny(backend))


def test_one_error_names_every_bad_shard(tmp_path):
    folder = copy_release("torch", tmp_path)
    for shard in folder.glob("*.safetensors"):
        shard.write_bytes(b"")
    with pytest.raises(VerificationError, match="00001-of.*00002-of"):
        jevstyle.load(folder)


@pytest.mark.parametrize("unlisted", ["model-00002", "tokenizer", ""], ids=repr)
def test_a_file_that_the_manifest_lacks_does_not_load(unlisted, tmp_path):
    folder = copy_release("torch", tmp_path)
    edit_manifest(folder, lambda files: {k: v for k, v in files.items() if unlisted not in k})
    with pytest.raises(VerificationError, match=f"{unlisted}.* is not listed in manifest.json"):
        jevstyle.load(folder)


def test_entries_that_are_not_loaded_are_not_read(tmp_path):
    folder = copy_release("torch", tmp_path)
    (tmp_path / "outside.txt").write_text("outside")
    stray = {"bf16/../../outside.txt": pin_of(tmp_path / "outside.txt"), "gone.py": None}
    edit_manifest(folder, lambda files: files | stray)
    report = jevstyle.load(folder).load_report
    assert report.to_dict() == {
        "ok": True,
        "checked": 6,
        "folder": str(folder),
        "revision": None,
        "trust": {path: "manifest" for path in files_under(folder) if path != "manifest.json"},
    }


def test_a_malformed_entry_of_a_file_that_is_needed_is_named(tmp_path):
    folder = copy_release("mlx", tmp_path)
    edit_manifest(folder, lambda files: files | {"release_config.json": {"bytes": 1}})
    with pytest.raises(FormatError, match="release_config.json.sha256 must be"):
        jevstyle.download(folder)


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_the_digest_of_a_manifest_pins_the_whole_folder(backend, tmp_path):
    folder = copy_release(backend, tmp_path)
    digest = pin_of(folder / "manifest.json")["sha256"]
    model = open_tiny(backend, folder, manifest_sha256=digest)
    assert set(model.load_report.trust.values()) == {"digest"}
    edit_json(folder / "readout_config.json", temperatures={"global": 2})
    write_manifest(folder)
    assert jevstyle.download(folder) == folder
    for attempt in (partial(open_tiny, backend), jevstyle.load, jevstyle.download):
        with pytest.raises(VerificationError, match=f"manifest.json has .* {digest} is pinned"):
            attempt(folder, manifest_sha256=digest)


@pytest.mark.parametrize("verify", [True, False])
def test_the_artifacts_are_the_files_that_were_loaded(verify):
    folder = JEV / "torch"
    paths = [path for path in files_under(folder) if path != "manifest.json"]
    model = open_tiny("torch", verify=verify)
    assert model.artifacts == tuple(jevstyle.Artifact(p, **pin_of(folder / p)) for p in paths)
    assert model.model_dir == folder


@pytest.mark.parametrize("ask", [attrgetter("identity"), attrgetter("artifacts"), pickle.dumps])
def test_weights_overwritten_after_an_unverified_load_are_not_taken_for_its_own(ask, tmp_path):
    folder = copy_release("torch", tmp_path)
    model = open_tiny("torch", folder)
    shard = folder / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-2] + b"\0\0")
    with pytest.raises(VerificationError, match=f"{shard.name} changed"):
        ask(model)


def test_identities_are_those_that_stored_calibrations_and_journals_hold():
    assert (
        open_tiny("torch").identity
        == "6288fb05ab56fcb77da2721b49c3b6caa293cf5f6b0b4f9d6a879f2ba891e550"
    )
    assert (
        open_tiny("mlx").identity
        == "4014bb0c96a9f4fc067062527dbaae0db693f4d5a572f8ea3aaa0febe3de12a4"
    )


def test_an_unverified_load_says_so_and_verify_needs_a_manifest(tmp_path):
    folder = copy_release("torch", tmp_path)
    (folder / "manifest.json").unlink()
    report = open_tiny("torch", folder).load_report
    assert (report.ok, report.checked, set(report.trust.values())) == (False, 0, {"none"})
    with pytest.raises(FileNotFoundError, match="manifest.json is missing"):
        open_tiny("torch", folder, verify=True)


@pytest.mark.parametrize("weight_map", [{"a": "../outside.safetensors"}, {"a": 1}, {}])
def test_an_index_cannot_lead_elsewhere(weight_map, tmp_path):
    folder = copy_release("torch", tmp_path)
    edit_json(folder / "model.safetensors.index.json", weight_map=weight_map)
    with pytest.raises(FormatError, match="index.json"):
        open_tiny("torch", folder)


def test_a_shard_with_only_the_vision_tower_is_not_needed(tmp_path):
    folder = copy_release("torch", tmp_path)
    index = folder / "model.safetensors.index.json"
    text = json.loads(index.read_bytes())["weight_map"]
    edit_json(index, weight_map=text | {"model.visual.proj": "model-00003.safetensors"})
    assert answer(open_tiny("torch", folder)) == answer(open_tiny("torch"))


def test_a_config_may_have_a_byte_order_mark(tmp_path):
    file = copy_release("torch", tmp_path) / "readout_config.json"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes())
    assert answer(open_tiny("torch", file.parent)) == answer(open_tiny("torch"))


def test_a_tokenizer_that_was_saved_with_truncation_cuts_nothing(tmp_path):
    folder = copy_release("torch", tmp_path)
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    edit_json(folder / "tokenizer.json", truncation=truncation)
    assert answer(open_tiny("torch", folder)) == answer(open_tiny("torch"))


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    "path", ["tokenizer.json", "config.json", "model-00002-of-00002.safetensors"]
)
def test_a_clone_without_git_lfs_is_told_so(path, verify, tmp_path):
    folder = copy_release("torch", tmp_path)
    (folder / path).write_bytes(LFS_POINTER)
    with pytest.raises(VerificationError if verify else FormatError, match=f"{path} is a Git LFS"):
        open_tiny("torch", folder, verify=verify)


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"full_attention_interval": 2}),
        ("config.json", {"vocab_size": 300}),
    ],
)
def test_files_that_would_be_misread_are_refused(file, change, tmp_path):
    folder = copy_release("torch", tmp_path)
    edit_json(folder / file, **change)
    with pytest.raises(FormatError, match=next(iter(change))):
        open_tiny("torch", folder)


def test_identity_follows_the_weights_and_not_the_place_or_the_name(tmp_path):
    identity = jevstyle.load(JEV / "torch").identity
    folder = copy_release("torch", tmp_path, model_name="renamed", temperatures={"global": 2})
    assert open_tiny("torch", folder).identity == identity
    shard = folder / "model-00002-of-00002.safetensors"
    data = shard.read_bytes()
    shard.write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
    assert open_tiny("torch", folder).identity != identity


@pytest.mark.slow
def test_the_ways_to_name_an_mlx_build(tmp_path, monkeypatch):
    root = copy_release("mlx", tmp_path)
    expected = answer(open_tiny("mlx", precision="8bit"))
    assert open_tiny("mlx", root).precision == "bf16"
    shutil.rmtree(root / "bf16")
    flat = shutil.copytree(root / "8bit", tmp_path / "flat")
    for name in ("readout_config.json", "manifest.json"):
        shutil.copy(root / name, flat)
    write_manifest(flat)
    monkeypatch.chdir(root / "8bit")
    for folder, precision in [(root, "8bit"), (root / "8bit", None), (".", "8bit"), (flat, None)]:
        model = jevstyle.load(folder, precision=precision, dtype="float32")
        assert (model.precision, answer(model)) == ("8bit", expected)


@pytest.mark.parametrize("name", ["demo", JEV / "torch"], ids=["demo", "tiny"])
def test_mlx_runs_a_pytorch_build(name):
    pytest.importorskip("mlx.core")
    mlx, torch = jevstyle.load(name, backend="mlx", dtype="float32"), jevstyle.load(name)
    assert (mlx.backend, torch.backend, mlx.identity) == ("mlx", "torch", torch.identity)
    assert answer(mlx) == pytest.approx(answer(torch), abs=2e-4)


def test_a_precision_that_contradicts_the_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="describes 8bit weights, not bf16"):
        open_tiny("mlx", JEV / "mlx" / "8bit", precision="bf16")
    root = copy_release("mlx", tmp_path)
    shutil.rmtree(root / "8bit")
    (root / "bf16").rename(root / "8bit")
    with pytest.raises(InputError, match="describes bf16 weights, not 8bit"):
        open_tiny("mlx", root, precision="8bit")


@pytest.mark.parametrize(
    "path", ["readout_config.json", "bf16/model.safetensors", "bf16/macjev_norms_fp32.safetensors"]
)
def test_a_missing_file_comes_with_the_command_that_brings_it(path, tmp_path):
    root = copy_release("mlx", tmp_path)
    (root / path).unlink()
    with pytest.raises(FileNotFoundError, match=f"hf download example/tiny-random-a-MLX {path}"):
        open_tiny("mlx", root)


def test_the_release_chooses_the_activations_unless_told_otherwise(tmp_path):
    root = copy_release("mlx", tmp_path)
    runtime = {"precisions": {"bf16": {"mlx_compute_dtype": "float32"}}}
    edit_json(root / "release_config.json", runtime=runtime)
    dtypes = [open_tiny("mlx", root, compute_dtype=c).dtype for c in ("release", None, "float16")]
    assert dtypes == ["float32", "bfloat16", "float16"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: jevstyle.JevStyleDecision(JEV / "mlx"), "a build for MLX"),
        (lambda: jevstyle.JevStyleDecisionMLX(JEV / "torch", "8bit"), "describes bf16 weights"),
        (lambda: jevstyle.load(JEV / "torch", precision="8bit"), "precision is for the mlx"),
        (lambda: jevstyle.load(JEV / "mlx", device="cpu"), "device is for the torch"),
        (lambda: jevstyle.load(JEV / "mlx", dtype="int8"), "dtype int8 is for the torch"),
        (lambda: jevstyle.load("demo", backend="mlx", threads=1), "threads is for the torch"),
        (lambda: jevstyle.load("demo", precision="8bit"), "only a release's MLX build has 8-bit"),
        (lambda: jevstyle.load("demo", manifest_sha256=""), "64 lower-case"),
        (lambda: jevstyle.load("2B-V3"), "did you mean '2b-v3'"),
        (lambda: jevstyle.load(JEV / "cases.json"), "not a folder"),
        (lambda: jevstyle.load(None), "must be a path"),
    ],
)
def test_a_wrong_request_says_what_to_do(attempt, message):
    with pytest.raises(PinrunError, match=message):
        attempt()


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    return copy_release("mlx", tmp_path_factory.mktemp("fuzz"))


@pytest.mark.slow
@given(st.sampled_from(["manifest.json", "readout_config.json", "release_config.json"]), st.data())
def test_any_value_in_a_small_file_loads_or_gives_our_error(fuzzed, name, data):
    original = (fuzzed / name).read_bytes()
    place = document = json.loads(original)
    key = data.draw(st.sampled_from(list(place)))
    while isinstance(place[key], dict) and data.draw(st.integers(0, 3)):
        place = place[key]
        key = data.draw(st.sampled_from(list(place)))
    place[key] = data.draw(JSON)
    (fuzzed / name).write_text(json.dumps(document))
    try:
        folder = Source(model=fuzzed, verify=name == "manifest.json").open("mlx")
        assert folder.release_dtype() is None
        with folder.weights():
            assert folder.protocol.config.temperatures.choose("noul", 2, "nli") > 0
    except PinrunError as error:
        assert str(fuzzed) in str(error)
    finally:
        (fuzzed / name).write_bytes(original)
