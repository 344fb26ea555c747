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
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import numpy as np
from PIL import Image

from _pinrun.strict_json import Fields, Json
from benchmarks.decisions_workload import (
    ALL_LAYERS,
    DEMO,
    PREFIX,
    USED_IDS,
    RandomModel,
    jev_style_of,
)
from benchmarks.harness import Report, add_models_flag, isolated, made_once, run_sections, timed
from jevstyle import Choice, Decision, JevStyleDecision
from jevstyle._api.model import engine_of
from jevstyle._files.tensor_index import TOWER_PREFIX
from jevstyle._pure.images.pixels import MAX_PIXELS
from jevstyle._pure.job import Job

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
        vision = self.architecture().vision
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
        embeddings = self._model.visual(found.pixel_values, found.image_grid_thw).pooler_output
        embeddings[0, 0].item()  # waits for an accelerator
        return embeddings, found.image_grid_thw

    def score(
        self, job: Job, question: int, verdict_ids: list[int], embeddings: "Tensor", grid: "Tensor"
    ) -> list[float]:
        import torch

        model, prompt = self._model, job.rendered[question].renderings[0].prompts[0]
        prefix, (head,) = (
            [token for block in prompt.prefix for token in block.tokens],
            prompt.suffix,
        )
        table = model.language_model.embed_tokens
        ids = torch.tensor([[*prefix, *head.tokens]], device=self._device)
        in_image = ids == model.config.image_token_id
        in_head = torch.arange(ids.shape[1], device=self._device) >= len(prefix)
        mask = (in_head <= in_head[:, None])[None, None]
        hidden = model.language_model(
            inputs_embeds=table(ids).masked_scatter(in_image[..., None], embeddings),
            position_ids=model.get_rope_index(ids, in_image.int(), image_grid_thw=grid)[0],
            attention_mask={"full_attention": mask, "linear_attention": None},
            use_cache=False,
        ).last_hidden_state[0, [len(prefix) + slot for slot in head.wanted]]
        yes, no = table.weight[verdict_ids]
        scores: list[float] = (hidden @ (yes - no)).tolist()
        return scores


def speed(report: Report, arguments: argparse.Namespace) -> None:
    """transformers answers the five questions one by one, and between them we take our turns."""
    import torch

    size, side = SeeingModel(arguments.layers, arguments.narrow), arguments.side
    name = f"jev-images-{size.layers}-layers{'-narrow' if size.narrow else ''}"
    folder = made_once(arguments.models / name, lambda path: isolated(size.write, path))
    model = JevStyleDecision(folder, arguments.device)
    peer, image = Transformers(size, folder, arguments.device), photo(side, 0)
    job = engine_of(model).prepare(STATE, QUESTIONS, images=[image])
    verdict_ids = [jev_style_of(model).config.slot_ids[word] for word in ("yes", "no")]

    def ours(image_bytes: bytes, questions: int) -> tuple[float, list[Decision]]:
        return timed(partial(model.score_many, STATE, QUESTIONS[:questions], images=[image_bytes]))

    ours(photo(64, 0), 1)
    ones, looks, calls, scores = [], [], [], []
    with torch.inference_mode():
        peer.look(photo(64, 0))
        for question in range(len(QUESTIONS)):
            ones.append(ours(photo(side, 1 + question), 1)[0])
            looking, seen = timed(partial(peer.look, image))
            reading, found = timed(partial(peer.score, job, question, verdict_ids, *seen))
            looks.append(looking)
            calls.append(looking + reading)
            scores += found
    (five, decisions), (five_kept, _) = ours(image, 5), ours(image, 5)
    expected = [score for decision in decisions for score in decision.scores.values()]
    if not (gap := float(np.abs(np.subtract(scores, expected)).max())) <= SCORE_TOLERANCE:
        raise SystemExit(f"our scores are {gap} from those of transformers")

    unit = f"s, with {size.layers} of {ALL_LAYERS} layers"
    for questions, mine, theirs, lead in [
        ("one question", statistics.median(ones), statistics.median(calls), 1.35),
        ("five questions", five, sum(calls), 4),
    ]:
        work = f"an image of {side} x {side}, {questions}"
        report.figure(work, "pinrun", mine, unit)
        report.figure(work, "transformers", theirs, unit)
        report.target(work, "against transformers", theirs / mine, at_least=lead)
    report.figure(
        work, "the same, if it ran its tower once", (sum(calls) - sum(looks[1:])) / five, "x"
    )
    report.figure(work, "pinrun, with the image in its cache", five_kept, unit)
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
