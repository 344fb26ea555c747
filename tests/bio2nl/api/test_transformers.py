"""Classifiers that transformers saved give the answers that it gives."""

import copy
import json
import pickle
import shutil

import attrs
import pytest
import safetensors.torch
import torch

from _pinrun.rows.schema import Record
from bio2nl_runtime import (
    FileAccessError,
    FormatError,
    InputError,
    LanguageModel,
    Pair,
    PairClassifier,
    PairLayout,
    VerificationError,
    download,
    evaluate,
)
from bio2nl_runtime._tasks.rows import score_records
from tests.bio2nl.folders import logits_of, save, save_tokenizer, transformers
from tests.bio2nl.support import HELD_OUT, LANGUAGE_MODEL, PAIRS, TINY, load, quiet, run
from tests.support import tamperings, writable_copy

pytestmark = quiet

LAYOUT = PairLayout(separator="<|pair_v2|>", end="<|eos_v2|>", first_cap=30, second_cap=150)
BARE = PairLayout(separator=None, end=None, first_cap=100, second_cap=100)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, save(folder)


@pytest.fixture
def folder(saved, tmp_path):
    return writable_copy(saved[0], tmp_path / "mine")


def assert_matches(model, folder, layout=LAYOUT, pairs=PAIRS[:8] + PAIRS[-3:]):
    found = PairClassifier.from_directory(folder, layout=layout).predict(pairs)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    for (first, second), prediction in zip(pairs, found, strict=True):
        ids = tokenizer.encode(first)[: layout.first_cap] + tokenizer.encode(layout.separator or "")
        ids += tokenizer.encode(second)[: layout.second_cap] + tokenizer.encode(layout.end or "")
        with torch.no_grad():
            expected = model(torch.tensor([ids])).logits[0].log_softmax(0)
        assert prediction.log_probabilities == pytest.approx(expected.tolist(), abs=1e-4)
        assert (prediction.predicted_label, prediction.encoded_length) == (
            expected.argmax(),
            len(ids),
        )


@pytest.mark.parametrize(
    "settings",
    [
        {"n_layer": 1, "n_head": 1},
        {"n_layer": 3, "n_embd": 60, "n_head": 5, "n_inner": 50, "vocab_size": 512},
        {"activation_function": "gelu", "layer_norm_epsilon": 0.1},
        {"activation_function": "relu", "scale_attn_weights": False},
        {"activation_function": "silu", "scale_attn_by_inverse_layer_idx": True},
        {"activation_function": "gelu_fast", "num_labels": 3},
        {"dtype": torch.bfloat16},
        {"dtype": torch.float16, "shard": "20KB"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_other_shapes(settings, tmp_path, engine_kind):
    assert_matches(save(tmp_path, **settings), tmp_path)


def test_a_layout_with_no_markers(saved):
    assert_matches(saved[1], saved[0], BARE)


def test_a_folder_from_an_older_trainer(saved, folder):
    (folder / "model.safetensors").unlink()
    masks = {"transformer.h.0.attn.bias": torch.ones(1, 1, 200, 200).bool()}
    torch.save(saved[1].state_dict() | masks, folder / "pytorch_model.bin")
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokenizer["truncation"] = {"max_length": 9, "strategy": "LongestFirst", "stride": 0}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert_matches(saved[1], folder)


def test_embeddings(saved):
    language_model = load(model_id="EP-pt0", cls=LanguageModel)
    reference = transformers.GPT2LMHeadModel(transformers.GPT2Config.from_pretrained(TINY)).eval()
    reference.load_state_dict(torch.load(TINY / LANGUAGE_MODEL, weights_only=True)["state_dict"])
    classifier = PairClassifier.from_directory(saved[0], layout=LAYOUT)
    texts = [first for first, _ in PAIRS[:6]]
    for ours, theirs in [(language_model, reference), (classifier, saved[1])]:
        rows = zip(ours.embed(texts), ours.embed(texts, pooling="last"), strict=True)
        for score, (mean, last) in zip(language_model.score(texts), rows, strict=True):
            states = theirs.transformer(torch.tensor([score.ids])).last_hidden_state[0].detach()
            assert mean == pytest.approx(states.mean(0).numpy(), abs=1e-4)
            assert last == pytest.approx(states[-1].numpy(), abs=1e-4)


def test_pins_from_one_load_hold_the_next(tmp_path):
    save(tmp_path, shard="40KB")
    first = PairClassifier.from_directory(tmp_path, layout=LAYOUT)
    assert {pin.path for pin in first.artifacts} == {file.name for file in tmp_path.iterdir()}

    def again(pins=first.artifacts):
        return PairClassifier.from_directory(tmp_path, layout=LAYOUT, artifacts=pins)

    for pin in first.artifacts:
        for _ in tamperings(tmp_path / pin.path):
            with pytest.raises((VerificationError, FileAccessError), match=pin.path):
                again()
    (tmp_path / "model.safetensors").write_text("junk")
    assert again().predict(PAIRS[:1]) == first.predict(PAIRS[:1])
    for too_few in (first.artifacts[:-1], first.artifacts[:2], []):
        with pytest.raises(InputError, match="artifacts must"):
            again(too_few)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (None, "layout must be a PairLayout"),
        (PairLayout(separator="[SEP]", end=None, first_cap=9, second_cap=9), "not a token"),
        (PairLayout(separator="a", end=None, first_cap=100, second_cap=100), "201 tokens"),
    ],
)
def test_a_layout_that_does_not_fit(saved, layout, message):
    with pytest.raises(InputError, match=message):
        PairClassifier.from_directory(saved[0], layout=layout)


def test_folders_that_cannot_run(saved, folder):
    def refused(error, message):
        with pytest.raises(error, match=message):
            PairClassifier.from_directory(folder, layout=LAYOUT)

    saved[1].transformer.save_pretrained(folder)
    refused(FormatError, "GPT2ForSequenceClassification")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    refused(FormatError, "Git LFS")
    (folder / "model.safetensors").write_text("junk")
    refused(FormatError, "is damaged")
    save(folder, vocab_size=300)
    refused(FormatError, "400 tokens")
    (folder / "tokenizer.json").rename(folder / "merges.txt")
    refused(FileNotFoundError, "neither tokenizer.json nor vocab.json")
    (folder / "model.safetensors").unlink()
    refused(FileNotFoundError, "model.safetensors")
    shutil.rmtree(folder)
    refused(FileNotFoundError, "is not a folder")


def test_more_labels_have_no_margin(tmp_path):
    save(tmp_path, num_labels=3)
    with pytest.raises(InputError, match="3 labels"):
        PairClassifier.from_directory(tmp_path, layout=LAYOUT).margins(PAIRS)


@pytest.mark.parametrize(
    "head", [{"num_labels": 3}, {"num_labels": 2, "problem_type": "multi_label_classification"}]
)
def test_labels_are_copied_for_a_head_that_is_not_binary(head, tmp_path, capsys):
    save(tmp_path / "many", **head)
    labels = [2, "neutral", [0, 1], "no", -1, 1, None]
    rows = [{"sentence1": "a", "sentence2": "b", "label": label} for label in labels]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    (tmp_path / "rows.csv").write_text("sentence1,sentence2,label\na,b,2\na,b,02\n")
    model = ["--model-dir", tmp_path / "many", "--layout", json.dumps(LAYOUT.to_dict())]

    def predicted(name, *flags):
        return run(capsys, "predict", *model, "--pairs", tmp_path / name, *flags)[1]

    for name, expected in [("rows.json", labels), ("rows.csv", [2, "02"])]:
        assert [row.get("label") for row in json.loads(predicted(name))["predictions"]] == expected
    both = map(json.loads, predicted("rows.json", "--model-id", "demo").splitlines())
    assert ["error" in row for row in both] == [True] * 3 + [False] * 11

    classifier = PairClassifier.from_directory(tmp_path / "many", layout=LAYOUT)
    records = (Record(index, "", row) for index, row in enumerate(rows))
    assert [row.get("label") for row in score_records(classifier, records)] == labels


def test_the_command_takes_a_folder(folder, tmp_path, capsys):
    (tmp_path / "pairs.csv").write_text("sentence1,sentence2\nthe river,the sea\n")
    model = ["--model-dir", folder, "--layout", json.dumps(LAYOUT.to_dict())]
    status, out, _ = run(capsys, "predict", *model, "--pairs", tmp_path / "pairs.csv")
    expected = PairClassifier.from_directory(folder, layout=LAYOUT).predict(
        [("the river", "the sea")]
    )
    document = json.loads(out)
    assert (status, document["model_id"], document["verified"]) == (0, "mine", False)
    assert document["predictions"] == [expected[0].to_dict()]


@pytest.mark.network
def test_the_real_gpt2_with_a_head_added(tmp_path):
    torch.manual_seed(0)
    name = "openai-community/gpt2"
    model = transformers.GPT2ForSequenceClassification.from_pretrained(name).eval()
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    layout = PairLayout(separator="<|endoftext|>", end=".", first_cap=255, second_cap=255)
    one_query = [(PAIRS[0][0], second) for _, second in PAIRS[:5]]
    assert_matches(model, tmp_path, layout, [*one_query, *PAIRS[10:13], PAIRS[21]])


def test_a_regression_of_several_outputs_is_refused(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"problem_type": "regression"}))
    with pytest.raises(FormatError, match="problem_type"):
        PairClassifier.from_directory(folder, layout=LAYOUT)


def load_usual(folder, max_length=40):
    layout = PairLayout.from_tokenizer(folder, max_length=max_length)
    return PairClassifier.from_directory(folder, layout=layout)


def test_a_lone_logit_is_the_margin(tmp_path):
    model, tokenizer = save(tmp_path, num_labels=1), save_tokenizer(tmp_path)
    expected = logits_of(model, tokenizer, PAIRS[:6], 40)[:, 0]
    classifier = load_usual(tmp_path)
    assert classifier.margins(PAIRS[:6]) == pytest.approx(expected.numpy(), abs=1e-4)
    found = [one.probability_label_1 for one in classifier.predict(PAIRS[:6])]
    assert found == pytest.approx(expected.sigmoid().tolist(), abs=1e-4)

    save(tmp_path, num_labels=1, problem_type="regression")
    regression = load_usual(tmp_path)
    outputs = regression.margins(PAIRS[:6])
    assert outputs == pytest.approx(expected.numpy(), abs=1e-4)
    with pytest.raises(InputError, match="trained by regression"):
        regression.predict(PAIRS[:6])
    with pytest.raises(InputError, match="threshold="):
        evaluate([Pair(*pair, label=n % 2) for n, pair in enumerate(PAIRS[:6])], {"r": outputs})


def test_labels_that_are_judged_one_by_one(tmp_path, capsys):
    model = save(tmp_path, num_labels=6, problem_type="multi_label_classification")
    expected = logits_of(model, save_tokenizer(tmp_path), PAIRS[:6], 40)
    classifier = load_usual(tmp_path)
    for logits, found in zip(expected, classifier.predict(PAIRS[:6]), strict=True):
        assert found.log_probabilities == pytest.approx(logits.sigmoid().log().tolist(), abs=1e-4)
        assert found.to_dict()["predicted_labels"] == (logits > 0).nonzero()[:, 0].tolist()
    assert (expected > 0).sum(1).max() > 1
    with pytest.raises(InputError, match="judged one by one"):
        classifier.margins(PAIRS)

    flags = ["--model-dir", tmp_path, "--max-length", 40, "--format", "csv"]
    out = run(capsys, "predict", *flags, "--pairs", HELD_OUT)[1]
    assert out.splitlines()[0].endswith("error,predicted_labels")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("LMHeadModel", {}), ("LMHeadModel", {"tie_word_embeddings": False}), ("Model", {})],
    ids=["tied", "untied", "backbone"],
)
def test_a_language_model(tmp_path, kind, settings):
    save(tmp_path, kind=kind, eos_token_id=1, **settings)
    reference = transformers.GPT2LMHeadModel.from_pretrained(tmp_path).eval()
    for score in LanguageModel.from_directory(tmp_path).score([first for first, _ in PAIRS[:3]]):
        ids = torch.tensor([[1, *score.ids]])
        with torch.no_grad():
            expected = reference(ids, labels=ids).loss.exp()
        assert score.perplexity == pytest.approx(expected.item(), rel=1e-4)


def test_a_language_model_that_names_no_end_token(tmp_path, saved):
    save(tmp_path, kind="LMHeadModel")
    model = LanguageModel.from_directory(tmp_path)
    with pytest.raises(InputError, match="after_end=False"):
        model.score(["the river"])
    assert model.score(["the river"], after_end=False)[0].perplexity > 1
    with pytest.raises(FormatError, match="loads as a PairClassifier"):
        LanguageModel.from_directory(saved[0])


def test_a_folder_pickles_as_its_pins(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    classifier = PairClassifier.from_directory("mine", layout=LAYOUT)
    stored = pickle.dumps(classifier)
    monkeypatch.chdir(folder)
    assert pickle.loads(stored).predict(PAIRS[:2]) == classifier.predict(PAIRS[:2])
    save(folder, seed=1)
    with pytest.raises(VerificationError, match=r"model\.safetensors"):
        pickle.loads(stored)


def test_a_repository_at_a_revision(saved, hub):
    original = PairClassifier.from_directory(saved[0], layout=LAYOUT)
    pins = {"revision": "a" * 40, "artifacts": original.artifacts}
    hub.publish("lab/pairs", "a" * 40, saved[0])
    fetched = PairClassifier.from_directory(download("lab/pairs", **pins), layout=LAYOUT)
    assert (fetched.model_id, fetched.artifacts) == ("lab/pairs", original.artifacts)

    other = [attrs.evolve(pin, sha256="0" * 64) for pin in original.artifacts[-1:]]
    with pytest.raises(VerificationError, match=r"model\.safetensors"):
        download("lab/pairs", **pins | {"artifacts": other}, offline=True)
    with pytest.raises(InputError, match="needs its revision and its artifacts"):
        download("lab/pairs")


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "net."])
def test_weights_that_were_saved_through_a_wrapper(saved, folder, prefix):
    state = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    wrapped = {prefix + key: tensor for key, tensor in state.items()}
    (folder / "model.safetensors").write_bytes(safetensors.torch.save(wrapped))
    assert_matches(saved[1], folder)


def test_a_copy_needs_no_files(folder):
    classifier = PairClassifier.from_directory(folder, layout=LAYOUT)
    shutil.rmtree(folder)
    assert copy.copy(classifier).predict(PAIRS[:1]) == classifier.predict(PAIRS[:1])
