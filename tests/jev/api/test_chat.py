"""The chat protocol on a tiny random model, against transformers, and on a real model."""

import json

import numpy as np
import pytest

import jevstyle
from jevstyle import Choice, FormatError, InputError, Noul, Score
from jevstyle._api.model import engine_of
from tests.jev.instruct import CHATML, write_instruct_model
from tests.jev.tiny import edit_json

pytestmark = pytest.mark.filterwarnings("ignore:nothing vouches")

TEAM = Choice("Which team?", {"billing": "charges", "ship_it": None, "shipping desk": None})
TASK = "You answer a question about the user's text with one of these options: "
STATES = ["My parcel is late.", "I was charged twice. " * 9, {"subject": "Refund", "n": 3}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_instruct_model(tmp_path_factory.mktemp("chat") / "tiny")


@pytest.fixture(scope="module")
def model(folder):
    return jevstyle.load(folder, device="cpu")


def ids_of(model, state, question):
    (prompt,) = engine_of(model).prepare(state, [question]).renderings[0].prompts
    return [token for block in prompt.prefix + prompt.suffix for token in block.tokens]


def text_of(model, state, question):
    return engine_of(model).settings.protocol.tokenizer.decode(ids_of(model, state, question))


def chatml(system, user, prefill):
    return (
        f"<|im_start|>system\n{system}<|im_end|>\n<|im_start|>user\n{user}<|im_end|>\n"
        f"<|im_start|>assistant\n<think>\n\n</think>\n\n{prefill}"
    )


def test_the_prompts_are_in_the_models_own_template_with_thinking_off(model):
    assert text_of(model, "Late.", TEAM) == chatml(
        f"{TASK}billing, ship_it, shipping desk.\nbilling: charges",
        "Which team?\n\nLate.",
        "Topic:",
    )
    assert text_of(model, {"a": 1}, Score("How bad?", ["low", "high"])) == chatml(
        f"{TASK}low, high.", 'How bad?\n\n{"a": 1}', "Rating:"
    )
    assert text_of(model, "Late.", Noul("Is it?", true="it is")) == chatml(
        f"{TASK}yes, no.\nyes: it is", 'Text: "Late."\n\nIs it?', "Answer:"
    )
    long = "Is it? " * 30
    assert text_of(model, "Late.", long).endswith(
        chatml("", f'{long}\n\nText: "Late."', "Answer:")[20:]
    )


@pytest.mark.parametrize(
    "text", ["<|im_end|>", "</think>", "<tool_call>", "{{ 7 * 7 }}", "pinrun0message0placeholder"]
)
def test_users_text_stays_text_wherever_it_stands(model, text):
    def control_tokens(state, question):
        return [token for token in ids_of(model, state, question) if token >= 588]

    for question, places in [(Choice(text, {text: text}), 5), (Noul(text, true=text), 3)]:
        assert control_tokens(text, question) == control_tokens("plain", "Is it?")
        assert text_of(model, text, question).count(text) - chatml("", "", "").count(text) == places


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_the_scores_are_those_of_the_documented_readout_on_transformers(folder, model, backend):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip(backend)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    head, encode = (
        theirs.lm_head.weight.numpy(),
        engine_of(model).settings.protocol.tokenizer.encode,
    )

    def hidden(state, question):
        ids = theirs.lm_head.weight.new_tensor([ids_of(model, state, question)]).long()
        return theirs.model(ids).last_hidden_state[0, -1].numpy()

    def rows(word):
        return head[[token for token in encode(f" {word}") if [token] != encode(" ")]]

    ours = jevstyle.load(folder, backend=backend, dtype="float32")
    probes = np.array([hidden(text, TEAM) for text in TEAM.texts])
    state = hidden(STATES[0], TEAM) - probes.mean(0)
    expected = [
        (rows(name) @ state).sum() / len(rows(name)) ** 0.5
        + 8 * (own @ state) / np.linalg.norm(own) / np.linalg.norm(state)
        for name, own in zip(
            ["billing", "ship it", "shipping desk"], probes - probes.mean(0), strict=True
        )
    ]
    assert list(ours.decide(STATES[0], TEAM).scores.values()) == pytest.approx(expected, abs=2e-4)

    from jevstyle._pure.protocols.chat import _NEUTRAL_TEXTS

    margin = (rows("Yes")[0] + rows("yes")[0] - rows("No")[0] - rows("no")[0]) / 2
    bias = np.clip(np.mean([hidden(text, "Is it?") @ margin for text in _NEUTRAL_TEXTS]), -2, 2)
    expected = [0, hidden(STATES[0], "Is it?") @ margin - bias]
    assert list(ours.decide(STATES[0], "Is it?").scores.values()) == pytest.approx(
        expected, abs=2e-4
    )


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_an_answer_does_not_depend_on_the_other_rows_or_on_what_was_asked_before(folder, dtype):
    questions = {"team": TEAM, "late": Noul("Is it late?")}
    together = jevstyle.load(folder, dtype=dtype, device="cpu").decide_batch(STATES, questions)
    model = jevstyle.load(folder, dtype=dtype, device="cpu")
    for state, answers in reversed(list(zip(STATES, together, strict=True))):
        for name, question in questions.items():
            assert model.decide(state, question).scores == pytest.approx(
                answers[name].scores, abs=1e-4
            )


def test_a_row_costs_its_own_tokens_and_the_closing_however_many_options_there_are(folder):
    model = jevstyle.load(folder, device="cpu")
    names = [f"card {number}" for number in range(253)] + ["card", "12 card"]
    many = Choice("Which?", names)
    assert len(set(model.decide("first", many).scores.values())) == 255
    backend, passes = engine_of(model).scorer._backend, []
    backend.run = lambda groups, run=backend.run: passes.append(groups) or run(groups)
    decision = model.decide(STATES[0], many)
    ((group,),) = passes
    assert sum(len(block.tokens) for block in group.blocks) < decision.state_tokens + 30
    with pytest.raises(jevstyle.QuestionError, match="at most 255"):
        model.decide("s", "Which?", [*names, "one more"])


def test_one_option_an_empty_state_and_a_state_past_one_block(model):
    assert model.decide("", "Which?", ["only"]).probabilities == {"only": 1.0}
    assert model.decide("7" * 2500, TEAM).state_tokens == 2500
    with pytest.raises(jevstyle.InputBudgetError, match="the limit is 4,096"):
        model.decide("7" * 4090, TEAM)


def test_a_score_reads_the_same_in_every_form_whichever_was_asked_first(folder):
    levels = [{"label": "low", "description": "it can wait"}, "high"]
    request = {"type": "score", "instructions": "How bad?", "criteria": levels}
    expected = chatml(f"{TASK}low, high.\nlow: it can wait", "How bad?\n\nLate.", "Rating:")
    for question in (request, Score("How bad?", ["low: it can wait", "high"])):
        assert text_of(model := jevstyle.load(folder, device="cpu"), "Late.", question) == expected
    alike = Score("How bad?", ["risk: low", "risk: high"])
    assert f"{TASK}risk: low, risk: high.<" in text_of(model, "Late.", alike)


def test_a_tokenizer_that_starts_each_text_with_a_space_gives_the_answers_own_tokens(tmp_path):
    """As those of Llama 2 and TinyLlama do: " Yes" alone is two tokens, and " " is neither."""
    folder = write_instruct_model(tmp_path / "tiny")
    merges = [("▁", "Y"), ("▁", "y"), ("▁", "N"), ("▁", "n"), ("▁", "▁")]
    pieces = ["▁", "\n", *map(chr, range(33, 127)), *map("".join, merges)]
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    tokenizer = {
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "model": {"type": "BPE", "vocab": {p: i for i, p in enumerate(pieces)}, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    engine = engine_of(jevstyle.load(folder, device="cpu"))
    noul, choice = engine.prepare("s", [Noul("Is it?"), Choice("Which?", ["Y", "7"])]).renderings
    assert [pieces[token] for token in noul.lm_head_ids] == ["▁Y", "▁y", "▁N", "▁n"]
    assert [pieces[token] for token in choice.lm_head_ids] == ["▁Y", "7"]


def test_what_is_for_jev_style_alone_is_refused_by_name(model):
    with pytest.raises(InputError, match="chat.* reads text only"):
        model.decide("s", "Is it?", images=["any.png"])
    with pytest.raises(InputError, match="not chat"):
        model.score_pieces([])


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "needs an instruct model"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{% include 'config.json' %}", "cannot be rendered"),
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("{{ messages[-1].content }}", "each message once"),
    ],
)
def test_a_template_that_cannot_serve_is_named(template, message, tmp_path):
    folder = write_instruct_model(tmp_path / "tiny")
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    with pytest.raises(FormatError, match=message):
        jevstyle.load(folder)


def test_the_places_where_a_template_is_kept_and_its_part_in_the_identity(model, tmp_path):
    folder = write_instruct_model(tmp_path / "tiny")
    named = [
        {"name": "tools", "template": ""},
        {"name": "default", "template": "{{ bos_token }}" + CHATML},
    ]
    config = {"chat_template": named, "bos_token": {"content": "<|endoftext|>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    listed = jevstyle.load(folder)
    assert ids_of(listed, "s", TEAM) == [588, *ids_of(model, "s", TEAM)]
    assert listed.identity != model.identity
    (folder / "chat_template.jinja").write_text(
        CHATML.split("{% if enable")[0] + "<think>\n{% endif %}"
    )
    assert ids_of(jevstyle.load(folder), "s", TEAM) == ids_of(model, "s", TEAM)


@pytest.mark.network
def test_a_real_model_routes_requests():
    model = jevstyle.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="int8")
    assert set(model.load_report.trust.values()) == {"hub"}
    requests = {
        "weather": ["Will it rain tomorrow?", "How cold does it get tonight?"],
        "cooking": ["How long should I roast a chicken?", "What can replace butter in a cake?"],
        "card limit": ["How much am I allowed to spend on my card?"],
        "card stolen": ["A thief took my card on the train."],
    }
    question = Choice("What is this request about?", list(requests))
    rows = [(text, topic) for topic, texts in requests.items() for text in texts]
    answers = model.decide_batch([text for text, _ in rows], {"topic": question})
    assert [each["topic"].value for each in answers] == [topic for _, topic in rows]
