import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dnaexport import DnaRuntime, FormatError, InputError
from dnaexport._network import diskchat as _model
from dnaexport._network import loading as _loading
from dnaexport._network import matrices as _matrices
from dnaexport._network.head import ScreenedHead
from dnaexport._pure.routing import route, routing_margin
from tests.dna.support import CASES, VECTORS, Twin, controller_bytes, export_state, random_state

TOLERANCE = VECTORS["tolerance"]["logits_abs"]


def load(folder, dtype="float32"):
    placement = _loading.place("cpu", dtype)
    return _loading.load_model(folder / "ctrl_dna.bin", folder / "codons.u8", placement)[0]


def written(folder, *dimensions):
    """Files that the exporter may refuse to write, but that our reader takes."""
    state = random_state(*dimensions)
    (folder / "ctrl_dna.bin").write_bytes(controller_bytes(state, *dimensions))
    (folder / "codons.u8").write_bytes(state["codons"].numpy().tobytes())
    return state


def test_logits_keys_and_tokens_are_the_c_runtimes(exported, kernels):
    model, runtime = load(exported), DnaRuntime.from_directory(exported)
    for case in CASES:
        _, logits = model.step(model.blank, case["ids"], None)
        np.testing.assert_allclose(logits, case["last_logits"], rtol=0, atol=TOLERANCE)
        _, outputs = model.feed(model.blank, case["ids"] + case["tokens"], len(case["tokens"]) + 1)
        routes = [route(*model.key_scores(x)) for x in outputs.split(1)]
        assert [list(r.rows) for r in routes[: len(case["step_keys"])]] == case["step_keys"]
        assert routes[0].weights == pytest.approx(case["key_weights"], abs=TOLERANCE)
        result = runtime.generate(case["prompt"])
        assert (list(result.tokens), result.finished) == (case["tokens"], case["ended_by_eos"])


@pytest.mark.parametrize(
    "dimensions", [(3, 4, 1, 1, 2, 2), (700, 96, 2, 130, 5, 77), (512, 256, 1, 128, 3, 2)], ids=str
)
def test_other_shapes_against_the_twin(tmp_path, kernels, monkeypatch, dimensions):
    monkeypatch.setattr(_model, "CHUNK", 16)
    twin, model = Twin(written(tmp_path, *dimensions)), load(tmp_path)
    state, rng = model.blank, np.random.default_rng(0)
    for length in (1, 2, 15, 16, 17, 1, 37):
        ids = rng.integers(dimensions[0], size=length).tolist()
        state, logits = model.step(state, ids, None)
        np.testing.assert_allclose(logits, twin.feed(ids), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("last", [1, 5, 16, 17, 40])
def test_the_last_outputs_span_chunks(exported, monkeypatch, last):
    model, ids = load(exported), list(range(40))
    one_by_one = torch.cat([model.feed(model.blank, ids[: n + 1])[1] for n in range(40 - last, 40)])
    monkeypatch.setattr(_model, "CHUNK", 16)
    torch.testing.assert_close(model.feed(model.blank, ids, last)[1], one_by_one, atol=1e-4, rtol=0)


@given(length=st.integers(1, 70))
def test_scan_is_the_recurrence(length):
    gates, values = torch.rand(2, length, 3, dtype=torch.float64)
    expected = values.clone()
    for t in range(1, length):
        expected[t] += gates[t] * expected[t - 1]
    _model.scan(gates, values)
    torch.testing.assert_close(values, expected)


def test_routing_ties_go_to_the_lower_index_and_then_to_the_first_half():
    alpha, beta = np.array([0.0, 1, 1, 1]), np.array([2.0, 2, 0])
    assert route(alpha, beta).rows == (1 * 3 + 0, 2 * 3 + 0)
    assert route(alpha, beta).weights == (0.5, 0.5)
    assert routing_margin(alpha, beta) == 0
    assert routing_margin(np.array([9.0, 5, 0]), np.array([1.0, 5.25])) == 0.25


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("shape", [(5, 4), (256, 33), (600, 64)])
@pytest.mark.parametrize(
    ("dtype", "error"), [("float32", 1e-6), ("bfloat16", 6e-3), ("int8", 0.01)]
)
def test_every_kernel_is_the_matrix_product(kernels, dtype, error, shape, rows):
    torch.manual_seed(0)
    weight, x, plus = torch.randn(shape), torch.randn(rows, shape[1]), torch.randn(rows, shape[0])
    expected = x.double() @ weight.double().T
    for device in ("cpu", "meta"):  # the second picks an accelerator's kernel
        matrix = _matrices.choose_kernel(dtype, torch.device(device))(weight)
        assert matrix(x).dtype == torch.float32
        assert (matrix(x) - expected).norm() <= error * expected.norm()
        torch.testing.assert_close(matrix(x, plus), matrix(x) + plus)


def test_bfloat16_products_as_on_hardware_that_has_them(monkeypatch):
    monkeypatch.setattr(_matrices, "has_bfloat16", lambda device: True)
    weight, x = torch.randn(200, 32), torch.randn(5, 32)
    found = _matrices.Bfloat16PanelMatrix(weight)(x)
    torch.testing.assert_close(found, x @ weight.T, atol=0.2, rtol=0)


def test_a_missing_private_operator_is_noticed(monkeypatch):
    monkeypatch.setattr(torch.ops, "quantized", object())
    assert not _matrices.int8_works.__wrapped__()


@given(seed=st.integers(0, 10**6), count=st.sampled_from([1, 2, 40]), shift=st.sampled_from([0, 5]))
def test_screening_never_loses_one_of_the_largest_logits(seed, count, shift):
    rng = torch.Generator().manual_seed(seed)
    embedding = torch.randn(3000, 32, generator=rng) + shift
    feature = torch.randn(1, 32, generator=rng)
    # Near ties, far closer than int8 can tell apart.
    best = embedding[(embedding @ feature[0]).argmax()]
    embedding[::100] = best + 0.003 * torch.randn(30, 32, generator=rng)
    exact = (embedding.double() @ feature[0].double()).numpy()
    logits = ScreenedHead(embedding).best(feature, count)
    largest = np.argsort(-exact)[:count]
    np.testing.assert_allclose(logits[largest], exact[largest], rtol=0, atol=1e-4)
    assert shift or np.isinf(logits).mean() > 0.8


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_reduced_precision_agrees_on_the_demo(kernels, dtype):
    exact, reduced = (DnaRuntime.from_pretrained("demo", dtype=d) for d in ("float32", dtype))
    assert (reduced.dtype, reduced.device) == (dtype, "cpu")
    for prompt in ("The capital of Kenya is", "A cow", "The capital of Colombia"):
        assert reduced.generate(prompt) == exact.generate(prompt)


@pytest.mark.parametrize(("hardware", "dtype"), [(True, "bfloat16"), (False, "float32")])
def test_auto_follows_the_hardware(monkeypatch, hardware, dtype):
    monkeypatch.setattr("_pinrun.kernels.hardware.has_bfloat16", lambda device: hardware)
    assert DnaRuntime.from_pretrained("demo", dtype="auto").dtype == dtype


@pytest.mark.parametrize("option", [{"dtype": "int4"}, {"device": "abacus"}, {"verify": 0}])
def test_bad_options_are_named(exported, option):
    with pytest.raises(InputError, match=next(iter(option))):
        DnaRuntime.from_directory(exported, **option)


def test_overflow_is_an_error_and_not_token_zero(tmp_path):
    state = random_state()
    state["blocks.1.down.weight"].fill_(3e38)
    with pytest.raises(FormatError, match="overflowed"):
        export_state(state, tmp_path / "out")


def test_the_process_default_dtype_does_not_matter(exported):
    torch.set_default_dtype(torch.float64)
    try:
        result = DnaRuntime.from_directory(exported).generate(CASES[0]["prompt"])
    finally:
        torch.set_default_dtype(torch.float32)
    assert list(result.tokens) == CASES[0]["tokens"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_prompts_of_any_length_need_few_kernels(exported, monkeypatch, dtype):
    """oneDNN keeps a kernel for each shape, so a chat would otherwise grow with every turn."""
    rows = set()
    monkeypatch.setattr(_matrices, "blas_is_slow", lambda: True)
    monkeypatch.setattr(_matrices, "product", lambda x, weight: rows.add(len(x)) or x @ weight.T)
    model = load(exported, dtype)
    for length in range(2, 600, 13):
        model.step(model.blank, [5] * length, 1)
    assert 0 < len(rows) <= 6
