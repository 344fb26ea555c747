"""Which path a machine takes, for machines that this one is not."""

import warnings
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from _pinrun.batch import Block
from _pinrun.errors import InputError, UnavailableError
from _pinrun.kernels.device import choice, hardware, selfcheck
from _pinrun.kernels.device.choice import choose_engine, with_checked_attention
from _pinrun.kernels.device.engine import Engine
from _pinrun.kernels.native import variants
from _pinrun.kernels.native.library import checked
from _pinrun.kernels.native.memory import empty_weight
from _pinrun.kernels.ops.linear import linear
from _pinrun.kernels.ops.linear_torch import OneDnnLinear
from tests.engines import CPU

built = pytest.mark.skipif(not variants.runnable_variants(), reason="the kernels are not built")


@pytest.fixture(autouse=True)
def no_setting(monkeypatch):
    monkeypatch.delenv(variants.SETTING, raising=False)


@built
@pytest.mark.parametrize(
    ("features", "precision", "matmul"),
    [
        ({"avx512_f": True, "avx512_bf16": False}, "float32", "native"),
        ({"avx512_bf16": True}, "bfloat16", "onednn"),
        ({"amx_bf16": True}, "bfloat16", "onednn"),
    ],
)
def test_auto_takes_bfloat16_only_where_the_hardware_has_it(
    monkeypatch, features, precision, matmul
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features, raising=False)
    monkeypatch.setattr(choice, "_onednn_works", lambda precision: True)
    assert choose_engine("cpu", "auto").precision == precision
    assert choose_engine("cpu", "bfloat16").matmul == matmul
    assert choose_engine(None, "int8").matmul == "native"


def test_auto_is_float32_if_torch_cannot_say(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    assert not hardware.has_bfloat16(CPU)


@pytest.mark.parametrize("replacement", [None, lambda weight, rows: (weight * 2).to_mkldnn()])
def test_onednn_is_left_if_its_private_operators_go_or_change(monkeypatch, replacement):
    monkeypatch.setenv(variants.SETTING, "torch")
    monkeypatch.setattr(choice, "_onednn_works", choice._onednn_works.__wrapped__)
    monkeypatch.setattr(torch.ops.mkldnn, "_reorder_linear_weight", replacement, raising=False)
    assert choose_engine("cpu", "float32") == Engine(CPU, "float32", None, "torch")


@pytest.mark.skipif(not hardware.is_x86(), reason="needs x86")
def test_onednn_meets_few_shapes(monkeypatch):
    layer, seen = linear(Engine(CPU, matmul="onednn"), torch.eye(4)), set()
    operator = torch.ops.mkldnn._linear_pointwise
    monkeypatch.setattr(operator, "default", lambda x, *_: seen.add(len(x)) or x)
    for rows in range(1, 1200, 7):
        assert torch.equal(layer(x := torch.randn(rows, 4)), x)
    assert seen == set(OneDnnLinear._ROW_BUCKETS)


def test_without_kernels_int8_is_float32(monkeypatch):
    monkeypatch.setenv(variants.SETTING, "torch")
    assert choose_engine("cpu", "int8") == choose_engine("cpu", "float32")


@pytest.mark.parametrize(
    ("system", "advice"),
    [("linux", "GCC or Clang"), ("win32", "MinGW"), ("darwin", "xcode-select")],
)
def test_missing_kernels_are_announced(monkeypatch, tmp_path, system, advice):
    monkeypatch.setattr(variants, "LIBRARIES", tmp_path)
    monkeypatch.setattr(choice, "sys", Mock(platform=system))
    with pytest.warns(RuntimeWarning, match=f"were not built; install .*{advice}"):
        assert choose_engine("cpu", "int8").library is None
    assert variants.describe().startswith("not built")
    monkeypatch.setenv(variants.SETTING, "torch")
    with warnings.catch_warnings(action="error"):
        assert choose_engine("cpu", "float32").library is None
    monkeypatch.setenv(variants.SETTING, "avx2")
    with pytest.raises(UnavailableError, match="asks for avx2"):
        choose_engine("cpu", "float32")


@built
@pytest.mark.parametrize("kernel", ["matmul", "pack", "norm", "rotary", "attend", "delta"])
def test_a_wrong_kernel_is_caught_and_not_used(monkeypatch, kernel):
    run = choice.Library.run

    def spoilt(self, name, *fields):
        run(self, name, *fields)
        for field in fields if name == kernel else ():
            if hasattr(field, "tensor") and field.tensor.dtype == torch.float32:
                field.tensor.mul_(1.05)

    monkeypatch.setattr(choice.Library, "run", spoilt)
    monkeypatch.setattr(choice, "_checked_library", choice._checked_library.__wrapped__)
    with pytest.warns(RuntimeWarning, match="gave wrong results"):
        assert choose_engine("cpu", "float32").library is None


@pytest.fixture
def spoil(monkeypatch):
    """Make torch's fused attention wrong as MPS's was: for large heads, few queries and a batch."""
    fused = F.scaled_dot_product_attention

    def spoil(fault):
        def spoilt(q, k, v, mask, **options):
            if q.shape[3] >= 64 and q.shape[2] <= 8 and len(q) > 1:
                q, mask = fault(q, mask)
            return fused(q, k, v, mask, **options)

        monkeypatch.setattr(F, "scaled_dot_product_attention", spoilt)

    monkeypatch.setattr(selfcheck, "attention_agrees", selfcheck.attention_agrees.__wrapped__)
    return spoil


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(lambda q, mask: (q.transpose(1, 2).reshape(q.shape), mask), id="strides"),
        pytest.param(lambda q, mask: (q, mask[:1]), id="the first group's mask"),
        pytest.param(lambda q, mask: (q, mask[:, :, :1]), id="the first query's mask"),
    ],
)
def test_an_accelerators_wrong_attention_is_caught_and_not_used(spoil, precision, fault):
    spoil(fault)
    engine = Engine(CPU, precision, bucketed=True)
    assert with_checked_attention(engine, heads=2, kv_heads=1, head_dim=32) is engine
    with pytest.warns(RuntimeWarning, match="wrong attention on 'cpu' for heads of 64"):
        assert not with_checked_attention(engine, heads=2, kv_heads=1, head_dim=64).fused_attention


def test_a_device_with_no_right_attention_is_refused(monkeypatch):
    monkeypatch.setattr(selfcheck, "attention_agrees", lambda *sizes: False)
    with pytest.raises(UnavailableError, match="use device='cpu'"):
        with_checked_attention(Engine(CPU, bucketed=True), heads=2, kv_heads=1, head_dim=64)


@built
def test_the_self_check_leaves_the_random_state():
    before = torch.get_rng_state()
    assert selfcheck.first_fault(choice.native_library()) is None
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.ones(2, 4),
        torch.ones(3, 2).T,
        torch.ones(2, 3).double(),
        torch.ones(2, 3, device="meta"),
    ],
)
def test_no_wrong_tensor_reaches_a_kernel(tensor):
    with pytest.raises(ValueError, match="a kernel needs contiguous torch.float32 of shape"):
        checked(tensor, 2, 3)


@pytest.mark.parametrize("wanted", [[-1], [3], [1, 1], [2, 0]])
def test_no_wrong_position_reaches_a_kernel(wanted):
    with pytest.raises(ValueError, match="must ascend within 3"):
        Block(range(3), wanted)


def test_unknown_and_absent_devices_are_refused(monkeypatch):
    with pytest.raises(InputError, match="'gpu'"):
        choose_engine("gpu", "float32")
    for name in ("cuda:99", "meta"):
        with pytest.raises(UnavailableError, match=name):
            choose_engine(name, "float32")
    monkeypatch.setattr(hardware, "_fault_of", lambda device: None)
    with pytest.raises(InputError, match="only on the CPU"):
        choose_engine("cuda", "int8")


def test_a_default_device_that_does_not_work_is_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(hardware, "_fault_of", lambda device: RuntimeError("no Metal"))
    with pytest.warns(RuntimeWarning, match="offers 'mps'.*no Metal"):
        assert hardware.resolve_device(None) == CPU


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA"),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("Invalid buffer size: 14.00 GiB"),
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("std::bad_alloc"),
    ],
)
def test_running_out_of_memory_gives_advice(error):
    with pytest.raises(UnavailableError, match="try shorter inputs"), Engine(CPU).running():
        raise error


@pytest.mark.parametrize(
    "allocate", [torch.empty, np.empty, partial(empty_weight, dtype=torch.int8)]
)
def test_so_does_each_allocator_of_this_system(allocate):
    with pytest.raises(UnavailableError, match="ran out of memory"), Engine(CPU).running():
        allocate(1 << 58)


def test_other_errors_pass_as_they_are():
    with pytest.raises(RuntimeError, match="size of tensor"), Engine(CPU).running():
        torch.ones(2) + torch.ones(3)


def test_tf32_sends_only_a_float32_model_to_float64(monkeypatch):
    monkeypatch.setattr(torch.backends, "cuda", Mock(**{"matmul.fp32_precision": "tf32"}))
    gpu = torch.device("cuda")
    with warnings.catch_warnings(action="error"):
        assert Engine(gpu, "bfloat16").exact().exact().matmul_dtype() == torch.float32
    with pytest.warns(RuntimeWarning, match="use dtype='bfloat16'"):
        assert Engine(gpu, "float32").exact().matmul_dtype() == torch.float64
