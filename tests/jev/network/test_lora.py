"""An adapter against the twin with merged weights. test_architectures.py holds it to peft."""

import pytest
import torch

from _pinrun.strict_json import Fields
from jevstyle import FormatError
from jevstyle._network.lora import Adapter
from tests.jev.qwen import BACKENDS, Model, head, save, score, tokens

UP, QUERY = "layers.0.mlp.up_proj", "layers.1.self_attn.q_proj"


def factors(model, prefix="base_model.model.model."):
    generator, found = torch.Generator().manual_seed(1), {}
    for name in (UP, QUERY):
        rows, columns = model.tensors[f"{name}.weight"].shape
        for factor, shape in ("A", (2, columns)), ("B", (rows, 2)):
            found[f"{prefix}{name}.lora_{factor}.weight"] = (
                torch.randn(shape, generator=generator) / 4
            )
    return found


def adapter(model, tensors, **changes):
    fields = Fields({"peft_type": "LORA", "r": 2, "lora_alpha": 3} | changes, "adapter_config.json")
    return Adapter(fields, save(model.folder / "adapter_model.safetensors", tensors))


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_adds_its_scaled_product(tmp_path, backend):
    model, state, question = Model(tmp_path), [tokens(12)], head(8)
    opened, bare = model.open(backend, adapter=adapter(model, factors(model))), factors(model, "")
    for name in (UP, QUERY):
        update = 1.5 * bare[f"{name}.lora_B.weight"] @ bare[f"{name}.lora_A.weight"]
        model.tensors[f"{name}.weight"] = model.tensors[f"{name}.weight"] + update
    assert score(opened, state, [question]) == [
        pytest.approx(model.twin(state, question), abs=1e-4)
    ]


def test_one_that_does_not_fit_is_refused(tmp_path):
    model = Model(tmp_path)
    whole = factors(model)
    for tensors, changes, message in [
        (whole, {"peft_type": "IA3"}, "peft_type"),
        (whole, {"use_a_later_variant": True}, "use_a_later_variant"),
        (whole, {"r": 3}, r"has shape \[2, 64\], not \[3, 64\]"),
        (dict(list(whole.items())[1:]), {}, "lora_A.weight is missing"),
        (whole | factors(model, "base_model.model."), {}, "twice"),
        (factors(model, "base_model.model.mtp."), {}, "mtp.layers.0.* is no LoRA factor"),
        ({}, {}, "no tensors"),
    ]:
        with pytest.raises(FormatError, match=f"adapter_.*{message}"):
            model.open("torch", adapter=adapter(model, tensors, **changes))
