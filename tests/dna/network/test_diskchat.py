import numpy as np
import pytest
import torch

from dnaexport import DnaExporter, DnaRuntime, FormatError, InputError
from dnaexport._network import diskchat
from dnaexport._network.loading import engine_for, load_model
from dnaexport._pure.routing import route, routing_margin
from tests.dna.support import (
    CASES,
    CHECKPOINT,
    TOKENIZER,
    VECTORS,
    Twin,
    controller_bytes,
    export_state,
    random_state,
)
from tests.engines import HOST_SETTINGS, make_engine

TOLERANCE = VECTORS["tolerance"]["logits_abs"]


def load(folder, dtype="float32"):
    return load_model(folder / "ctrl_dna.bin", folder / "codons.u8", engine_for("cpu", dtype))[0]


def written(folder, *dimensions):
    """Files that the exporter may refuse to write, but that our reader takes."""
    state = random_state(*dimensions)
    (folder / "ctrl_dna.bin").write_bytes(controller_bytes(state, *dimensions))
    (folder / "codons.u8").write_bytes(state["codons"].numpy().tobytes())
    return state


def test_logits_keys_and_tokens_are_the_c_runtimes(exported, engine_kind):
    model, runtime = load(exported), DnaRuntime.from_directory(exported)
    for case in CASES:
        _, logits = model.step(model.initial_state, case["ids"], None)
        np.testing.assert_allclose(logits, case["last_logits"], rtol=0, atol=TOLERANCE)
        _, outputs = model.forward(
            model.initial_state, case["ids"] + case["tokens"], len(case["tokens"]) + 1
        )
        routes = [route(*model.key_scores(x)) for x in outputs.split(1)]
        assert [list(r.rows) for r in routes[: len(case["step_keys"])]] == case["step_keys"]
        assert routes[0].weights == pytest.approx(case["key_weights"], abs=TOLERANCE)
        result = runtime.generate(case["prompt"])
        assert (list(result.tokens), result.finished) == (case["tokens"], case["ended_by_eos"])


@pytest.mark.parametrize(
    "dimensions", [(3, 4, 1, 1, 2, 2), (700, 96, 2, 130, 5, 77), (512, 256, 1, 128, 3, 2)], ids=str
)
def test_other_shapes_against_the_twin(tmp_path, engine_kind, monkeypatch, dimensions):
    monkeypatch.setattr(diskchat, "PREFILL_CHUNK", 16)
    twin, model = Twin(written(tmp_path, *dimensions)), load(tmp_path)
    state, rng = model.initial_state, np.random.default_rng(0)
    for length in (1, 2, 15, 16, 17, 1, 37):
        ids = rng.integers(dimensions[0], size=length).tolist()
        state, logits = model.step(state, ids, None)
        np.testing.assert_allclose(logits, twin.feed(ids), rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("last", [1, 5, 16, 17, 40])
def test_the_last_outputs_span_chunks(exported, monkeypatch, last):
    model, ids = load(exported), list(range(40))
    one_by_one = torch.cat(
        [model.forward(model.initial_state, ids[: n + 1])[1] for n in range(40 - last, 40)]
    )
    monkeypatch.setattr(diskchat, "PREFILL_CHUNK", 16)
    torch.testing.assert_close(
        model.forward(model.initial_state, ids, last)[1], one_by_one, atol=1e-4, rtol=0
    )


def test_routing_ties_go_to_the_lower_index_and_then_to_the_first_half():
    alpha, beta = np.array([0.0, 1, 1, 1]), np.array([2.0, 2, 0])
    assert route(alpha, beta).rows == (1 * 3 + 0, 2 * 3 + 0)
    assert route(alpha, beta).weights == (0.5, 0.5)
    assert routing_margin(alpha, beta) == 0
    assert routing_margin(np.array([9.0, 5, 0]), np.array([1.0, 5.25])) == 0.25


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_reduced_precision_agrees_on_the_demo(engine_kind, dtype):
    exact, reduced = (DnaRuntime.from_pretrained("demo", dtype=d) for d in ("float32", dtype))
    assert (reduced.dtype, reduced.device) == (dtype, "cpu")
    for prompt in ("The capital of Kenya is", "A cow", "The capital of Colombia"):
        assert reduced.generate(prompt) == exact.generate(prompt)


@pytest.mark.parametrize(("hardware", "dtype"), [(True, "bfloat16"), (False, "float32")])
def test_auto_follows_the_hardware(monkeypatch, hardware, dtype):
    monkeypatch.setattr("_pinrun.kernels.device.hardware.has_bfloat16", lambda device: hardware)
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


@pytest.mark.parametrize("setting", HOST_SETTINGS)
@pytest.mark.slow
def test_the_hosts_settings_do_not_matter(tmp_path, engine_kind, setting):
    case = CASES[0]
    with HOST_SETTINGS[setting]():
        report = DnaExporter.from_checkpoint(CHECKPOINT).export(tmp_path, tokenizer=TOKENIZER)
        model = load(tmp_path)
        _, logits = model.step(model.initial_state, case["ids"], None)
    assert list(report.sample.tokens) == case["tokens"]
    np.testing.assert_allclose(logits, case["last_logits"], rtol=0, atol=TOLERANCE)


def test_an_accelerator_meets_few_shapes(exported, monkeypatch):
    files, rows = (exported / "ctrl_dna.bin", exported / "codons.u8"), set()
    model, _ = load_model(*files, make_engine("accelerator"))
    monkeypatch.setattr(model, "blocks", lambda x, state, _: rows.add(len(x)) or (x[-1:], state))
    for length in range(1, 1100, 13):
        model.forward(model.initial_state, [5] * length)
    assert rows == {2**power for power in range(10)}
