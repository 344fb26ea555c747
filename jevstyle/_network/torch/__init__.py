"""Qwen3.5 in PyTorch."""

from jevstyle._network.torch.model import TorchBackend

__all__ = ["TorchBackend"]
