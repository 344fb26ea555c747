import hashlib
import json
import lzma

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from _pinrun.errors import FormatError, InputError
from _pinrun.tokenizer import Tokenizer
from tests.support import DATA, published

FILE = (DATA / "dna/tokenizer.json").read_bytes()
RAW = Tokenizer(FILE, "tokenizer.json", control_tokens=True)
PLAIN = Tokenizer(FILE, "tokenizer.json", control_tokens=False)


def test_gives_the_ids_of_the_vectors():
    cases = json.loads((DATA / "dna/cases.json").read_bytes())["cases"]
    wanted = [case["ids"][1:] for case in cases]
    assert [RAW.encode(case["prompt"]) for case in cases] == wanted
    assert (RAW.size, RAW.token_id("</s>"), RAW.token_id("no such token")) == (400, 2, None)


def test_control_tokens_are_opt_in():
    assert RAW.encode("</s>") == [2]
    assert min(PLAIN.encode("</s>")) > 5


@given(st.text())
def test_decoding_undoes_encoding(text):
    assert PLAIN.decode(PLAIN.encode(text)) == RAW.decode(RAW.encode(text)) == text


def test_bad_text_and_ids_are_input_errors():
    with pytest.raises(InputError, match=r"U\+D83D, at character 4"):
        PLAIN.encode("cut \ud83d")
    with pytest.raises(InputError, match="id 400"):
        PLAIN.decode([400])


@pytest.mark.parametrize("text", ["a", "The capital of France is Paris. " * 5])
def test_saved_truncation_and_padding_change_no_input(text):
    truncation = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 8}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"}
    saved = json.dumps(json.loads(FILE) | {"truncation": truncation, "padding": padding})
    assert tokenizers.Tokenizer.from_str(saved).truncation is not None
    tokenizer = Tokenizer(saved.encode(), "tokenizer.json", control_tokens=False)
    assert tokenizer.encode(text) == PLAIN.encode(text)


@pytest.mark.parametrize("data", [b"", b"{}", b"\xff", FILE[:-20]])
def test_a_damaged_file_is_named(data):
    with pytest.raises(FormatError, match="tokenizer.json is not a usable"):
        Tokenizer(data, "tokenizer.json", control_tokens=False)


@pytest.mark.slow
def test_the_published_jev_tokenizer():
    data = lzma.decompress(published("jev/tokenizer.json.xz").read_bytes())
    assert hashlib.sha256(data).hexdigest().startswith("06b9509352d2af50381ab2247e083b80")
    tokenizer = Tokenizer(data, "tokenizer.json", control_tokens=False)
    for case in json.loads(published("jev/token_ids.json").read_bytes()):
        assert tokenizer.encode(case["text"]) == case["ids"]
