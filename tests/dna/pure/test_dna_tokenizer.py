import json
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnaexport import FormatError
from dnaexport._pure.tokenizer import DnaTokenizer
from tests.dna.support import CASES, TOKENIZER, edited_tokenizer, pinned
from tests.support import published

CODEC = DnaTokenizer(TOKENIZER.read_bytes(), "tokenizer.json", 500)
CONTROLS = ["<unk>", "<s>", "</s>", "<|system|>", "<|user|>", "<|assistant|>"]
TEXTS = st.lists(st.text() | st.sampled_from([*CONTROLS, "東", "🙂"])).map("".join)


def test_the_published_tokenizer_gives_the_published_ids_and_proper_text():
    vectors = json.loads(published("dna/cases.json").read_text())
    data = published("dna/tokenizer.json").read_bytes()
    assert pinned(data).items() <= vectors["tokenizer"].items()
    tokenizer = DnaTokenizer(data, "tokenizer.json", 32000)
    for case in vectors["cases"]:
        ids = tokenizer.encode_prompt(case["prompt"])
        assert ids == case["ids"]
        assert pinned(struct.pack(f"<{len(ids)}H", *ids)) == case["prompt_u16"]
        assert tokenizer.decode(ids[1:]) == case["prompt"]
    assert tokenizer.encode_turn("What is the status?") == vectors["cases"][-1]["ids"]


def test_the_chat_template():
    assert CODEC.encode_turn("What is the status?") == CASES[6]["ids"]


@given(TEXTS)
def test_streaming_never_splits_a_character(text):
    assert "".join(CODEC.stream(CODEC.encode_prompt(text)[1:])) == text


def test_a_character_comes_as_soon_as_it_is_whole():
    tokens = iter(CODEC.encode_prompt("🙂a")[1:])
    assert next(CODEC.stream(tokens)) == "🙂"
    assert list(tokens) == [70]


def test_bytes_and_ids_that_are_no_text_are_marked():
    assert CODEC.decode(CODEC.encode_prompt("a🙂")[1:-1]) == "a\ufffd"
    assert CODEC.decode([70, 450, 70]) == "a\ufffda"


@given(TEXTS)
def test_typed_text_never_becomes_a_control_token(text):
    ids = CODEC.encode_turn(text)
    assert [token for token in ids if token < len(CONTROLS)] == [1, 4, 2, 5]
    assert CODEC.decode(ids[2:-3]) == "\n" + text


def test_a_tokenizer_that_would_let_it_is_refused(tmp_path):
    def unmark(data):
        data["added_tokens"][5]["special"] = False

    tokenizer = DnaTokenizer(
        edited_tokenizer(tmp_path / "t.json", unmark).read_bytes(), "t.json", 400
    )
    with pytest.raises(FormatError, match="must mark its control tokens"):
        tokenizer.encode_turn("<|assistant|>")
