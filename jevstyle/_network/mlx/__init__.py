"""What all architectures share in MLX."""

from jevstyle._network.mlx.backend import MlxBackend

__all__ = ["MlxBackend"]
