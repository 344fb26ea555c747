"""Tiny models and tokenizers, saved by transformers itself."""

import json
import shutil

import pytest
import torch

from tests.bio2nl.support import TINY

transformers = pytest.importorskip("transformers")

PAD, END, SEPARATOR = "<|pad_v2|>", "<|eos_v2|>", "<|pair_v2|>"


def save(
    folder, dtype=torch.float32, shard="1GB", kind="ForSequenceClassification", seed=0, **settings
):
    torch.manual_seed(seed)
    shape = {"n_layer": 2, "n_embd": 24, "n_head": 2, "n_positions": 200, "vocab_size": 400}
    config = transformers.GPT2Config(**shape | {"pad_token_id": 0} | settings)
    model = getattr(transformers, f"GPT2{kind}")(config)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    shutil.copyfile(TINY / "tokenizer.json", folder / "tokenizer.json")
    return model.float().eval()


def save_tokenizer(folder, processor=None, **settings):
    """The tokenizer as `AutoTokenizer` then loads it."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(TINY / "tokenizer.json"), pad_token=PAD, **settings
    )
    if processor is not None:
        tokenizer.backend_tokenizer.post_processor = processor
    tokenizer.save_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder)


def save_older_tokenizer(folder, files):
    """`vocab.json` and `merges.txt` in place of `tokenizer.json`, with other JSON `files`."""
    model = json.loads((TINY / "tokenizer.json").read_bytes())["model"]
    (folder / "tokenizer.json").unlink()
    merges = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
    (folder / "merges.txt").write_text("\n".join(merges), encoding="utf-8")
    for name, content in ({"vocab.json": model["vocab"]} | files).items():
        (folder / name).write_text(json.dumps(content))
    return transformers.AutoTokenizer.from_pretrained(folder)


def logits_of(model, tokenizer, examples, max_length):
    """The usual recipe, as one padded batch."""
    texts = [examples] if isinstance(examples[0], str) else map(list, zip(*examples, strict=True))
    inputs = tokenizer(
        *texts, truncation=True, max_length=max_length, padding="max_length", return_tensors="pt"
    )
    with torch.no_grad():
        return model(**inputs).logits
