"""What all architectures share in torch."""

from jevstyle._network.torch.backend import TorchBackend

__all__ = ["TorchBackend"]
