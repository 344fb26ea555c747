"""For the DNA benchmark: random models of the published sizes, and two models' agreement."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dnaexport import Dimensions, Sampling
from dnaexport._network.decoding import Decoder
from dnaexport._network.diskchat import DiskChat
from dnaexport._pure.formats import END_TOKEN, FLOAT, pack_header, table_shape, tensor_shapes
from dnaexport._pure.sampling import softmax

FULL_SIZE = Dimensions(32000, 512, 16, 1536, 2048, 2048)
# Inferred from its author's figures: 77M active parameters, 0.5B in all, rows of 512 bytes.
DCR2_SIZE = Dimensions(32000, 512, 16, 1536, 1024, 1024, format="DCR2")


def random_weights(dimensions: Dimensions) -> dict[str, torch.Tensor]:
    """Scaled so that activations stay near 1 and greedy text does not repeat one token."""
    torch.manual_seed(0)
    state = {}
    for key, shape in tensor_shapes(dimensions).items():
        if len(shape) == 2:
            state[key] = torch.randn(shape) * (2 if key == "embed.weight" else 1) / shape[1] ** 0.5
        else:
            state[key] = torch.ones(shape) if key.endswith("weight") else torch.randn(shape) / 4
    state["embed.weight"][END_TOKEN] = 0  # so that greedy text never ends before it is timed
    return state


def random_table(dimensions: Dimensions) -> torch.Tensor:
    words = np.random.default_rng(0).bit_generator.random_raw(dimensions.table_bytes // 8)
    return torch.from_numpy(words.view(np.uint8).reshape(table_shape(dimensions)))


def write_checkpoint(file: Path) -> None:
    state = random_weights(FULL_SIZE) | {"codons": random_table(FULL_SIZE)}
    torch.save({"config": FULL_SIZE.to_dict(), "model": state}, file)


def write_dcr2(folder: Path) -> None:
    with (folder / "controller.bin").open("wb") as file:
        file.write(pack_header(DCR2_SIZE))
        for tensor in random_weights(DCR2_SIZE).values():
            tensor.numpy().astype(FLOAT).tofile(file)
    random_table(DCR2_SIZE).numpy().tofile(folder / "mem.i8")
    (folder / "scale.txt").write_text("0.01\n", encoding="utf-8")


def random_ids(count: int) -> list[int]:
    ids: list[int] = np.random.default_rng(0).integers(FULL_SIZE.vocabulary, size=count).tolist()
    return ids


def agreement(
    exact: DiskChat, reduced: DiskChat, prompts: Sequence[Sequence[int]]
) -> tuple[int, float, float]:
    """Along texts sampled from `exact`: their tokens, the share with the same top token, and the
    largest gap between the two models' probabilities of any token."""
    same, gaps = [], []
    for seed, prompt in enumerate(prompts):
        text = list(Decoder(exact, Sampling(temperature=1, seed=seed)).tokens(prompt, 64))
        exact_state, reduced_state = exact.initial_state, reduced.initial_state
        for ids in [prompt, *([token] for token in text[:-1])]:
            exact_state, wanted = exact.step(exact_state, ids, None)
            reduced_state, found = reduced.step(reduced_state, ids, None)
            same.append(wanted.argmax() == found.argmax())
            gaps.append(abs(softmax(wanted, 1) - softmax(found, 1)).max())
    return len(same), float(np.mean(same)), float(max(gaps))
