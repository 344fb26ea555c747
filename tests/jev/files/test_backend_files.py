"""What the backends accept as weights, in either layout, and what they refuse."""

import pytest
import torch
from pytest import approx

from jevstyle import FileAccessError, FormatError
from tests.jev.qwen import (
    BACKENDS,
    MLX_PREFIX,
    TORCH_PREFIX,
    Model,
    head,
    open_backend,
    save,
    score,
    tokens,
)

STATE, HEAD = [tokens(12)], head(8)
UNUSED = {"mtp.norm.weight": torch.ones(3), "model.visual.pos_embed.weight": torch.ones(2, 2)}
A_LOG, NORM = "layers.0.linear_attn.A_log", "layers.1.self_attn.q_norm.weight"

backends = pytest.mark.parametrize("backend", BACKENDS)


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path)


def assert_exact(model, opened):
    assert score(opened, STATE, [HEAD]) == [approx(model.twin(STATE, HEAD), abs=1e-4)]


def open_converted(model, backend="mlx", **options):
    file = save(model.folder / "converted.safetensors", model.converted(), MLX_PREFIX)
    return open_backend(backend, model.config, [file], **options)


@pytest.mark.parametrize("unused", [{}, UNUSED], ids=["alone", "with mtp"])
@pytest.mark.parametrize(
    ("backend", "prefix"),
    [("torch", TORCH_PREFIX), ("torch", "model."), ("mlx", TORCH_PREFIX), ("mlx", MLX_PREFIX)],
)
def test_one_is_added_to_a_norm_exactly_once(model, tmp_path, backend, prefix, unused):
    """https://github.com/ml-explore/mlx-lm/pull/1623"""
    tensors = model.converted() if prefix == MLX_PREFIX else model.tensors
    file = save(tmp_path / "weights", {prefix + name: w for name, w in tensors.items()} | unused)
    options = {"norms": model.sidecar()} if prefix == MLX_PREFIX else {}
    assert_exact(model, open_backend(backend, model.config, [file], **options))


def test_without_a_sidecar_the_rounded_norms_are_used(model):
    opened = open_converted(model)
    model.tensors |= {name: w.bfloat16().float() - 1 for name, w in model.exact_norms().items()}
    assert_exact(model, opened)


@pytest.mark.parametrize("group_size", [32, 64])
def test_quantized_weights_equal_their_expansion(model, tmp_path, group_size):
    generator, stored = torch.Generator().manual_seed(1), model.converted()
    for name, matrix in list(model.tensors.items()):
        if matrix.ndim == 2:
            groups = len(matrix), matrix.shape[1] // group_size
            levels = torch.randint(256, (*groups, group_size), generator=generator).byte()
            scales = ((1 + torch.rand(groups, generator=generator)) / 1000).bfloat16()
            biases, stem = -127 * scales, name.removesuffix("weight")
            stored[name] = levels.flatten(1).view(torch.uint32)
            stored |= {f"{stem}scales": scales, f"{stem}biases": biases}
            expanded = levels * scales.double()[..., None] + biases.double()[..., None]
            model.tensors[name] = expanded.flatten(1)
    fields = model.config | {"quantization": {"bits": 8, "group_size": group_size}}
    file = save(tmp_path / "weights", stored, MLX_PREFIX)
    assert_exact(model, open_backend("mlx", fields, [file], norms=model.sidecar()))


@backends
def test_only_the_files_named_are_read_and_only_while_loading(model, tmp_path, backend):
    names = list(model.tensors)
    shards = [
        save(
            tmp_path / f"{i}.safetensors", {k: model.tensors[k] for k in names[i::2]}, TORCH_PREFIX
        )
        for i in range(2)
    ]
    save(tmp_path / "model.safetensors", {k: -w for k, w in model.tensors.items()}, TORCH_PREFIX)
    opened = open_backend(backend, model.config, shards)
    for shard in shards:
        shard.write_bytes(bytes(shard.stat().st_size))
    assert_exact(model, opened)


@backends
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({A_LOG: None}, "A_log is missing"),
        ({"layers.3.input_layernorm.weight": torch.ones(64)}, "layers.3.* is not part of this"),
        ({A_LOG: torch.ones(1)}, r"A_log has shape \[1\], not \[2\]"),
        ({A_LOG: torch.ones(2, dtype=torch.int8)}, "A_log is stored as I8"),
    ],
)
def test_wrong_tensors_are_refused_by_name(model, backend, change, message):
    model.tensors = {k: w for k, w in (model.tensors | change).items() if w is not None}
    with pytest.raises(FormatError, match=f"model.safetensors.*{message}"):
        model.open(backend)


@backends
def test_a_tensor_in_two_files_is_refused(model, tmp_path, backend):
    first = save(tmp_path / "first", model.tensors, TORCH_PREFIX)
    second = save(tmp_path / "second", {A_LOG: torch.ones(2)}, TORCH_PREFIX)
    with pytest.raises(FormatError, match="A_log is in both .*first and .*second"):
        open_backend(backend, model.config, [first, second])


@backends
def test_a_damaged_or_absent_file_is_named(model, tmp_path, backend):
    file = save(tmp_path / "weights", model.tensors, TORCH_PREFIX)
    whole = file.read_bytes()
    for damaged in (b"", b"version https://git-lfs.github.com/spec/v1\n", whole[:-1], whole + b" "):
        file.write_bytes(damaged)
        with pytest.raises(FormatError, match="weights is damaged"):
            open_backend(backend, model.config, [file])
    for unreadable in (tmp_path / "absent", tmp_path):
        with pytest.raises(FileAccessError, match=unreadable.name):
            open_backend(backend, model.config, [unreadable])


def test_torch_refuses_the_mlx_layout(model):
    with pytest.raises(FormatError, match="converted for MLX"):
        open_converted(model, "torch")


def test_the_sidecar_may_leave_out_the_suffix(model):
    bare = {name.removesuffix(".weight"): w for name, w in model.exact_norms().items()}
    assert_exact(model, open_converted(model, norms=model.sidecar(bare)))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (NORM, lambda w: None, "q_norm.weight is missing"),
        (NORM, lambda w: w[1:], r"has shape \[31\]"),
        (NORM, lambda w: w - 1, "more than rounding"),
        (NORM, lambda w: w + 1.5 * 2**-7 * w.max(), "more than rounding"),
        (NORM, lambda w: w.index_fill(0, torch.tensor(3), torch.nan), "more than rounding"),
        (NORM, lambda w: w.bfloat16(), "stored as BF16"),
        (NORM.removesuffix(".weight"), torch.clone, "twice"),
        ("layers.0.linear_attn.norm.weight", torch.clone, "not part of this model"),
    ],
)
def test_a_wrong_sidecar_is_refused(model, name, change, message):
    norms = model.exact_norms()
    norms = {k: w for k, w in (norms | {name: change(norms[NORM])}).items() if w is not None}
    with pytest.raises(FormatError, match=f"norms.safetensors.*{message}"):
        open_converted(model, norms=model.sidecar(norms))


def test_a_sidecar_of_another_format_is_refused(model):
    with pytest.raises(FormatError, match="format must be 'macjev-norms-fp32-v1', not 'pt'"):
        open_converted(model, norms=model.sidecar(format="pt"))
