import numpy as np
import pytest
import torch

from _pinrun.errors import InputError, UnavailableError
from _pinrun.kernels import hardware, linear

CPU = torch.device("cpu")


@pytest.mark.parametrize("rows", [(1,), (37,), (2, 5)])
@pytest.mark.parametrize("with_bias", [True, False])
@pytest.mark.parametrize(
    ("kernel", "dtype", "tolerance"),
    [
        (linear.Linear, torch.float32, 1e-5),
        (linear.PackedLinear, torch.float32, 1e-5),
        (linear.Linear, torch.bfloat16, 0.03),
        (linear.PackedLinear, torch.bfloat16, 0.03),
        (linear.WidenedLinear, torch.bfloat16, 0.03),
    ],
)
def test_kernels_match_float64(kernel, dtype, tolerance, with_bias, rows, monkeypatch):
    if kernel is linear.PackedLinear and not linear.packing_works(dtype):
        pytest.skip("this build of torch cannot pack such weights")
    monkeypatch.setattr(linear.WidenedLinear, "_SLICE_ELEMENTS", 1)
    torch.manual_seed(0)
    weight = (torch.randn(48, 150) / 7).to(dtype).T  # as GPT-2 stores it: not contiguous
    bias = torch.randn(150).to(dtype) if with_bias else None
    x, other = torch.randn(*rows, 96).to(dtype)[..., :48], torch.randn(*rows, 150).to(dtype)
    kept, layer = other.clone(), kernel(weight, bias)

    y = x.double().numpy() @ weight.double().numpy().T + (bias.double().numpy() if with_bias else 0)
    for found, wanted in [
        (layer(x), y),
        (layer(x, "silu"), y / (1 + np.exp(-y))),
        (layer(x, "gelu_tanh"), y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))),
        (layer.plus(x, other), y + other.double().numpy()),
        (layer.times(x, other), y * other.double().numpy()),
    ]:
        assert found.dtype == dtype
        np.testing.assert_allclose(found.double().numpy(), wanted, tolerance, tolerance)
    assert torch.equal(other, kept)


@pytest.mark.parametrize("replacement", [None, lambda weight, rows: weight.to_mkldnn() * 2])
def test_falls_back_if_the_private_operators_go_or_change(monkeypatch, replacement):
    monkeypatch.setattr(linear, "packing_works", linear.packing_works.__wrapped__)
    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_linear_weight", replacement, raising=False)
    assert type(linear.linear(torch.ones(4, 4))) is linear.Linear


@pytest.mark.parametrize(
    ("features", "wanted"),
    [
        ({"avx512_f": True, "avx512_bf16": False}, torch.float32),
        ({"avx512_bf16": True}, torch.bfloat16),
        ({"amx_bf16": True}, torch.bfloat16),
    ],
)
def test_auto_takes_bfloat16_only_where_the_hardware_has_it(monkeypatch, features, wanted):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features, raising=False)
    assert hardware.resolve_dtype("auto", CPU) == wanted
    assert hardware.resolve_dtype("float32", CPU) == torch.float32
    widened = linear.choose_kernel(CPU, torch.bfloat16) is linear.WidenedLinear
    assert widened == (wanted == torch.float32)


def test_auto_is_float32_if_torch_cannot_say(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    assert hardware.resolve_dtype("auto", CPU) == torch.float32


def test_unknown_and_absent_devices_are_refused():
    assert hardware.resolve_device("cpu") == CPU
    with pytest.raises(InputError, match="'gpu'"):
        hardware.resolve_device("gpu")
    for name in ("cuda:99", "meta"):
        with pytest.raises(UnavailableError, match=name):
            hardware.resolve_device(name)
