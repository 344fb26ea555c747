"""An adapter beside a model's weights makes another model of them, so it is never ignored."""

import os
from pathlib import Path

from _pinrun.errors import FormatError

ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")


def refuse_adapter(folder: Path) -> None:
    """For a loader that cannot apply one. Pins do not matter: transformers would apply it."""
    if found := [name for name in ADAPTER_FILES if os.path.lexists(folder / name)]:
        raise FormatError(
            f"{folder} holds an adapter ({found[0]}), which is not applied; "
            "save the result of peft's merge_and_unload() in a folder of its own"
        )
