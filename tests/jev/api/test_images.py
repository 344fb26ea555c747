"""Questions about images, on the author's answers for a tiny model."""

import json
import pickle
import sys
from dataclasses import dataclass
from typing import Annotated

import attrs
import numpy as np
import pytest

import jevstyle
from _pinrun.files.artifacts import Artifact
from jevstyle._cli import main
from jevstyle._files.pins import RELEASES
from jevstyle._network.qwen35.tower import VisionTower
from jevstyle._pure.images.pixels import ResizedImage
from jevstyle.testing import scripted
from tests.jev.pictures import (
    CASES,
    FOLDER,
    MODEL,
    PLAIN,
    TALL,
    TOWER_SHARD,
    WIDE,
    Image,
    noise,
    open_seeing,
)
from tests.jev.tiny import edit_json, files_under, open_tiny, pin_of, write_manifest
from tests.support import modules_loaded_by, tamperings, writable_copy

STRADDLE = CASES["straddles_block_cut"]


@pytest.fixture(scope="module")
def model():
    return open_seeing()


@pytest.fixture
def looks(monkeypatch):
    """The pictures that have gone through a tower."""
    seen, look = [], VisionTower.__call__
    monkeypatch.setattr(VisionTower, "__call__", lambda self, p: seen.append(p) or look(self, p))
    return seen


def close_to(decision):
    return pytest.approx(decision.scores, abs=5e-5)


@pytest.mark.parametrize(
    "engine_kind",
    ["native", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("torch", "accelerator"))],
    indirect=True,
)
@pytest.mark.parametrize("name", CASES)
def test_the_authors_answers(name, engine_kind):
    given, result = dict(CASES[name]["input"]), CASES[name]["result"]
    if name == "rgba_and_palette":  # the author's runtime drops transparency, which we show
        given["images"] = [Image.open(FOLDER / each).convert("RGB") for each in given["images"]]
    model = open_seeing(max_pixels=given.pop("max_pixels", 1_638_400))
    decision = model.decide(**given)
    assert decision.scores == pytest.approx(result["scores"], abs=5e-4)
    assert decision.probabilities == pytest.approx(result["probabilities"], abs=5e-4)
    assert decision.input_tokens == model.count_tokens(**given) == result["input_tokens"]
    assert decision.image_tokens == decision.get("image_tokens") == result["image_tokens"]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "error"), [("bfloat16", 0.004), ("int8", 0.012)])
def test_lower_precisions_stay_near(dtype, error, engine_kind):
    """`error` is that of one product. The tower rounds ten, and their errors add as noise does."""
    case, picture = CASES["object_state_jpeg"], ResizedImage(np.asarray(noise(96, 160)))
    squares = []
    for model in (open_seeing(), open_seeing(dtype=dtype)):
        probabilities = model.decide(**case["input"]).probabilities
        assert probabilities == pytest.approx(case["result"]["probabilities"], abs=0.01)
        backend = model._engine.scorer._backend
        with backend._engine.running():
            squares.append(backend._tower(picture))
    exact, rounded = squares
    assert (rounded - exact).norm() < error * 10**0.5 * exact.norm()


def test_markers_out_of_order_get_their_own_pictures(model):
    swapped = model.decide("a <|image_2|> b <|image_1|>", "q", images=[WIDE, TALL])
    in_order = "a <|image_1|> b <|image_2|>"
    assert swapped.scores == close_to(model.decide(in_order, "q", images=[TALL, WIDE]))
    assert swapped.scores != close_to(model.decide(in_order, "q", images=[WIDE, TALL]))


def test_an_image_is_read_once_and_known_by_its_pixels(looks):
    model, image = open_seeing(), noise(96, 64)
    first, _ = model.score_many("s", ["q", "another"], images=[image])
    assert model.decide("s", "q", images=[image.copy()]).scores == close_to(first)
    assert (len(looks), model.last_timing["state_reused"]) == (1, True)
    image.putpixel((5, 5), (0, 0, 0))
    assert model.decide("s", "q", images=[image]).scores != first.scores
    assert (len(looks), model.last_timing["state_reused"]) == (2, False)


@pytest.mark.slow
@pytest.mark.parametrize("cache_bytes", [0, 10**8])
def test_an_image_that_a_block_cuts_goes_through_the_tower_once(cache_bytes, looks):
    model, given = open_seeing(state_cache_bytes=cache_bytes), STRADDLE["input"]
    if cache_bytes:
        model.decide(**given | {"state": given["state"] + " page"})
    assert model.decide(**given).scores == pytest.approx(STRADDLE["result"]["scores"], abs=5e-4)
    assert (len(looks), model.last_timing["reused_tokens"]) == (1, 2048 if cache_bytes else 0)


def test_ask_and_a_scripted_model_take_images(model):
    @dataclass
    class Form:
        done: Annotated[bool, "Is it done?"]

    assert (
        model.ask("s", Form, images=[PLAIN]).done
        == model.decide("s", "Is it done?", images=[PLAIN]).value
    )
    stand_in = scripted({"Is it done?": lambda state: state == "<|image_1|>\ns"})
    assert stand_in.ask("s", Form, images=[PLAIN]) == Form(True)
    with pytest.raises(FileNotFoundError):
        stand_in.ask("s", Form, images=["absent.png"])


def test_images_over_the_budget_are_refused_undecoded(model, monkeypatch):
    monkeypatch.delattr(Image.Image, "convert")
    with pytest.raises(jevstyle.InputBudgetError, match="first 2 image.*28 tokens.*max_pixels"):
        model.decide("s", "q", images=[PLAIN] * 3, max_len=20)


def test_one_image_must_be_in_a_list(model):
    with pytest.raises(TypeError, match="images must be a list"):
        model.decide("s", "q", images=str(PLAIN))


@pytest.mark.parametrize("backend", ["torch", "mlx"])
def test_a_model_without_a_tower_says_which_has_one(backend):
    with pytest.raises(ValueError, match="text only.*'2b-v4', backend='torch'"):
        open_tiny(backend, MODEL if backend == "mlx" else None).decide("s", "q", images=[PLAIN])


def test_without_pillow_the_extra_is_named(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(jevstyle.UnavailableError, match="'images' extra"):
        model.decide("s", "q", images=[PLAIN])


def test_a_pickled_model_keeps_its_image_options(tmp_path, monkeypatch):
    monkeypatch.chdir(FOLDER)
    stored = pickle.dumps(open_seeing(max_pixels=40_000, image_root="images"))
    monkeypatch.chdir(tmp_path)
    assert pickle.loads(stored).decide("s", "q", images=["large.png"]).image_tokens == 35


def test_a_closed_model_loads_no_tower():
    with open_seeing() as model:
        pass
    with pytest.raises(jevstyle.UnavailableError, match="closed"):
        model.decide("s", "q", images=[PLAIN])
    assert TOWER_SHARD not in model.load_report.trust


@pytest.fixture
def published(hub, tmp_path, monkeypatch):
    """The tiny release at the address of the 2B v4, with an image in place of its receipt."""
    folder, build = writable_copy(MODEL, tmp_path / "v4"), RELEASES["2b-v4"]["torch"]
    (folder / "assets").mkdir()
    (folder / "assets/receipt.png").write_bytes(PLAIN.read_bytes())
    write_manifest(folder)
    shards = (path for path in files_under(folder) if path.endswith(".safetensors"))
    pins = tuple(Artifact(path, **pin_of(folder / path)) for path in shards)
    monkeypatch.setitem(RELEASES["2b-v4"], "torch", attrs.evolve(build, artifacts=pins))
    hub.publish(build.repository.name, build.repository.revision, folder)
    return hub


@pytest.mark.slow
def test_the_tower_is_fetched_at_the_first_image(published):
    model = jevstyle.load("2b-v4", device="cpu")
    text, identity = model.decide("s", "q"), model._engine.files.identity()
    with pytest.raises(FileNotFoundError):
        model.decide("s", "q", images=["absent.png"])
    assert not any(TOWER_SHARD in path for _, path in published.requests)
    model.decide("s", "q", images=[PLAIN])
    assert model.load_report.trust[TOWER_SHARD] == "digest"
    assert model._engine.files.identity() == identity
    assert model.decide("s", "q").scores == close_to(text)


@pytest.mark.slow
def test_download_fetches_the_tower_too(published):
    jevstyle.load("2b-v4", device="cpu")
    model = jevstyle.load("2b-v4", device="cpu", offline=True)
    with pytest.raises(FileNotFoundError, match=f"hf download .* {TOWER_SHARD}"):
        model.decide("s", "q", images=[PLAIN])
    assert (jevstyle.download("2b-v4", backend="torch") / TOWER_SHARD).exists()
    assert model.decide("s", "q", images=[PLAIN]).image_tokens == 12


@pytest.mark.slow
def test_selftest_takes_the_receipt_from_the_release(published, capsys):
    command = ["selftest", "--model", "2b-v4", "--device", "cpu"]
    jevstyle.load("2b-v4", device="cpu")
    main([*command, "--offline"])
    assert "of 4 examples agree; 2 more could not be run" in capsys.readouterr().out
    jevstyle.download("2b-v4", backend="torch")
    assert main([*command, "--offline"]) == 1  # random weights
    out = capsys.readouterr().out
    state = {"receipt": "<|image_1|>", "policy": "Meals over 50 EUR need a manager approval."}
    ours = open_seeing().decide(state, "Does this receipt need a manager approval?", images=[PLAIN])
    assert f"0.884{ours.probabilities['true']:8.3f}" in out
    assert out.endswith("of 6 examples agree\n")


def test_a_changed_tower_is_refused_and_text_is_not(tmp_path):
    folder = writable_copy(MODEL, tmp_path / "v4")
    for _ in tamperings(folder / TOWER_SHARD):
        model = jevstyle.load(folder, device="cpu")
        for _attempt in range(2):
            with pytest.raises((jevstyle.VerificationError, FileNotFoundError), match=TOWER_SHARD):
                model.decide("s", "q", images=[PLAIN])
        assert model.decide("s", "q").image_tokens is None


def test_download_verifies_a_folders_tower_if_it_has_one(tmp_path):
    folder = writable_copy(MODEL, tmp_path / "v4")
    for fault in tamperings(folder / TOWER_SHARD):
        if fault == "removed":
            assert jevstyle.download(folder) == folder
        else:
            with pytest.raises(jevstyle.VerificationError, match=TOWER_SHARD):
                jevstyle.download(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"patch_size": 14}, "vision_config.patch_size must be 16"),
        ({"deepstack_visual_indexes": [1]}, "must be empty"),
        ({"depth": 3}, "blocks.2.norm1.weight is missing"),
    ],
)
def test_a_tower_that_we_cannot_run_is_named(change, message, tmp_path):
    config = writable_copy(MODEL, tmp_path / "v4") / "config.json"
    edit_json(config, vision_config=json.loads(config.read_bytes())["vision_config"] | change)
    model = open_seeing(config.parent, verify=False)
    with pytest.raises(jevstyle.FormatError, match=message):
        model.decide("s", "q", images=[PLAIN])


@pytest.mark.slow
def test_text_needs_no_pillow():
    code = f"import jevstyle; jevstyle.load({str(MODEL)!r}, device='cpu').decide('s', 'q')"
    assert "PIL" not in modules_loaded_by(code)
