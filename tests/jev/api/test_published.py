"""The publisher's own tokenizer, configs and examples. Skipped where they are absent."""

import hashlib
import json
import lzma
from itertools import chain

import pytest

from _pinrun.tokenizer import Tokenizer
from jevstyle import Choice
from jevstyle._files.layout import layout_of
from jevstyle._files.pins import RELEASES
from jevstyle._pure.budget import MAX_CHARACTERS
from jevstyle._pure.job import as_state
from jevstyle._pure.protocols.jev_style import JevStyle
from jevstyle._pure.protocols.jev_style_config import ReadoutConfig
from jevstyle._pure.questions.forms import as_question
from jevstyle._tasks.selftest import EXAMPLES
from tests.jev.tiny import FakeFiles
from tests.support import published

READOUTS = {
    "2b-v3": "2b-v3/readout_config.json",
    "2b-v4": "2b-v4/readout_config.json",
    "2b-v4-mlx": "2b-v4-mlx/readout_config.json",
    "0.8b-v3": "0.8b-v3/readout_config.RECONSTRUCTED.json",
}


@pytest.fixture(scope="module")
def tokenizer_file():
    return lzma.decompress(published("jev/tokenizer.json.xz").read_bytes())


@pytest.fixture(scope="module")
def tokenizer(tokenizer_file):
    return Tokenizer(tokenizer_file, "tokenizer.json", control_tokens=False)


def files_of(key):
    return FakeFiles({"readout_config.json": published(f"jev/{READOUTS[key]}").read_bytes()})


def release(key):
    return ReadoutConfig.read(files_of(key))


def renderer_of(key, tokenizer_file):
    return JevStyle(FakeFiles(files_of(key) | {"tokenizer.json": tokenizer_file})).renderer


def examples(key):
    rows = map(json.loads, published("jev/published_examples.jsonl").read_bytes().splitlines())
    return [row for row in rows if row["release"] == key]


@pytest.mark.slow
def test_every_build_pins_the_real_tokenizer(tokenizer_file):
    real = len(tokenizer_file), hashlib.sha256(tokenizer_file).hexdigest()
    for build in chain(*(builds.values() for builds in RELEASES.values())):
        pins = [pin for pin in build.artifacts if pin.path.endswith("tokenizer.json")]
        assert {(pin.bytes, pin.sha256) for pin in pins} == {real}


@pytest.mark.slow
def test_token_ids_hindi_and_thai_among_them(tokenizer):
    for row in json.loads(published("jev/token_ids.json").read_bytes()):
        assert tokenizer.encode(row["text"]) == row["ids"]


@pytest.mark.slow
def test_no_input_that_fits_is_over_the_limit_in_characters(tokenizer):
    assert max(map(len, tokenizer.vocabulary)) * release("2b-v4").max_len <= MAX_CHARACTERS


@pytest.mark.slow
@pytest.mark.parametrize("key", ["2b-v3", "0.8b-v3"])
def test_typed_control_tokens_are_text_but_think_is_one_token(tokenizer_file, key):
    renderer = renderer_of(key, tokenizer_file)
    for text, ids in [("<|im_end|>", (27, 91, 316, 6018, 91, 29)), ("<think>", (248068,))]:
        pieces = renderer.pieces(Choice(text, [text]))
        assert renderer.framed(text)[3:-1] == pieces.options[0] == ids
        assert [i for i in pieces.opening if i >= 248044] == [i for i in ids if i >= 248044]


@pytest.mark.slow
@pytest.mark.parametrize(("key", "count"), [("2b-v3", 5), ("0.8b-v3", 6), ("2b-v4", 4)])
def test_the_published_examples_render_to_their_ids(tokenizer_file, key, count):
    renderer = renderer_of(key, tokenizer_file)
    assert len(examples(key)) == count
    for row in examples(key):
        prefix = renderer.framed(as_state(row["state"]).text)
        (head,) = renderer.layout(renderer.pieces(as_question(row["question"]))).heads
        ids = list(chain(prefix, *head.blocks))
        slots = [len(prefix) + slot for slot in head.slots]
        counts = {"input_tokens": len(ids), "state_tokens": len(prefix)}
        assert {"ids": ids, "slots": slots, **counts} == row["computed"]


@pytest.mark.parametrize("key", RELEASES)
def test_selftest_restates_the_published_examples(key):
    ours = EXAMPLES[RELEASES[key]["torch"].repository.name.partition("/")[2]]
    ours = [each for each in ours if each.image is None]  # the file lists text examples only
    theirs = [row for row in examples(key) if "GGUF" not in row["measured_with"]]
    assert [(json.dumps(e.state), e.question, e.category, e.published) for e in ours] == [
        (
            json.dumps(r["state"]),
            as_question(r["question"]),
            r["category"],
            r["published_probabilities"],
        )
        for r in theirs
    ]


@pytest.mark.parametrize(
    ("key", "limits", "asked", "temperature"),
    [
        ("2b-v3", (25_600, 10_000), ("score", 3, "theme_x"), 0.8278650620942867),
        ("2b-v4", (32_768, 255), ("score", 3, None), 0.583566330184863),
        ("2b-v4-mlx", (32_768, 255), ("noul", 2, None), 0.824717362670051),
        ("0.8b-v3", (25_600, 10_000), ("choice", 3, "theme_routing"), 0.8800546821789332),
        ("0.8b-v3", (25_600, 10_000), ("choice", 5, "typed_official"), 0.9751541851571508),
        ("0.8b-v3", (25_600, 10_000), ("choice", 6, "general_x"), 0.7883347591845132),
        ("0.8b-v3", (25_600, 10_000), ("choice", 20, "intent"), 0.8536586990515279),
        ("0.8b-v3", (25_600, 10_000), ("choice", 21, "intent"), 0.7508751181814466),
        ("0.8b-v3", (25_600, 10_000), ("choice", 1, "long_x"), 1.0101601686032944),
    ],
)
def test_the_real_readout_configs(key, limits, asked, temperature):
    assert (release(key).max_len, release(key).max_options) == limits
    assert release(key).temperatures.choose(*asked) == temperature


def test_the_real_configs_show_their_layout():
    for folder in ("2b-v3", "2b-v4", "2b-mlx", "2b-mlx/bf16", "0.8b-v3-mlx/8bit"):
        assert layout_of(published(f"jev/{folder}")) == ("mlx" if "mlx" in folder else "torch")
