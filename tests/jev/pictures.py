"""The tiny random release that has a vision tower, and images to show it."""

import io
import json

import numpy as np
import pytest

from jevstyle import JevStyleDecision
from tests.support import DATA

Image = pytest.importorskip("PIL.Image")

FOLDER = DATA / "jev-images"
MODEL = FOLDER / "model"
CASES = {case["name"]: case for case in json.loads((FOLDER / "cases.json").read_bytes())["cases"]}
TOWER_SHARD = "model-00003-of-00003.safetensors"
PLAIN, WIDE, TALL = (FOLDER / "images" / f"{name}.png" for name in ("plain", "wide", "tall"))


def open_seeing(folder=MODEL, **options):
    return JevStyleDecision(folder, "cpu", **{"image_root": FOLDER, **options})


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), "u1"))


def encoded(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()
