import argparse
import collections
import io
import pathlib
import pickle
import sys
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from _pinrun.errors import FormatError
from _pinrun.files.checkpoints import find_state_dict, is_finite, load_checkpoint, require_tensors
from _pinrun.files.pickles import Skipped, read_pickle
from _pinrun.files.shapes import check_shapes
from tests.shared.files.samples import LFS_POINTER

STATE = {"embed.weight": torch.arange(6.0).view(2, 3), "blocks.0.bias": torch.ones(3)}


def saved(payload, **options):
    torch.save(payload, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def repacked(data, compression=zipfile.ZIP_STORED, **records):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as new,
    ):
        for name in old.namelist():
            new.writestr(name, records.get(name.partition("/")[2], old.read(name)))
    return buffer.getvalue()


def read(data):
    return load_checkpoint(io.BytesIO(data), "model.pt")


def state_in(payload):
    return find_state_dict(payload, "model.pt", anchor="embed.weight")


@pytest.fixture(params=["read", "mapped"])
def load(request, tmp_path):
    def load(data):
        (tmp_path / "model.pt").write_bytes(data)
        with (tmp_path / "model.pt").open("rb") as handle:
            return load_checkpoint(handle, "model.pt", mapped=request.param == "mapped")

    return load


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    for key, tensor in theirs.items():
        assert (ours[key].dtype, ours[key].stride()) == (tensor.dtype, tensor.stride()), key
        assert ours[key].tolist() == tensor.tolist(), key


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_kind_of_dense_tensor_is_what_was_saved(load, protocol):
    base = torch.arange(24.0).view(4, 6)
    noted = torch.ones(2)
    noted.note = "an attribute"
    names = "float64 float16 bfloat16 int64 int32 int16 int8 uint8 bool uint16 float8_e4m3fn"
    state = {name: base.to(getattr(torch, name)) for name in names.split()} | {
        "base": base,
        "view": base.T[1:, ::2],
        "expanded": base[0].expand(3, 6),
        "scalar": torch.tensor(2.5),
        "empty": torch.ones(0, 3),
        "parameter": torch.nn.Parameter(base + 1),
        "noted": noted,
    }
    assert_same(load(saved(collections.OrderedDict(state), pickle_protocol=protocol)), state)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_that_was_packed_again_loads(load, compression):
    assert_same(load(repacked(saved(STATE), compression)), STATE)


def test_an_archive_without_checksums_loads(load):
    torch.serialization.set_crc32_options(False)
    try:
        data = saved(STATE)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(load(data), STATE)


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)


@given(PLAIN, st.integers(0, pickle.HIGHEST_PROTOCOL))
def test_plain_values_are_those_that_were_pickled(value, protocol):
    assert read_pickle(pickle.dumps([value, value], protocol), {}, print) == [value, value]


@pytest.mark.parametrize("protocol", [2, 4])
def test_what_a_trainer_saves_beside_the_model_is_skipped(protocol):
    beside = {
        "args": argparse.Namespace(rate=0.1, out=pathlib.Path("runs"), dtype=torch.bfloat16),
        "optimizer": {"state": {0: {"step": torch.tensor(1.0)}}, "groups": [{"betas": (0.9, 1)}]},
        "scheduler": {"milestones": collections.Counter([3])},
        "loss": np.float32(0.5),
        "random": (np.random.RandomState(0).get_state(), torch.get_rng_state()),
        "seen": [{1, 2}, frozenset("a"), collections.deque([1]), {(1, 2): b"bytes"}, range(3)],
        "history": collections.defaultdict(list, loss=[1.0]),
        "version": torch.__version__,
        "sparse": torch.eye(2).to_sparse(),
        "epoch": 3,
    }
    payload = read(saved(beside | {"model": STATE}, pickle_protocol=protocol))
    assert_same(state_in(payload), STATE)
    assert (payload["args"], payload["epoch"]) == (Skipped("argparse.Namespace"), 3)


def prefixed(prefix):
    return {prefix + key: tensor for key, tensor in STATE.items()}


@pytest.mark.parametrize(
    "payload",
    [
        STATE,
        STATE | {"step": 3, "args": argparse.Namespace()},
        {"model": prefixed("module.")},
        {"model": prefixed("module._orig_mod."), "ema": prefixed("other.")},
        {"model": "its name", "model_state_dict": prefixed("_orig_mod.")},
        {"state_dict": prefixed("model.")},
        {"state_dict": prefixed("net._orig_mod.")},
        {"net": STATE, "rng": torch.get_rng_state()},
        {"state": {"model": prefixed("model."), "optimizers": {}}},
        {"module": {k.replace("0.", "0._checkpoint_wrapped_module."): t for k, t in STATE.items()}},
    ],
)
def test_the_state_dict_is_found_under_its_wrappers(payload):
    assert_same(state_in(read(saved(payload))), STATE)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (saved({"epoch": 1}), r"no state dict with embed.weight, only \['epoch'\]"),
        (saved({"raw": STATE, "ema": STATE}), r"several models, under \['raw', 'ema'\]"),
        (saved(prefixed("net.") | prefixed("ema.")), r"several models, under \['ema.', 'net.'\]"),
        (saved(STATE | prefixed("module.")), "holds embed.weight twice"),
        (saved(torch.nn.Linear(1, 1)), "needs torch.nn.modules.linear.Linear .* state_dict"),
        (saved({"model": torch.nn.Linear(1, 1)}), "'model' needs torch.nn.modules.linear.Linear"),
        (saved([1]), r"must hold a dict of tensors, not \[1\]"),
        (saved(STATE, _use_new_zipfile_serialization=False), "before 1.6"),
        (pickle.dumps({}, 4), "bare pickle of protocol 4"),
        (safetensors.torch.save(STATE), "is a safetensors file"),
        (LFS_POINTER, "Git LFS pointer"),
        (repacked(saved(STATE), byteorder=b"middle"), "byte order"),
        (repacked(saved(STATE), **{"data/0": bytes(23)}), "larger than its record"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(data, message):
    with pytest.raises(FormatError, match=f"model.pt.*{message}"):
        state_in(read(data))


def test_the_tensors_of_the_module_that_holds_the_model_keep_their_names():
    own = {"loss.weight": torch.ones(2)}
    assert_same(state_in(read(saved({"state_dict": prefixed("net.") | own}))), STATE | own)


def test_nothing_in_the_file_is_imported_or_run(tmp_path, monkeypatch):
    class Toucher:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "touched",)

    assert isinstance(read(saved({"w": Toucher()}))["w"], Skipped)
    (tmp_path / "trainer_code.py").write_text("class Config: pass")
    monkeypatch.syspath_prepend(tmp_path)
    assert read_pickle(b"ctrainer_code\nConfig\n)R.", {}, print) == Skipped("trainer_code.Config")
    assert "trainer_code" not in sys.modules and not (tmp_path / "touched").exists()


def test_threads_that_load_leave_the_warning_filters_alone():
    data, before = saved(STATE), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(read, [data] * 100))) == 100
    assert warnings.filters == before


@pytest.mark.parametrize("kept", [0, 10, 500, -30])
def test_a_cut_file_is_named(load, kept):
    with pytest.raises(FormatError, match="model.pt is damaged"):
        load(saved({"w": torch.ones(200)})[:kept])


WHOLE = saved({"model": STATE, "args": argparse.Namespace(rate=0.1)}, pickle_protocol=4)
PICKLE = zipfile.ZipFile(io.BytesIO(WHOLE)).read("archive/data.pkl")
EDITS = st.lists(
    st.tuples(st.integers(0, 4000), st.integers(0, 2), st.binary(max_size=2)), max_size=3
)


@given(EDITS, st.booleans())
def test_any_damage_loads_or_gives_our_error(edits, in_the_pickle):
    data = bytearray(PICKLE if in_the_pickle else WHOLE)
    for place, length, replacement in edits:
        start = place % len(data)
        data[start : start + length] = replacement
    try:
        payload = read(repacked(WHOLE, **{"data.pkl": data}) if in_the_pickle else data)
        for tensor in state_in(payload).values():
            assert tensor.untyped_storage().nbytes() <= len(WHOLE)
    except FormatError as error:
        assert "model.pt" in str(error)


@pytest.mark.parametrize(
    "data",
    [
        b"}r\xff\xff\xff\x7f.",
        b"})" + b"\x85" * 10_000 + b"Ns.",
        b"})" + b"q\0h\0\x86" * 80 + b"Ns.",
    ],
    ids=["a far place in the memo", "a deep key", "a key that doubles"],
)
def test_a_small_pickle_costs_little(data):
    assert read_pickle(data, {}, print) == {}


@pytest.mark.parametrize(
    "value",
    [torch.eye(2).to_sparse(), torch.empty(2, device="meta"), torch.ones(2)._neg_view(), [1.0]],
)
def test_only_dense_tensors_are_accepted(value):
    with pytest.raises(FormatError, match="'w' is not a named dense tensor"):
        require_tensors(read(saved({"w": value})), "model.pt")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("bad", ["nan", "inf", "-inf"])
def test_finds_one_non_finite_number_anywhere(dtype, bad):
    assert is_finite(torch.ones(1000, dtype=dtype))
    for position in (0, 517, 999):
        tensor = torch.ones(1000, dtype=dtype)
        tensor[position] = float(bad)
        assert not is_finite(tensor)


def test_shape_faults_come_in_one_message():
    check_shapes({"a": torch.Size([2, 3])}, {"a": [2, 3]}, "model.pt")
    with pytest.raises(
        FormatError, match=r"b is missing; c is not .*; a has shape \[3\], not \[2\]"
    ):
        check_shapes({"a": [3], "c": [1]}, {"a": [2], "b": [1]}, "model.pt")
