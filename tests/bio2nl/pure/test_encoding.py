import json

import pytest

from _pinrun.tokenizer import Tokenizer
from bio2nl_runtime import InputError, PairLayout
from bio2nl_runtime._pure.encoding import Encoder


def test_an_unknown_character_is_not_blamed_on_a_token_that_was_never_typed():
    model = {"type": "BPE", "vocab": {"<unk>": 0, "A": 1}, "merges": [], "unk_token": "<unk>"}
    data = json.dumps({"version": "1.0", "added_tokens": [], "model": model}).encode()
    encoder = Encoder(
        Tokenizer(data, "tokenizer.json", control_tokens=True),
        PairLayout(separator=None, end=None, first_cap=8, second_cap=8),
        reserved=[0],
    )
    assert encoder.read("sentence1", "AA") == ("AA", (1, 1))
    with pytest.raises(InputError, match="has a character that the tokenizer reads as <unk>"):
        encoder.read("sentence1", "AZ")
