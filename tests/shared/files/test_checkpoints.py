import io
import pathlib

import pytest
import torch

from _pinrun.errors import FormatError
from _pinrun.files.checkpoints import is_finite, load_checkpoint, map_checkpoint, require_tensors
from _pinrun.files.shapes import check_shapes


def through_handle(file):
    return load_checkpoint(io.BytesIO(file.read_bytes()), file.name)


@pytest.fixture(params=[through_handle, map_checkpoint])
def load(request):
    return request.param


def test_loads_tensors_and_plain_values(load, tmp_path):
    torch.save({"epoch": 3, "w": torch.arange(4.0)}, tmp_path / "model.pt")
    payload = load(tmp_path / "model.pt")
    assert (payload["epoch"], payload["w"].tolist()) == (3, [0, 1, 2, 3])


def test_never_runs_code_even_if_the_environment_allows_it(load, tmp_path, monkeypatch):
    class Toucher:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "touched",)

    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"w": Toucher()}, tmp_path / "model.pt")
    with pytest.raises(FormatError, match="may not run code"):
        load(tmp_path / "model.pt")
    assert not (tmp_path / "touched").exists()


def test_the_format_before_torch_1_6_is_refused_by_name(load, tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "model.pt", _use_new_zipfile_serialization=False)
    with pytest.raises(FormatError, match="before 1.6"):
        load(tmp_path / "model.pt")


@pytest.mark.parametrize("kept", [0, 10, 500, -30])
def test_a_cut_file_is_named(load, tmp_path, kept):
    file = tmp_path / "model.pt"
    torch.save({"w": torch.ones(200)}, file)
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(FormatError, match="model.pt is damaged"):
        load(file)


@pytest.mark.parametrize("value", [torch.eye(2).to_sparse(), torch.empty(2, device="meta"), [1.0]])
def test_only_dense_tensors_are_accepted(value):
    with pytest.raises(FormatError, match="'w' is not a named dense tensor"):
        require_tensors({"w": value}, "model.pt")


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
