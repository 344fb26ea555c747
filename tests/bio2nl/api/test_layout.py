"""`PairLayout.from_tokenizer` against transformers: the same tokens, read at the same place."""

import json
import warnings
from itertools import product

import attrs
import pytest
from tokenizers import processors

from bio2nl_runtime import FormatError, InputError, Pair, PairClassifier, PairLayout, Text
from tests.bio2nl.folders import (
    END,
    PAD,
    SEPARATOR,
    logits_of,
    save,
    save_older_tokenizer,
    save_tokenizer,
)
from tests.bio2nl.support import PAIRS, quiet, run
from tests.support import writable_copy

pytestmark = quiet

# Each of these characters is a token of its own.
FIRST, SECOND = "0123456789#$%&", "~^|@`{}[]<>=+!"
EXAMPLES = [*PAIRS[:5], ("the river", f"the sea{PAD}"), ("the river", PAD)]


def template(single, pair):
    tokens = [(PAD, 0), (END, 1), (SEPARATOR, 2)]
    return processors.TemplateProcessing(single=single, pair=pair, special_tokens=tokens)


BOS_BOS = template(f"{END} $A", f"{END} $A {END} $B")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, save(folder, vocab_size=402)


@pytest.fixture
def folder(saved, tmp_path):
    return writable_copy(saved[0], tmp_path / "mine")


def load(folder, max_length):
    with warnings.catch_warnings(action="error"):
        layout = PairLayout.from_tokenizer(folder, max_length=max_length)
        return PairClassifier.from_directory(folder, layout=layout)


def assert_like_transformers(folder, model, tokenizer):
    for max_length in (11, 12):
        encoder = load(folder, max_length)._encoder
        for i, j in product(range(1, 15), range(15)):
            texts = [text for text in (FIRST[:i], SECOND[:j]) if text]
            expected = tokenizer(*texts, truncation=True, max_length=max_length).input_ids
            if expected[-1] == 0:
                expected.pop()
            example = Pair(*texts) if j else Text(*texts)
            [(beginning, rest)] = encoder.example(example, both_orders=False).orders
            assert [*beginning, *rest] == expected, (max_length, i, j)
    classifier = load(folder, 31)
    for examples in (EXAMPLES, [second for _, second in EXAMPLES[:-1]]):
        logits = logits_of(model, tokenizer, examples, 31)
        expected = (logits[:, 1] - logits[:, 0]).numpy()
        assert classifier.margins(examples) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("processor", "settings"),
    [
        (None, {}),
        (processors.ByteLevel(), {"truncation_side": "left"}),
        (BOS_BOS, {}),
        (processors.RobertaProcessing((END, 1), (SEPARATOR, 2)), {"split_special_tokens": True}),
        (template(f"$A {PAD}", f"$A {SEPARATOR} $B {PAD}"), {}),
        (processors.Sequence([processors.ByteLevel(), BOS_BOS]), {}),
        (processors.RobertaProcessing((END, 1), (SEPARATOR, 2)), {}),
        (processors.BertProcessing((END, 1), (SEPARATOR, 2)), {}),
    ],
    ids=["plain", "left", "BOS A BOS B", "split", "ends in padding", "sequence", "RoBERTa", "BERT"],
)
def test_saved_templates(saved, folder, processor, settings):
    assert_like_transformers(folder, saved[1], save_tokenizer(folder, processor, **settings))


ROLES = {"bos_token": END, "eos_token": END, "unk_token": END, "pad_token": PAD}


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": ROLES | {"add_bos_token": True, "add_prefix_space": True}},
        {
            "special_tokens_map.json": ROLES | {"pad_token": {"content": PAD}},
            "added_tokens.json": {"river": 400},
        },
        {
            "tokenizer_config.json": ROLES
            | {"add_eos_token": True, "added_tokens_decoder": {"400": {"content": "sea"}}}
        },
    ],
    ids=["settings", "added tokens", "decoder"],
)
def test_vocabulary_and_merges(saved, folder, files):
    assert_like_transformers(folder, saved[1], save_older_tokenizer(folder, files))


def test_a_stated_layout_that_contradicts_the_template(folder):
    save_tokenizer(folder, BOS_BOS)
    layout = PairLayout(separator=END, end=None, first_cap=9, second_cap=9)
    with pytest.warns(UserWarning, match=r"as `A <\|eos_v2\|> B`, but .* as `<\|eos_v2\|> A"):
        PairClassifier.from_directory(folder, layout=layout)
    with warnings.catch_warnings(action="error"):
        PairClassifier.from_directory(folder, layout=attrs.evolve(layout, start=END))


def test_padding_on_the_left_is_not_copied(folder):
    save_tokenizer(folder, padding_side="left")
    with pytest.warns(UserWarning, match="pads on the left"):
        PairLayout.from_tokenizer(folder, max_length=20)


def test_what_cannot_be_matched_is_refused(folder):
    save_tokenizer(folder, template("$A", "$B $A"))
    with pytest.raises(FormatError, match="A before B"):
        load(folder, 20)
    save_tokenizer(folder, model_input_names=["input_ids", "token_type_ids"])
    with pytest.raises(FormatError, match="token_type_ids"):
        load(folder, 20)
    save_tokenizer(folder, BOS_BOS)
    for max_length, message in [(3, "at least 4"), (201, "lower max_length")]:
        with pytest.raises(InputError, match=message):
            load(folder, max_length)
    with pytest.raises(InputError, match="must be a Pair or a tuple"):
        load(folder, 20).predict(("one pair", "without its list"))


def test_a_layout_survives_json(folder):
    save_tokenizer(folder, BOS_BOS)
    layout = PairLayout.from_tokenizer(folder, max_length=20)
    assert PairLayout(**json.loads(json.dumps(layout.to_dict()))) == layout


@pytest.mark.slow
def test_the_commands_take_single_texts(saved, folder, tmp_path, capsys):
    texts = [first for first, _ in PAIRS[:6]]
    logits = logits_of(saved[1], save_tokenizer(folder, BOS_BOS), texts, 20)
    labels = [0, 1] * 3
    rows = [json.dumps({"sentence": a, "label": b}) for a, b in zip(texts, labels, strict=True)]
    (tmp_path / "texts.jsonl").write_text("\n".join(rows))
    words = ["--model-dir", folder, "--max-length", 20, "--texts", tmp_path / "texts.jsonl"]
    found = json.loads(run(capsys, "predict", *words)[1])["predictions"]
    assert [row["predicted_label"] for row in found] == logits.argmax(1).tolist()
    report = json.loads(run(capsys, "evaluate", *words, "--out", "-")[1])
    right = (logits.argmax(1).numpy() == labels).mean()
    assert report["models"]["mine"]["accuracy"]["value"] == right
    assert list(report["baselines"]) == ["majority class"]
