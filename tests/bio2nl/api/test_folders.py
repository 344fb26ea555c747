"""Folders as the authors now publish them: weights alone, several layouts, and many seeds."""

import json
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch

from bio2nl_runtime import (
    FormatError,
    InputError,
    LanguageModel,
    PairClassifier,
    PairLayout,
    Study,
    VerificationError,
)
from bio2nl_runtime._files.folder_names import name_folders
from bio2nl_runtime._pure.model_ids import mix_and_seeds
from tests.bio2nl.folders import END, save, save_tokenizer
from tests.bio2nl.support import HELD_OUT, PAIRS, quiet, run
from tests.support import writable_copy

FEW = PAIRS[:6]

pytestmark = [quiet, pytest.mark.filterwarnings("error:.*(layout|end token)")]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Models that pad with their end token, and a tokenizer that lies apart."""
    root = tmp_path_factory.mktemp("bank")
    names = ["plain_seed1", "plain_seed2", "eos_seed1"]
    models = {name: save(root / name, seed=n, pad_token_id=1) for n, name in enumerate(names)}
    for name in names:
        (root / name / "tokenizer.json").unlink()
    return root, models, save_tokenizer(root / "tokenizer")


def expected(saved, name, pairs=FEW):
    """What transformers computes at the last token that the attention mask keeps."""
    _, models, tokenizer = saved
    end, margins = [1] * name.startswith("eos"), []
    for pair in pairs:
        ids = tokenizer(*pair, truncation=True, max_length=30 - len(end)).input_ids + end
        with torch.no_grad():
            state = models[name].transformer(torch.tensor([ids])).last_hidden_state[0, -1]
            margins.append(models[name].score(state).diff().item())
    return pytest.approx(margins, abs=1e-4)


def layouts(root):
    return {
        "plain": PairLayout.from_tokenizer(root / "tokenizer", max_length=30),
        "eos_seed1": PairLayout.from_tokenizer(root / "tokenizer", max_length=30, end=END),
    }


def test_pooling_at_a_final_eos_that_is_also_the_padding(saved):
    stated = PairLayout(separator=None, end=END, first_cap=30, second_cap=30, max_length=30)
    root = saved[0]
    for layout in (stated, layouts(root)["eos_seed1"]):
        options = {"layout": layout, "tokenizer": root / "tokenizer"}
        classifier = PairClassifier.from_directory(root / "eos_seed1", **options)
        assert classifier.margins(FEW) == expected(saved, "eos_seed1")


def test_a_tokenizer_elsewhere_is_pinned_like_the_rest(saved, tmp_path):
    folder, layout = saved[0] / "plain_seed1", layouts(saved[0])["plain"]
    tokenizer = writable_copy(saved[0] / "tokenizer", tmp_path / "tokenizer")
    classifier = PairClassifier.from_directory(folder, layout=layout, tokenizer=tokenizer)
    assert "tokenizer.json" in [pin.path for pin in classifier.artifacts]
    stored = pickle.dumps(classifier)
    assert pickle.loads(stored).margins(FEW[:1]) == classifier.margins(FEW[:1])
    save_tokenizer(tokenizer, truncation_side="left")
    with pytest.raises(VerificationError, match="tokenizer"):
        pickle.loads(stored)
    with pytest.raises(FileNotFoundError, match="tokenizer= or --tokenizer"):
        PairClassifier.from_directory(folder, layout=layout)


def test_the_tokenizer_of_another_model_is_refused(saved, tmp_path):
    save(tmp_path, kind="LMHeadModel", vocab_size=600)
    with pytest.raises(FormatError, match="has 400 tokens, and the model 600"):
        LanguageModel.from_directory(tmp_path, tokenizer=saved[0] / "tokenizer")


def test_a_study_has_a_layout_for_each_model(saved):
    root, by_name = saved[0], layouts(saved[0])
    folders, tokenizer = sorted(root.glob("*_seed*")), root / "tokenizer"
    study = Study.from_directories(folders, layout=by_name, tokenizer=tokenizer)
    assert [(one.mix, one.ft_seed) for one in study.models] == [
        ("eos", 1),
        ("plain", 1),
        ("plain", 2),
    ]
    for name, margins in pickle.loads(pickle.dumps(study)).margins(FEW).items():
        assert margins == expected(saved, name)
    with pytest.raises(InputError, match="layout has none for eos_seed1"):
        Study.from_directories(folders, layout={"plain": by_name["plain"]}, tokenizer=tokenizer)
    with pytest.raises(InputError, match="no mix or model 'plane'; did you mean 'plain'"):
        Study.from_directories(folders, layout=by_name, tokenizer={"plane": tokenizer})


def test_the_command_has_a_layout_for_each_model(saved, tmp_path, capsys):
    root, file = saved[0], tmp_path / "pairs.json"
    file.write_text(json.dumps([{"sentence1": a, "sentence2": b} for a, b in FEW]))
    eos = json.dumps(layouts(root)["eos_seed1"].to_dict())
    words = ["predict", "--model-dir", root / "*_seed*", "--tokenizer", root / "tokenizer"]
    words += ["--max-length", 30, "--layout", f"eos={eos}", "--pairs", file]
    rows = list(map(json.loads, run(capsys, *words)[1].splitlines()))
    for name in saved[1]:
        found = [row["logit_margin_label_1_minus_0"] for row in rows if row["model_id"] == name]
        assert found == expected(saved, name)
    assert "given twice" in run(capsys, *words, "--max-length", 20)[2]


@pytest.mark.parametrize(
    "name",
    [
        "plain_seed1/generation_config.json",
        "plain_seed1/adapter_config.json",
        "tokenizer/vocab.json",
    ],
)
def test_no_output_takes_the_place_of_a_models_file(saved, name, capsys):
    root = saved[0]
    words = ["--model-dir", root / "plain_seed1", "--tokenizer", root / "tokenizer"]
    words += ["--max-length", 30, "--pairs", HELD_OUT, "--out", root / name]
    assert [run(capsys, command, *words)[0] for command in ("predict", "evaluate")] == [1, 1]
    assert not (root / name).exists()


def test_seeds_in_paths_stay_with_their_mix():
    paths = ["EP/m_seed1", "EP/m_seed2", "ES/m_seed1", "x_seed3/best", "x_seed4/best", "EE/seed5"]
    found = list(map(mix_and_seeds, name_folders([*paths, "ES/seed5"])))
    assert found[:3] == [("EP/m", 0, 1), ("EP/m", 0, 2), ("ES/m", 0, 1)]
    assert found[3:] == [("x/best", 0, 3), ("x/best", 0, 4), ("EE", 0, 5), ("ES", 0, 5)]


def test_an_adapter_is_never_ignored(tmp_path):
    save(tmp_path, kind="LMHeadModel")
    pins = LanguageModel.from_directory(tmp_path).artifacts
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        Path(tmp_path, name).write_text("{}")
        for artifacts in (None, pins):
            with pytest.raises(FormatError, match="an adapter.*merge_and_unload"):
                LanguageModel.from_directory(tmp_path, artifacts=artifacts)
        Path(tmp_path, name).unlink()
    file = tmp_path / "model.safetensors"
    lora = {"transformer.h.0.attn.c_attn.lora_A.weight": torch.ones(2, 24)}
    file.write_bytes(safetensors.torch.save(safetensors.torch.load(file.read_bytes()) | lora))
    with pytest.raises(FormatError, match="lora_A"):
        LanguageModel.from_directory(tmp_path)
