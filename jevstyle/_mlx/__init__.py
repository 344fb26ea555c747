"""Qwen3.5 in MLX."""

from jevstyle._mlx._model import MlxBackend

__all__ = ["MlxBackend"]
