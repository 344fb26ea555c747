"""A plain LoRA adapter as peft saves it, which adds `scale * B @ A` to some of the weights."""

import math
import re
from pathlib import Path

from _pinrun.errors import FormatError
from _pinrun.strict_json import Fields
from jevstyle._files.tensor_index import Shapes, StoredTensor, check_tensors, index_tensors
from jevstyle._network.config import ModelConfig, is_set, require_defaults

# What we apply, and what cannot change a trained adapter's outputs. peft has a field for each of
# its many variants of LoRA, and gains more, so any other field must be unset.
_HARMLESS = frozenset(
    """
    peft_type r lora_alpha use_rslora bias init_lora_weights eva_config
    target_modules exclude_modules layers_to_transform layers_pattern
    auto_mapping base_model_name_or_path revision peft_version task_type inference_mode
    lora_dropout fan_in_fan_out megatron_core qalora_group_size runtime_config ensure_weight_tying
    """.split()  # noqa: SIM905
)
_FACTOR = re.compile(r"base_model\.model\.(?:model\.|language_model\.)*(.+)\.lora_[AB]\.weight")


class Adapter:
    """From `adapter_config.json` and `adapter_model.safetensors`. Other kinds are refused."""

    def __init__(self, fields: Fields, file: Path) -> None:
        fields.choice("peft_type", "LORA")
        for key, value in fields.raw.items():
            if value and key not in _HARMLESS:
                fields.refuse(key, "unset (or merge the adapter with peft's merge_and_unload)")
        require_defaults(fields, bias="none")
        if fields.has("init_lora_weights"):  # the others, such as PiSSA, also alter the base model
            fields.choice("init_lora_weights", True, False, "gaussian", "eva", "orthogonal")
        self.file = file
        self.rank = fields.integer("r", minimum=1)
        divisor = math.sqrt(self.rank) if is_set(fields, "use_rslora") else self.rank
        self.scale = fields.number("lora_alpha") / divisor

    def tensors(self, config: ModelConfig) -> dict[str, StoredTensor]:
        """The factors, named as `layers.0.mlp.up_proj.lora_A.weight`. Any other is refused."""
        found, base = index_tensors([self.file], lambda _: True), config.tensor_shapes()
        shapes: Shapes = {}
        names = {}
        for key in found:
            module = match[1] if (match := _FACTOR.fullmatch(key)) else ""
            shape = base.get(f"{module}.weight", ())
            if len(shape) != 2 or not module.startswith("layers."):
                raise FormatError(
                    f"{self.file}: {key} is no LoRA factor of a linear layer in the decoder's "
                    "layers; merge the adapter with peft's merge_and_unload"
                )
            stem = key.removesuffix("A.weight").removesuffix("B.weight")
            shapes[f"{stem}A.weight"] = self.rank, shape[1]
            shapes[f"{stem}B.weight"] = shape[0], self.rank
            names[key] = key[key.index(module) :]
        if not found:
            raise FormatError(f"{self.file} holds no tensors, so the adapter was not saved")
        if len(set(names.values())) < len(names):
            raise FormatError(f"{self.file} adapts a layer twice, under different prefixes")
        check_tensors(found, shapes, f"{self.file} does not fit the model")
        return {names[key]: entry for key, entry in found.items()}
