"""A result does not depend on the host's torch settings, nor do those settings depend on us."""

import os
import warnings
from contextlib import contextmanager

import pytest
import torch

import jevstyle
from bio2nl_runtime import LanguageModel, PairClassifier
from tests.engines import make_engine


def answers():
    decision = jevstyle.load("demo", device="cpu").decide("My parcel is late.", "Is it urgent?")
    return [
        *decision.probabilities.values(),
        *PairClassifier.from_pretrained("demo").margins([("MKTAYIAKQRQ", "MKTAYIAKQRL")]),
        LanguageModel.from_pretrained("demo").score(["MKTAYIAKQRQ"])[0].perplexity,
    ]


@contextmanager
def changed(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


SETTINGS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "default device": lambda: torch.device("meta"),
    "default dtype": lambda: changed(torch.get_default_dtype, torch.set_default_dtype, torch.half),
    "matmul precision": lambda: changed(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
    ),
    "threads": lambda: changed(torch.get_num_threads, torch.set_num_threads, 3),
    "deterministic": lambda: changed(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True
    ),
}


def host_state():
    return [
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_float32_matmul_precision(),
        torch.get_num_threads(),
        torch.is_autocast_enabled("cpu"),
        torch.is_grad_enabled(),
        torch.get_rng_state().tolist(),
        float(torch.tensor(1e-40, dtype=torch.float32, device="cpu") * 2),  # are denormals flushed?
        list(warnings.filters),
        dict(os.environ),
    ]


@pytest.mark.parametrize("setting", SETTINGS)
def test_under_each_setting(engine_kind, setting):
    expected = answers()
    with SETTINGS[setting]():
        before = host_state()
        assert answers() == pytest.approx(expected, rel=1e-5)
        assert host_state() == before


def test_rounded_products_are_taken_in_float64():
    """This processor may ignore the setting, so the test above cannot show it."""
    with SETTINGS["matmul precision"]():
        assert make_engine("torch").product_dtype() == torch.float64
    assert make_engine("torch").product_dtype() == torch.float32
