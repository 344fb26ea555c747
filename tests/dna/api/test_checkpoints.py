"""Checkpoints as trainers save them, and as they overwrite them."""

import argparse
import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import save_file

from dnaexport import DnaExporter, DnaRuntime, FormatError, VerificationError
from dnaexport._files import writer
from tests.dna.support import (
    CHECKPOINT,
    TOKENIZER,
    contents,
    edited_tokenizer,
    overwrite,
    pinned,
    vector_state,
)
from tests.shared.files.samples import LFS_POINTER


def prefixed(prefix):
    return {prefix + key: tensor for key, tensor in vector_state().items()}


@pytest.mark.parametrize(
    ("payload", "protocol"),
    [
        (lambda: vector_state(), 2),
        (lambda: {"model": prefixed("module.") | {"module.step": torch.tensor(3)}}, 2),
        (lambda: {"state_dict": prefixed("model."), "epoch": 3}, 2),
        (
            lambda: {"model": vector_state(), "args": argparse.Namespace(lr=0.1), "lora": {"r": 0}},
            4,
        ),
    ],
    ids=["bare", "data parallel", "lightning", "beside its arguments"],
)
def test_each_gives_the_same_export(tmp_path, exported, payload, protocol):
    file = tmp_path / ("step.pt" if sys.platform == "win32" else "12:00.pt")
    torch.save(payload(), file, pickle_protocol=protocol)
    exporter = DnaExporter.from_checkpoint(file, sha256=pinned(file.read_bytes())["sha256"])
    exporter.export(tmp_path / "out", tokenizer=TOKENIZER)
    assert contents(tmp_path / "out") == contents(exported)


def test_safetensors_give_the_same_export(tmp_path, exported):
    file = tmp_path / "blob"  # as in the hub's cache, with no suffix
    save_file({key: t.contiguous() for key, t in prefixed("_orig_mod.").items()}, file)
    DnaExporter.from_checkpoint(file).export(tmp_path / "out", tokenizer=TOKENIZER)
    assert contents(tmp_path / "out") == contents(exported)
    (tmp_path / "cut").write_bytes(file.read_bytes()[:-1])
    with pytest.raises(FormatError, match="cut is a damaged safetensors file"):
        DnaExporter.from_checkpoint(tmp_path / "cut")


@pytest.mark.parametrize(
    "payload",
    [
        lambda: {"model": vector_state(), "lora": {"blocks.0.o.A": torch.ones(2, 64)}},
        lambda: {"model": vector_state(), "extra": {"peft": {"o.lora_A": torch.ones(2, 64)}}},
        lambda: {"base_model.model.blocks.0.o.lora_A.weight": torch.ones(2, 64)},
    ],
    ids=["beside the model", "deeper", "alone"],
)
def test_an_adapter_is_never_left_out(tmp_path, payload):
    torch.save(payload(), tmp_path / "c.pt")
    with pytest.raises(FormatError, match="holds an adapter"):
        DnaExporter.from_checkpoint(tmp_path / "c.pt")


@pytest.mark.parametrize("name", ["adapter_config.json", "adapter_model.safetensors"])
def test_nor_is_an_adapter_in_a_file_of_its_own(tmp_path, exported, name):
    folder = shutil.copytree(exported, tmp_path / "model")
    (folder / name).write_text("{}")
    with pytest.raises(FormatError, match="holds an adapter"):
        DnaExporter.from_checkpoint(shutil.copy(CHECKPOINT, folder))
    with pytest.raises(FormatError, match="holds an adapter"):
        DnaRuntime.from_directory(folder)


def test_a_tokenizer_that_was_saved_with_truncation(tmp_path, exported):
    cut = json.loads('{"direction":"Right","max_length":4,"strategy":"LongestFirst","stride":0}')
    tokenizer = edited_tokenizer(tmp_path / "t.json", lambda data: data.update(truncation=cut))
    DnaExporter.from_checkpoint(CHECKPOINT).export(tmp_path / "out", tokenizer=tokenizer)
    assert contents(tmp_path / "out")["prompt.u16"] == contents(exported)["prompt.u16"]


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "sft.pt").write_bytes(LFS_POINTER)
    with pytest.raises(FormatError, match="Git LFS"):
        DnaExporter.from_checkpoint(tmp_path / "sft.pt")


@pytest.mark.parametrize("moment", ["before", "during"])
@pytest.mark.parametrize("pin", [True, False])
def test_an_overwritten_checkpoint_is_not_exported(folder, tmp_path, monkeypatch, pin, moment):
    file, before = shutil.copyfile(CHECKPOINT, tmp_path / "c.pt"), contents(folder)
    data, write_files = file.read_bytes(), writer.write_files
    exporter = DnaExporter.from_checkpoint(file, sha256=pinned(data)["sha256"] if pin else None)
    weights = vector_state()["ca"].numpy().tobytes()
    assert weights in data

    def train_on():
        overwrite(file, data.replace(weights, bytes(len(weights))), keep_time=True)

    if moment == "before":
        train_on()
    else:
        monkeypatch.setattr(writer, "write_files", lambda *a: train_on() or write_files(*a))
    with pytest.raises(VerificationError, match="c.pt changed"):
        exporter.export(folder, tokenizer=TOKENIZER)
    assert contents(folder) == before
