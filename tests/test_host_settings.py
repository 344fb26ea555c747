"""A result does not depend on the host's torch settings, nor do those settings depend on us."""

import os
import warnings

import pytest
import torch

import jevstyle
from bio2nl_runtime import LanguageModel, PairClassifier
from tests.engines import HOST_SETTINGS, make_engine


def answers():
    decision = jevstyle.load("demo", device="cpu").decide("My parcel is late.", "Is it urgent?")
    return [
        *decision.probabilities.values(),
        *PairClassifier.from_pretrained("demo").margins([("MKTAYIAKQRQ", "MKTAYIAKQRL")]),
        LanguageModel.from_pretrained("demo").score(["MKTAYIAKQRQ"])[0].perplexity,
    ]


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


@pytest.mark.slow
@pytest.mark.parametrize("setting", HOST_SETTINGS)
def test_under_each_setting(engine_kind, setting):
    expected = answers()
    with HOST_SETTINGS[setting]():
        before = host_state()
        assert answers() == pytest.approx(expected, rel=1e-5)
        assert host_state() == before


def test_rounded_products_are_taken_in_float64():
    """This processor may ignore the setting, so the test above cannot show it."""
    with HOST_SETTINGS["matmul precision"]():
        assert make_engine("torch").matmul_dtype() == torch.float64
    assert make_engine("torch").matmul_dtype() == torch.float32
