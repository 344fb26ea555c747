"""`jevstyle selftest`: our probabilities on the user's weights, beside the published ones."""

import argparse
from collections import Counter

from _pinrun.command import FAILED
from _pinrun.errors import FileAccessError, InputError, UnavailableError, needs_extra
from jevstyle._api.constructors import JevStyleDecision, JevStyleDecisionMLX
from jevstyle._api.model import DecisionModel, engine_of
from jevstyle._cli.options import add_model_arguments, open_model
from jevstyle._files.pins import RELEASES
from jevstyle._tasks.selftest import EXAMPLES, Example

# The largest gaps in a probability from float32 that the author measured. Our int8 is held to
# llama.cpp's Q8_0. The 0.8B has no figures of its own, and the v4 only that one.
_GAP_16_BIT = 0.035
_GAP_MLX_8_BIT = 0.162
_GAP_Q8_0 = 0.033
_GAP_Q8_0_V4 = 0.062


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser, answer_options=False)


def run(arguments: argparse.Namespace) -> int:
    with open_model(arguments) as model:
        examples = _examples(model, arguments.model)
        trust = Counter(model.load_report.trust.values())
        print(f"{model.name} on {model.backend}, {model.device}, {model.dtype}")
        print("files by trust:", ", ".join(f"{kind} {n}" for kind, n in sorted(trust.items())))
        print(f"\n{'':<18}{'published':>10}{'ours':>8}{'allowed gap':>13}")
        verdicts = Counter(_show(model, example) for example in examples)
    skipped = f"; {verdicts[None]} more could not be run" if verdicts[None] else ""
    print(f"\n{verdicts[True]} of {verdicts[True] + verdicts[False]} examples agree{skipped}")
    return FAILED if verdicts[False] else 0


def _examples(model: DecisionModel, release: str | None) -> tuple[Example, ...]:
    name = model.name.removesuffix("-MLX")
    if release in RELEASES:
        name = RELEASES[release]["torch"].repository.name.partition("/")[2]
    if name not in EXAMPLES:
        raise InputError(f"there are no examples for {name!r}, only for {', '.join(EXAMPLES)}")
    return EXAMPLES[name]


def _precision_gap(model: DecisionModel) -> float:
    if isinstance(model, JevStyleDecisionMLX) and model.precision == "8bit":
        return _GAP_MLX_8_BIT
    if model.dtype == "int8":
        return _GAP_Q8_0_V4 if model.name.endswith("-v4") else _GAP_Q8_0
    return 0 if model.dtype == "float32" else _GAP_16_BIT


def _images(model: DecisionModel, example: Example) -> list[bytes]:
    """From the release itself, fetched and verified like its other files."""
    if example.image is None:
        return []
    image_processor = engine_of(model).require_image_processor()
    assert isinstance(model, JevStyleDecision)
    with needs_extra("images"):
        import PIL  # noqa: F401 (so that its absence shows before anything is downloaded)
    files = model._recipe.folder.files
    if not files.has(example.image):
        raise FileAccessError(f"{files.root} has no {example.image}")
    image = files.read(example.image)
    image_processor.load_tower()
    return [image]


def _show(model: DecisionModel, example: Example) -> bool | None:
    """Print one example, and say whether it agrees; `None` if its image cannot be read here."""
    try:
        images = _images(model, example)
    except (FileAccessError, InputError, UnavailableError) as error:
        print(f"{example.question.instructions}\n  not run: {error}")
        return None
    ours = model.decide(
        example.state, example.question, category=example.category, images=images
    ).probabilities
    allowed = example.tolerance + _precision_gap(model)
    agrees = {name: abs(ours[name] - p) <= allowed for name, p in example.published.items()}
    print(example.question.instructions)
    for name, published in example.published.items():
        figures = f"{published:>10.3f}{ours[name]:>8.3f}{allowed:>13.3f}"
        print(f"  {name:<16}{figures}  {'ok' if agrees[name] else 'DIFFERS'}", flush=True)
    return all(agrees.values())
