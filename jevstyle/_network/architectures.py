"""The table of architectures.

Each is a folder beside this file. Its `config.py` has a `read(fields)`, and its `torch.py` and
`mlx.py` each have a `DecoderLayer(config, index, weights)`. They are imported only when needed.
"""

from importlib import import_module
from types import ModuleType
from typing import Literal

from _pinrun.strict_json import Fields
from jevstyle._network.config import ModelConfig

FOLDERS = {
    "llama": "llama",
    "qwen2": "llama",
    "qwen3": "llama",
    "qwen3_5": "qwen35",
    "qwen3_5_text": "qwen35",
}


def read_config(fields: Fields) -> ModelConfig:
    """From `config.json`. What we cannot run exactly is a `FormatError` that names the field."""
    config: ModelConfig = module_of(fields.choice("model_type", *FOLDERS), "config").read(fields)
    return config


def module_of(model_type: str, part: Literal["config", "torch", "mlx"]) -> ModuleType:
    return import_module(f"{__package__}.{FOLDERS[model_type]}.{part}")
