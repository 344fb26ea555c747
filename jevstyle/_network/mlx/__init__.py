"""Qwen3.5 in MLX."""

from jevstyle._network.mlx.model import MlxBackend

__all__ = ["MlxBackend"]
