import json
import os
import struct

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dnaexport import (
    DnaExporter,
    DnaRuntime,
    FileAccessError,
    FormatError,
    InputError,
    VerificationError,
)
from dnaexport._files import checkpoint
from dnaexport._files.reader import ControllerFile, TableFile
from tests.dna.support import (
    CASES,
    CHECKPOINT,
    TOKENIZER,
    VECTORS,
    VERSION_1,
    Twin,
    contents,
    controller_bytes,
    edited_tokenizer,
    export_state,
    pinned,
    random_state,
)


def test_the_bytes_are_the_original_exporters(exported):
    for name, expected in VECTORS["export"]["files"].items():
        assert pinned((exported / name).read_bytes()) == expected
    assert (exported / "tokenizer.json").read_bytes() == TOKENIZER.read_bytes()
    assert (exported / "manifest.json").read_bytes() == VERSION_1.read_bytes()
    assert len(contents(exported)) == 5


@pytest.mark.parametrize("case", CASES, ids=lambda case: ascii(case["prompt"][:20]))
def test_prompts_and_the_closing_comparison(case, tmp_path):
    exporter = DnaExporter.from_checkpoint(CHECKPOINT)
    report = exporter.export(tmp_path, tokenizer=TOKENIZER, prompt=case["prompt"])
    assert pinned((tmp_path / "prompt.u16").read_bytes()) == case["prompt_u16"]
    assert report.to_dict()["sample"]["tokens"] == case["tokens"]
    assert report.sample.finished == case["ended_by_eos"]
    for artifact in json.loads(json.dumps(report.to_dict()))["artifacts"]:
        assert pinned((tmp_path / artifact.pop("path")).read_bytes()) == artifact


@settings(max_examples=15)
@given(
    v=st.integers(400, 530),
    d=st.sampled_from([4, 8, 32, 64]),
    layers=st.integers(1, 3),
    ff=st.integers(1, 40),
    keys=st.sampled_from([(2, 2048), (2048, 2), (64, 192), (4096, 3)]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.float64]),
)
@pytest.mark.slow
def test_round_trip(tmp_path, monkeypatch, v, d, layers, ff, keys, dtype):
    monkeypatch.setattr(checkpoint, "_PIECE_ELEMENTS", 1000)
    state = random_state(v, d, layers, ff, *keys)
    state = {key: t if key == "codons" else t.to(dtype) for key, t in state.items()}
    folder = tmp_path / "out"
    export_state(state, folder, prompt="")
    expected = controller_bytes(state, v, d, layers, ff, *keys)
    assert (folder / "ctrl_dna.bin").read_bytes() == expected
    controller = ControllerFile(folder / "ctrl_dna.bin")
    table, codons = TableFile(folder / "codons.u8", controller.dimensions), state.pop("codons")
    for key, tensor in state.items():
        assert (controller.read(key) == tensor.float().numpy()).all()
    for row in (0, 1025, len(codons) - 1):
        assert table.row(row).tolist() == codons[row].tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_a_compiled_checkpoint_with_a_tied_head_and_training_state(tmp_path, dtype):
    state = random_state(d=32, layers=11, a=16, b=96)
    state = {key: t.long() if key == "codons" else t.to(dtype) for key, t in state.items()}
    stored = {"_orig_mod." + key.replace(".up.", "._orig_mod.up."): t for key, t in state.items()}
    stored = dict(sorted(stored.items()))
    stored["_orig_mod.lm_head.weight"] = state["embed.weight"]
    stored["_orig_mod.ca"] = state["ca"].T.contiguous().T.requires_grad_(dtype.itemsize > 1)
    torch.save({"model": stored, "config": {"d": 1}, "opt": {"step": 3}}, tmp_path / "c.pt")
    report = DnaExporter.from_checkpoint(tmp_path / "c.pt").export(tmp_path, tokenizer=TOKENIZER)
    assert report.sample.tokens == Twin(state).greedy(CASES[0]["ids"], 32)


def changed(key, value):
    state = random_state()
    if value is None:
        del state[key]
    else:
        state[key] = value
    return state


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (changed("embed.weight", None), "embed.weight is missing"),
        (changed("blocks.1.decay", None), "blocks.1.decay is missing"),
        (changed("blocks.7.decay", torch.ones(16)), "blocks.2.n1.weight is missing"),
        (changed("ra.weight", torch.ones(3)), "ra.weight has shape"),
        (changed("ca", torch.ones(16, 32)), r"ca has shape \[16, 32\], not \[32, 16\]"),
        (changed("cb", torch.full((32, 16), torch.nan)), "cb holds NaN"),
        (changed("cb", torch.full((32, 16), -torch.inf)), "cb holds NaN, infinity"),
        (changed("cb", torch.full((32, 16), 1e60, dtype=torch.float64)), "beyond float32"),
        (changed("cb", torch.ones(32, 16, dtype=torch.int8)), "cb must be floating point"),
        (changed("cb", torch.ones(32, 16).to_sparse()), "not a named dense tensor"),
        (changed("_orig_mod.cb", torch.ones(32, 16)), "holds cb twice"),
        (changed("codons", torch.full((1024, 4), 256)), "holds 256, which is not a byte"),
        (changed("codons", torch.full((1024, 4), -1)), "holds -1, which is not a byte"),
        (changed("codons", torch.ones(1024, 4)), "codons must hold integers"),
        (changed("lm_head.weight", torch.ones(400, 16)), "differs from embed.weight"),
        (changed("output.weight", torch.ones(400, 16)), "output.weight differs from embed"),
        (changed("blocks.0.o.bias", torch.ones(16)), "no place for .'blocks.0.o.bias'"),
        (changed("logit_scale", torch.tensor(2.0)), "no place for .'logit_scale'"),
        (changed("blocks.0.o.lora_A.weight", torch.ones(2, 16)), "merge it into the weights"),
        (random_state(d=64, a=12, b=10), "1,920 bytes ends inside a 4 KiB page"),
        (random_state(d=96), "rows of 24 bytes would cross"),
        (random_state(d=18), "D must be a multiple of 4"),
        (random_state(a=1, b=1024), "A must be from 2"),
        (random_state(v=399), "ids up to 399, but the model has 399"),
        (random_state(v=640), "ids up to 399, but the model has 640"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_checkpoint_is_refused_before_anything_is_written(tmp_path, state, message):
    with pytest.raises(FormatError, match=message):
        export_state(state, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": random_state(), "config": Trap()}, tmp_path / "c.pt")
    assert DnaExporter.from_checkpoint(tmp_path / "c.pt").dimensions.width == 16
    torch.save({"model": Trap()}, tmp_path / "c.pt")
    with pytest.raises(FormatError, match="may not run code"):
        DnaExporter.from_checkpoint(tmp_path / "c.pt")
    assert not (tmp_path / "ran").exists()


def test_files_that_are_not_the_checkpoint(tmp_path):
    torch.save({"step": 3}, tmp_path / "bare.pt")
    with pytest.raises(FormatError, match="has no state dict"):
        DnaExporter.from_checkpoint(tmp_path / "bare.pt")
    with pytest.raises(FormatError, match="damaged"):
        DnaExporter.from_checkpoint(TOKENIZER)
    with pytest.raises(FileAccessError, match="absent.pt"):
        DnaExporter.from_checkpoint(tmp_path / "absent.pt")
    digest = pinned(CHECKPOINT.read_bytes())["sha256"]
    assert DnaExporter.from_checkpoint(CHECKPOINT, sha256=digest).dimensions.keys_b == 24
    with pytest.raises(VerificationError, match="bare.pt"):
        DnaExporter.from_checkpoint(tmp_path / "bare.pt", sha256=digest)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "a\ud83d"}, "lone surrogate"),
        ({"prompt": b"a"}, "must be a string"),
        ({"prompt": "a" * 1_000_001}, "the limit is 1,000,000"),
        ({"layout": "monke"}, "layout must be one of"),
        ({"tokenizer": None}, "name the model's tokenizer.json"),
    ],
)
def test_bad_options_write_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export_state(random_state(), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("token", ["<s>", "</s>"])
def test_a_tokenizer_without_a_control_token(tmp_path, token):
    file = tmp_path / "tokenizer.json"
    file.write_bytes(TOKENIZER.read_bytes().replace(f'"{token}"'.encode(), b'"<other>"'))
    with pytest.raises(FormatError, match=f"has no {token} token"):
        export_state(random_state(), tmp_path / "out", file)


def test_ids_beyond_uint16(tmp_path):
    def move_the_letter_q(data):
        data["model"]["vocab"]["Q"] = 66399

    tokenizer = edited_tokenizer(tmp_path / "t.json", move_the_letter_q)
    state = random_state(v=66400, d=4, a=64, b=64)
    with pytest.raises(InputError, match="token 66399"):
        export_state(state, tmp_path / "out", tokenizer, prompt="Q")
    assert not (tmp_path / "out").exists()
    assert export_state(state, tmp_path / "out", tokenizer, prompt="a").dimensions.width == 4


def test_a_control_token_in_a_raw_prompt_becomes_its_id(tmp_path):
    export_state(random_state(), tmp_path / "out", prompt="a</s>")
    assert (tmp_path / "out" / "prompt.u16").read_bytes() == struct.pack("<3H", 1, 70, 2)


def test_the_comparison_catches_a_table_shifted_by_one_row(folder, monkeypatch):
    before, pieces = contents(folder), checkpoint.Checkpoint.table_pieces

    def shifted(self):
        data = b"".join(pieces(self))
        return [data[16:] + data[:16]]

    monkeypatch.setattr(checkpoint.Checkpoint, "table_pieces", shifted)
    with pytest.raises(VerificationError, match="do not match the checkpoint: token 1 is"):
        DnaExporter.from_checkpoint(CHECKPOINT).export(folder, tokenizer=TOKENIZER)
    assert contents(folder) == before


def test_the_drive_layout_replaces_the_other(folder):
    controller = (folder / "ctrl_dna.bin").read_bytes()
    exporter = DnaExporter.from_checkpoint(CHECKPOINT)
    exporter.export(folder, tokenizer=folder / "tokenizer.json", layout="drive")
    assert (folder / "controller.bin").read_bytes() == controller
    assert not (folder / "ctrl_dna.bin").exists()
    for verify in (True, False):
        result = DnaRuntime.from_directory(folder, verify=verify).generate(CASES[0]["prompt"])
        assert list(result.tokens) == CASES[0]["tokens"]


def test_progress_is_shown_only_on_request(tmp_path, capsys):
    export_state(random_state(), tmp_path / "out")
    assert capsys.readouterr() == ("", "")
    export_state(random_state(), tmp_path / "out", progress=True)
    assert "%|" in capsys.readouterr().err
