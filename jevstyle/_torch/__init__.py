"""Qwen3.5 in PyTorch."""

from jevstyle._torch._model import TorchBackend

__all__ = ["TorchBackend"]
