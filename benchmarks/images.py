"""Questions about a full-size image, against transformers: `python -m benchmarks.images`.

The weights are random and have the widths of the 2B v4. Its tower and its text model have 24 layers
each, and both are cut to `--layers`, so that each keeps its share of the work.
"""

import argparse
import io
import json
import math
import shutil
import statistics
import time
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import numpy as np
from PIL import Image

from _pinrun.strict_json import Fields, Json
from benchmarks.decisions_workload import ALL_LAYERS, DEMO, PREFIX, USED_IDS, RandomModel
from benchmarks.harness import Report, add_models_flag, isolated, made_once, run_sections
from jevstyle import Choice, JevStyleDecision
from jevstyle._api.jobs import prepare
from jevstyle._files.tensor_index import TOWER_PREFIX
from jevstyle._pure.pictures import MAX_PIXELS
from jevstyle._pure.vision import Vision

if TYPE_CHECKING:
    from torch import Tensor

STATE = {"receipt": "<|image_1|>", "policy": "Meals over 50 EUR need a manager's approval."}
QUESTIONS = [
    Choice(f"What is the {subject}?", ["low", "medium", "high"])
    for subject in ("total", "tax", "tip", "risk", "urgency")
]
SCORE_TOLERANCE = 5e-4  # that of the test vectors


@attrs.frozen
class SeeingModel(RandomModel):
    """With a tower, and without the embeddings of tokens that are never used."""

    def config(self, *, idle_layer: bool = True) -> dict[str, Json]:
        text, shrink = super().config(idle_layer=idle_layer), 8 if self.narrow else 1
        rope = Fields(text, "config").child("rope_parameters").raw
        rope = {**rope, "mrope_interleaved": True, "mrope_section": [11, 11, 10]}
        return {
            "model_type": "qwen3_5",
            "vision_start_token_id": USED_IDS - 3,
            "image_token_id": USED_IDS - 2,
            "vision_end_token_id": USED_IDS - 1,
            "text_config": text | {"vocab_size": USED_IDS, "rope_parameters": rope},
            "vision_config": {
                "depth": self.layers,
                "hidden_size": 1024 // shrink,
                "intermediate_size": 4096 // shrink,
                "num_heads": 16 // shrink,
                "out_hidden_size": text["hidden_size"],
                "num_position_embeddings": 2304,
                "hidden_act": "gelu_pytorch_tanh",
                "in_channels": 3,
                "patch_size": 16,
                "spatial_merge_size": 2,
                "temporal_patch_size": 2,
                "rope_parameters": {"rope_theta": 10_000.0, "rope_type": "axial"},
            },
        }

    def write(self, folder: Path) -> None:
        import torch
        from safetensors.torch import save_file

        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config()))
        for name in ("tokenizer.json", "readout_config.json"):
            shutil.copyfile(DEMO / name, folder / name)
        tensors = {PREFIX + name: tensor for name, tensor in self._tensors()}
        vision = Vision.from_config(Fields(self.config(), "config.json"), self.architecture())
        generator = torch.Generator().manual_seed(1)
        for name, shape in vision.tensor_shapes().items():
            middle = 1 if "norm" in name and name.endswith("weight") else 0
            spread = math.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.1
            tensor = torch.empty(shape, dtype=torch.bfloat16)
            tensors[TOWER_PREFIX + name] = tensor.normal_(middle, spread, generator=generator)
        save_file(tensors, folder / "model.safetensors")


def photo(side: int, seed: int) -> bytes:
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


@attrs.frozen
class Ours:
    """Seconds, and what transformers needs to give the same scores."""

    one: float
    five: float
    five_kept: float
    scores: list[list[float]]
    prefix: tuple[int, ...]
    heads: list[tuple[tuple[int, ...], tuple[int, ...]]]
    verdict_ids: tuple[int, int]


def time_ours(folder: Path, side: int, device: str) -> Ours:
    model = JevStyleDecision(folder, device)
    model.score_many(STATE, QUESTIONS, images=[photo(64, 0)])
    first, second, seconds = photo(side, 1), photo(side, 2), []
    for image, count in [(first, 1), (second, 5), (second, 5)]:
        start = time.perf_counter()
        decisions = model.score_many(STATE, QUESTIONS[:count], images=[image])
        seconds.append(time.perf_counter() - start)
    job, ids = prepare(model, STATE, QUESTIONS, images=[second]), model._settings.release.slot_ids
    heads = [posed.layouts[0].heads[0] for posed in job.posed]
    return Ours(
        one=seconds[0],
        five=seconds[1],
        five_kept=seconds[2],
        scores=[list(decision.scores.values()) for decision in decisions],
        prefix=job.prefix,
        heads=[(head.blocks[0], head.slots) for head in heads],
        verdict_ids=(ids["yes"], ids["no"]),
    )


class Transformers:
    """As the release's own runtime uses it: a pass for each question, with SDPA and no logits."""

    def __init__(self, size: SeeingModel, folder: Path, device: str) -> None:
        import torch
        import transformers
        from safetensors.torch import load_file

        config = transformers.Qwen3_5Config(**size.config(idle_layer=False))
        with torch.device("meta"):
            model = transformers.AutoModel.from_config(config, attn_implementation="sdpa").eval()
        for part in (model.visual, model.language_model):
            part.rotary_emb = type(part.rotary_emb)(part.config).to(device)
        stored = load_file(folder / "model.safetensors")
        tensors = {key: stored[f"model.{key}"].to(device).float() for key in model.state_dict()}
        model.load_state_dict(tensors, assign=True)
        self._model, self._device = model, device
        self._processor = transformers.Qwen2VLImageProcessorPil(
            patch_size=16,
            image_mean=[0.5] * 3,
            image_std=[0.5] * 3,
            size={"shortest_edge": 4096, "longest_edge": MAX_PIXELS},
        )

    def look(self, image: bytes) -> "tuple[Tensor, Tensor]":
        """The image's embeddings, and its grid of patches."""
        found = self._processor(Image.open(io.BytesIO(image)), return_tensors="pt").to(self._device)
        squares = self._model.visual(found.pixel_values, found.image_grid_thw).pooler_output
        squares[0, 0].item()  # waits for an accelerator
        return squares, found.image_grid_thw

    def score(self, ours: Ours, question: int, squares: "Tensor", grid: "Tensor") -> list[float]:
        import torch

        model, (tokens, slots) = self._model, ours.heads[question]
        table = model.language_model.embed_tokens
        ids = torch.tensor([ours.prefix + tokens], device=self._device)
        in_image = ids == model.config.image_token_id
        in_head = torch.arange(ids.shape[1], device=self._device) >= len(ours.prefix)
        mask = (in_head <= in_head[:, None])[None, None]
        hidden = model.language_model(
            inputs_embeds=table(ids).masked_scatter(in_image[..., None], squares),
            position_ids=model.get_rope_index(ids, in_image.int(), image_grid_thw=grid)[0],
            attention_mask={"full_attention": mask, "linear_attention": None},
            use_cache=False,
        ).last_hidden_state[0, [len(ours.prefix) + slot for slot in slots]]
        yes, no = table.weight[list(ours.verdict_ids)]
        scores: list[float] = (hidden @ (yes - no)).tolist()
        return scores


def time_transformers(
    size: SeeingModel, folder: Path, side: int, device: str, ours: Ours
) -> tuple[float, list[float], float]:
    """Its seconds on the image, those on each question's text, and the largest gap from our scores.

    Its work on the image is the same for each question, so that is timed twice, not five times.
    """
    import torch

    peer, image = Transformers(size, folder, device), photo(side, 2)
    looking, reading, gaps = [], [], []
    with torch.inference_mode():
        peer.look(photo(64, 0))
        for _ in range(2):
            start = time.perf_counter()
            seen = peer.look(image)
            looking.append(time.perf_counter() - start)
        for question, scores in enumerate(ours.scores):
            start = time.perf_counter()
            theirs = peer.score(ours, question, *seen)
            reading.append(time.perf_counter() - start)
            gaps += [abs(a - b) for a, b in zip(scores, theirs, strict=True)]
    return min(looking), reading, float(np.max(gaps))


def speed(report: Report, arguments: argparse.Namespace) -> None:
    """One contestant at a time, each in a process of its own."""
    size, side = SeeingModel(arguments.layers, arguments.narrow), arguments.side
    name = f"jev-images-{size.layers}-layers{'-narrow' if size.narrow else ''}"
    folder = made_once(arguments.models / name, lambda path: isolated(size.write, path))
    ours = isolated(time_ours, folder, side, arguments.device)
    looking, reading, gap = isolated(time_transformers, size, folder, side, arguments.device, ours)
    if not gap <= SCORE_TOLERANCE:
        raise SystemExit(f"our scores are {gap} from those of transformers")

    unit = f"s, with {size.layers} of {ALL_LAYERS} layers"
    calls = [looking + seconds for seconds in reading]
    for questions, mine, theirs, lead in [
        ("one question", ours.one, statistics.median(calls), 1.35),
        ("five questions", ours.five, sum(calls), 4),
    ]:
        work = f"an image of {side} x {side}, {questions}"
        report.figure(work, "pinrun", mine, unit)
        report.figure(work, "transformers", theirs, unit)
        report.target(work, "against transformers", theirs / mine, at_least=lead)
    shared = looking + sum(reading)
    report.figure(work, "the same, if it ran its tower only once", shared / ours.five, "x")
    report.figure(work, "pinrun, with the image in its cache", ours.five_kept, unit)
    report.figure(work, "distance between our scores and theirs", gap, "logits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--layers", type=int, choices=range(4, ALL_LAYERS + 1, 4), default=4)
    add("--side", type=int, choices=range(64, 1281, 32), default=1280, metavar="PIXELS")
    add("--narrow", action="store_true", help="an eighth of the width, to try the benchmark out")
    add("--device", default="cpu")
    add_models_flag(parser)
    run_sections("images", {"speed": speed}, parser)


if __name__ == "__main__":
    main()
