"""The 0.8B's and the v4's protocols, on the tiny weights."""

import pytest

from jevstyle import Choice, FormatError, InputBudgetError, Noul, QuestionError, Score
from tests.jev.tiny import (
    AS_V1,
    AS_V4,
    JEV,
    STATE,
    TOKENIZER,
    StubBackend,
    copy_release,
    edit_json,
    open_tiny,
    stubbed,
)

NAMES = ["refund", "retry", "wait"]


def plain_v1_scores(folder, state, *, rounded_norms):
    """The 0.8B's input, spelt out and run through transformers in one causal pass."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    texts = ["State:\n", state, "\n\n", "Question [choice]: Which?\nOptions:\n"]
    texts += [text for name in NAMES for text in ("- ", name, "\n")]
    texts += ["Judge each option:\n", *(text for name in NAMES for text in (name, " ->", "\n"))]
    ids = torch.tensor([token for text in texts for token in TOKENIZER.encode(text)])
    (arrow,), (yes,), (no,) = map(TOKENIZER.encode, (" ->", " yes", " no"))
    network = transformers.Qwen3_5ForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if rounded_norms and name.endswith("norm.weight") and "linear_attn" not in name:
                weight.copy_((1 + weight).bfloat16().float() - 1)
        logits = network(ids[None]).logits[0, ids == arrow]
    return (logits[:, yes] - logits[:, no]).tolist(), len(ids)


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "repeats"), [("torch", 1), ("torch", 100), ("mlx", 1)])
def test_the_08b_equals_transformers(backend, repeats, tmp_path):
    # With no sidecar, an MLX build has only its norms rounded to bfloat16.
    scores, tokens = plain_v1_scores(JEV / "torch", STATE * repeats, rounded_norms=backend == "mlx")
    folder = copy_release(backend, tmp_path, **AS_V1)
    for sidecar in folder.glob("*/macjev_norms_fp32.safetensors"):
        sidecar.unlink()
    decision = open_tiny(backend, folder).decide(STATE * repeats, "Which?", NAMES)
    assert list(decision.scores.values()) == pytest.approx(scores, abs=2e-4)
    assert decision["input_tokens"] == tokens
    assert not decision.keys() & {"state_tokens", "blocks", "catalogue_overflow", "option_chunks"}


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_split_options_are_separate_questions_under_one_softmax(backend, tmp_path):
    folder = copy_release(backend, tmp_path, **AS_V1)
    model = open_tiny(backend, folder)
    parts = model.score_many("s", [Choice("q", ["a", "b"]), Choice("q", ["c", "d"])])
    head_max = parts[0].head_tokens
    split = model.decide("s", "q", list("abcd"), head_max=head_max)
    assert split.scores == pytest.approx(parts[0].scores | parts[1].scores, abs=1e-5)
    assert sum(split.probabilities.values()) == pytest.approx(1)
    assert split["option_chunks"] == 2
    for key in ("input_tokens", "head_tokens"):
        assert split[key] == parts[0][key] + parts[1][key]
    with pytest.raises(InputBudgetError):
        open_tiny(backend, folder, head_max=head_max, split_options=False).decide(
            "s", "q", list("abcd")
        )


def test_the_temperatures_of_the_08b(tmp_path):
    folder = copy_release("torch", tmp_path, **AS_V1)
    plain, themed = (
        stubbed(StubBackend(), folder),
        stubbed(StubBackend(), folder, category="theme_a"),
    )
    assert plain.decide("s", "q", NAMES).temperature == 0.9
    assert plain.decide("s", "q", NAMES, category="theme_routing").temperature == 1.25
    assert themed.decide("s", "q", NAMES, category="").temperature == 1.25
    assert themed.decide("s", "q", NAMES, category="nli").temperature == 0.9
    assert themed.decide("s", "q", NAMES[:2]).temperature == 0.9
    assert plain.decide("s", "q", category="other").temperature == 5
    assert themed.decide("s", "q", NAMES, temperature=9).temperature == 9


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_the_v4_has_the_scores_of_the_v3_at_its_own_temperatures(backend, tmp_path):
    questions = [Choice("q", NAMES), Score("q", NAMES), Noul("q")]
    v4 = open_tiny(backend, copy_release(backend, tmp_path, **AS_V4)).score_many("s", questions)
    v3 = open_tiny(backend).score_many("s", questions)
    assert [each.scores for each in v4] == [each.scores for each in v3]
    assert [each.temperature for each in v4] == [0.75, 0.5, 0.7]


def test_the_limits_of_the_v4(tmp_path):
    model = stubbed(StubBackend(), copy_release("torch", tmp_path, **AS_V4))
    assert model.decide("7" * 32_728, "q").input_tokens == model.max_len == 32_768
    assert len(model.decide("s", "q", range(255)).names) == model.max_options
    with pytest.raises(InputBudgetError):
        model.decide("7" * 32_729, "q")
    with pytest.raises(QuestionError, match="at most 255"):
        model.decide("s", "q", range(256))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "macjev-readout-v3"}, "format"),
        ({"template": "macjev-render-v1"}, "template"),
        ({"layout": "bs"}, "layout"),
        ({"readout": "letter"}, "readout"),
        ({"block_size": 1024}, "block_size"),
        ({"total_context_limit": 4096}, "budgets.max_len"),
        ({"temperatures": {}}, "temperatures.global"),
        ({"temperatures": {"global": 0}}, "temperatures.global"),
        ({"temperatures": {"global": 1, "by_qtype": {"rank": 1}}}, "by_qtype.rank"),
        ({"temperatures": {"global": 1, "clamp": [5, 1]}}, "clamp"),
        (
            {"slot_tokens": {k: {"id": 303} for k in ("yes", "no", "verdict_slot")}},
            "slot_tokens.no",
        ),
    ],
)
def test_an_unknown_protocol_is_refused(change, message, tmp_path):
    with pytest.raises(FormatError, match=message):
        open_tiny("torch", copy_release("torch", tmp_path, **change))


def test_a_name_comes_from_the_readout_then_the_provenance_then_the_folder(tmp_path):
    folder = copy_release("mlx", tmp_path, model_name=None)
    edit_json(folder / "release_config.json", model_name="provenance")
    assert open_tiny("mlx", folder).name == "provenance"
    (folder / "release_config.json").unlink()
    assert open_tiny("mlx", folder).name == folder.name
