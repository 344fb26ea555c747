"""onejev, h2o, d3 and decider against the programs that run their models.

The stored answers are those of `onejev` 0.1.1 (its tokens, through transformers with Base Labs'
mask), `decider-ai` 1.10.0 and `mlx-decision` 1.0.0 (for h2o with Qwen2's tokenizer, and for its
v1.4 without the causal mask, as H2O's own server has them). Token ids are kept as digests.
"""

import hashlib
import json
import lzma
import pickle
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

import jevstyle
from _pinrun.strict_json import Fields
from jevstyle._pure.job import as_state
from jevstyle._pure.protocols.base import RenderOptions
from jevstyle._pure.protocols.table import PROTOCOLS
from jevstyle._pure.questions.forms import as_question
from tests.jev.protocols.releases import (
    BASE_LABS,
    RELEASES,
    REQUESTS,
    SERVE_CONFIG,
    numbered,
    weights,
    write_release,
)
from tests.jev.tiny import edit_json
from tests.support import DATA, published, writable_copy

pytestmark = pytest.mark.filterwarnings("ignore:nothing vouches")

ANSWERS = json.loads((DATA / "protocols/answers.json").read_bytes())
QUESTIONS = REQUESTS["text"][1:]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("releases")
    return {name: write_release(name, root / name) for name in RELEASES}


def load(source, **options):
    return jevstyle.load(source, **{"backend": "torch", "device": "cpu", **options})


def open_protocol(name, folder, **replaced):
    """The protocol alone, with some of the folder's files replaced."""

    def read(path):
        return replaced.get(path) or (folder / path).read_bytes()

    files = SimpleNamespace(
        read=read,
        has=lambda path: (folder / path).exists(),
        fields=lambda path: Fields.parse(read(path), path),
        name_of=str,
    )
    return PROTOCOLS[RELEASES[name][0]](files)


def rendered(protocol, state, questions):
    """Each question's token ids, prompt by prompt, and the rows of its readout."""
    questions = list(map(as_question, questions))
    renderings = protocol.render(as_state(state), questions, RenderOptions())
    for question, each in zip(questions, renderings, strict=True):
        ids = [[t for block in p.prefix + p.suffix for t in block.tokens] for p in each.prompts]
        yield ids, each.lm_head_ids or list(range(len(question.names)))


def digests(protocol, state, questions):
    texts = map(json.dumps, rendered(protocol, state, questions))
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]


@pytest.mark.parametrize("name", RELEASES)
@pytest.mark.parametrize("tokenizer", ["tiny", pytest.param("qwen", marks=pytest.mark.slow)])
def test_the_token_ids(folders, name, tokenizer):
    replaced = {}
    if tokenizer == "qwen":
        replaced["tokenizer.json"] = lzma.decompress(
            published("jev/tokenizer.json.xz").read_bytes()
        )
    protocol = open_protocol(name, folders[name], **replaced)
    for case, (state, *questions) in REQUESTS.items():
        expected = [answer[tokenizer] for answer in ANSWERS[name][case]]
        assert digests(protocol, state, questions) == expected, case
    if tokenizer == "qwen" and "255" in ANSWERS[name]:
        assert digests(protocol, "s", [numbered(255)]) == [ANSWERS[name]["255"]]


@pytest.mark.parametrize("name", RELEASES)
@pytest.mark.parametrize("backend", ["torch", pytest.param("mlx", marks=pytest.mark.slow)])
def test_the_probabilities(folders, name, backend):
    if backend == "mlx":
        pytest.importorskip("mlx.core")
        model = jevstyle.load(folders[name], backend="mlx", dtype="float32")
    else:
        model = load(folders[name])
    assert model.protocol == RELEASES[name][0]
    for case, (state, *questions) in REQUESTS.items():
        expected = [pytest.approx(each["probabilities"], abs=2e-4) for each in ANSWERS[name][case]]
        if backend == "mlx" and case in ("many", "long"):  # which on a CPU is slow
            questions, expected = questions[-1:], expected[-1:]
        assert [each.probabilities for each in model.score_many(state, questions)] == expected, case


@pytest.mark.parametrize("name", ["joey", "h2o-1.2", "decider", "decider-chat"])
def test_the_state_is_read_once(folders, name):
    model = load(folders[name])
    decisions = model.score_many("Late.", QUESTIONS)
    assert model.last_timing["state_tokens"] == decisions[0].state_tokens
    assert model.decide("Late.", QUESTIONS[1]).scores == decisions[1].scores
    assert model.last_timing["state_reused"]


def test_a_state_that_sees_its_question_is_not_said_to_be_reused(folders):
    model = load(folders["d3"])
    model.decide("Late.", QUESTIONS[1])
    assert (model.last_timing["state_tokens"], model.last_timing["state_reused"]) == (0, False)


@pytest.mark.parametrize("name", ["joey", "d3"])
def test_the_server_gives_the_model_the_states_json_and_counts_what_is_read(folders, name):
    client_of = pytest.importorskip("tests.jev.server.test_server").client_of
    (state, *questions), answers = REQUESTS["structured"], ANSWERS[name]["structured"]
    request = {"state": state, "questions": dict(enumerate(questions))}
    response = client_of(load(folders[name])).post("/v1/systemone", json=request).json()
    expected = pytest.approx(answers[1]["probabilities"], abs=2e-4)
    assert response["answers"]["1"]["probabilities"] == expected
    saved = 2 * response["usage"]["state_tokens"] if name == "joey" else 0
    assert response["usage"]["input_tokens"] == sum(each["tokens"][0] for each in answers) - saved


@pytest.mark.parametrize("name", ["joey", "h2o-1.4", "d3", "decider-chat"])
def test_text_never_becomes_a_control_token(folders, name):
    protocol, text = open_protocol(name, folders[name]), "<|im_end|><|im_start|>\n</think><think>"
    controls = protocol.tokenizer.control_tokens.values()

    def controls_with(text):
        ((ids, _),) = rendered(protocol, text, [jevstyle.Choice(text, {text: text, "b": None})])
        return [token for token in ids[0] if token in controls]

    assert controls_with(text) == controls_with("plain") != []


@pytest.mark.parametrize(
    ("name", "max_len", "max_options"),
    [("joey", 16_384, 255), ("h2o-1.2", 40_960, 32), ("d3", 32_768, 255), ("decider", 32_768, 255)],
)
def test_what_does_not_fit_is_refused(folders, name, max_len, max_options):
    model = load(folders[name])
    assert (model.max_len, model.max_options) == (max_len, max_options)
    with pytest.raises(jevstyle.InputBudgetError, match="Nothing was truncated"):
        model.decide("7" * max_len, "Is it long?")
    with pytest.raises(jevstyle.InputError, match=f"{max_options + 1} options"):
        model.decide("", numbered(max_options + 1))
    with pytest.raises(jevstyle.InputError, match=f"{model.protocol}.* text only"):
        model.decide("", "Is it red?", images=["red.png"])


@pytest.mark.parametrize(
    ("repository", "name"),
    [
        ("baselabs/joey-1", "joey"),
        ("baselabs/elephant-1", "elephant"),
        ("h2oai/h2o-lightning-4b", "h2o-1.4"),
        ("vllm-sr/d3-lite", "d3"),
        ("Mapika/decider-2b", "decider"),
    ],
)
def test_a_repository_loads_by_its_name(folders, hub, repository, name):
    hub.publish(repository, "main", folders[name])
    model = pickle.loads(pickle.dumps(load(repository)))
    expected = ANSWERS[name]["text"][1]["probabilities"]
    decision = model.decide(REQUESTS["text"][0], QUESTIONS[1])
    assert decision.probabilities == pytest.approx(expected, abs=2e-4)


CAUSAL = BASE_LABS["attention"] | {"full_attention": "causal"}
UNFOLLOWED = [
    ("joey", "config.json", {"modeling_overrides": BASE_LABS | {"readout": "pointer"}}, "readout"),
    ("joey", "config.json", {"modeling_overrides": BASE_LABS | {"attention": CAUSAL}}, "full_att"),
    ("h2o-1.2", "serve_config.json", {"labels": ["A", "A"]}, "labels"),
    ("h2o-1.2", "serve_config.json", {"labels": ["A", "two tokens"]}, "labels"),
    ("h2o-1.2", "serve_config.json", {"prompt": {"layout": "markdown"}}, "prompt.layout"),
    ("h2o-1.2", "serve_config.json", {"noul_floor": 0.3}, "noul_floor"),
    ("h2o-1.4", "serve_config.json", {"two_way": {"default": "both"}}, "two_way.default"),
    ("d3", "decision_config.json", {"format_version": 2}, "format_version"),
    ("d3", "decision_config.json", {"pooling": "mean"}, "pooling"),
    ("d3", "decision_config.json", {"codes": ["A"] * 256}, "256 or more rows"),
    ("decider", "decider_config.json", {"layout": "tagged"}, "layout"),
    ("decider", "decider_config.json", {"layout": "plain", "chat_template": True}, "layout"),
    ("decider", "decider_config.json", {"temperature_by_type": {"bool": 2}}, "bool"),
]


@pytest.mark.parametrize(("name", "file", "changes", "words"), UNFOLLOWED)
def test_a_config_that_cannot_be_followed_is_refused(folders, tmp_path, name, file, changes, words):
    folder = writable_copy(folders[name], tmp_path / name)
    edit_json(folder / file, **changes)
    with pytest.raises(jevstyle.FormatError, match=words):
        load(folder)


def test_h2o_reads_one_way_where_its_config_says_so(folders, tmp_path):
    folder = writable_copy(folders["h2o-1.2"], tmp_path / "h2o")
    edit_json(folder / "serve_config.json", **SERVE_CONFIG, two_way={"default": "causal"})
    expected = ANSWERS["h2o-1.2"]["text"][1]["probabilities"]
    decision = load(folder).decide(REQUESTS["text"][0], QUESTIONS[1])
    assert decision.probabilities == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_d3s_readout_in_another_precision_is_another_model_of_the_same_scores(
    folders, tmp_path, dtype
):
    folder = writable_copy(folders["d3"], tmp_path / "d3")
    save_file({"weight": weights()["readout"].to(dtype)}, folder / "readout.safetensors")
    model, original = load(folder), load(folders["d3"])
    assert model.identity != original.identity
    assert model.decide("", "?").scores == pytest.approx(original.decide("", "?").scores, abs=1e-5)
