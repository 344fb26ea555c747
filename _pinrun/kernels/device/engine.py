"""Where and how a network computes: all that depends on the hardware, as one value.

Operations ask the engine and never the machine, so a test can take any path on any machine.
"""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal, TypeAlias

import attrs
import torch

from _pinrun.errors import UnavailableError
from _pinrun.kernels.device.fair_lock import device_lock
from _pinrun.kernels.native.library import Library
from _pinrun.kernels.native.memory import recycling

Precision: TypeAlias = Literal["float32", "bfloat16", "int8"]
Products: TypeAlias = Literal["native", "onednn", "torch", "widened"]

_ROUNDED_PRODUCTS = (
    "torch is set to round the inputs of float32 matrix products, so pinrun takes them in float64, "
    "which is slow on most GPUs; use dtype='bfloat16', or "
    "torch.set_float32_matmul_precision('highest')"
)


@attrs.frozen
class Engine:
    """`choose_engine` makes the best one for a device.

    Attributes:
        precision: That of the matrices. The residual stream and the norms are always float32.
        library: The C kernels. Without them, every operation takes its torch form.
        products: What multiplies by weights. `widened` is torch in float32, whatever is stored.
        few_shapes: Round sizes up, because the device compiles or plans for each new shape.
        fused_attention: Whether the torch form of attention may take the device's fused kernel.
    """

    device: torch.device
    precision: Precision = "float32"
    library: Library | None = None
    products: Products = "torch"
    few_shapes: bool = False
    fused_attention: bool = True

    @property
    def dtype(self) -> torch.dtype:
        """That of floating-point matrices, and of the keys and values that are kept."""
        return torch.bfloat16 if self.precision == "bfloat16" else torch.float32

    def exact(self) -> "Engine":
        """The same in float32, for a small matrix whose errors would cost more than it saves."""
        products: Products = "native" if self.library else "torch"
        return attrs.evolve(self, precision="float32", products=products)

    def product_dtype(self) -> torch.dtype:
        """The type in which torch's own products must be taken just now."""
        if self.precision == "bfloat16" and self.products != "widened":
            return torch.bfloat16
        backend = {"cpu": torch.backends.mkldnn, "cuda": torch.backends.cuda}.get(self.device.type)
        if backend and backend.matmul.fp32_precision in ("tf32", "bf16"):
            # That setting is the whole process's, so it is not ours to change.
            if self.device.type != "cpu":
                warnings.warn(_ROUNDED_PRODUCTS, RuntimeWarning, stacklevel=1)
            return torch.float64
        return torch.float32

    def rounded(self, size: int) -> int:
        """With `few_shapes`, the next of four sizes between one power of two and the next."""
        step = 1 << max(0, size.bit_length() - 3) if self.few_shapes else 1
        return -(-size // step) * step

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around loading and computing: sets aside this thread's autocast and default device."""
        with ExitStack() as stack:
            stack.enter_context(device_lock(str(self.device)))
            stack.enter_context(torch.inference_mode())
            stack.enter_context(recycling())
            for kind in {"cpu", self.device.type}:
                if torch.amp.is_autocast_available(kind):
                    stack.enter_context(torch.autocast(kind, enabled=False))
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            try:
                yield
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
                raise UnavailableError(
                    f"'{self.device}' ran out of memory; try dtype='bfloat16', shorter inputs, "
                    "a smaller batch or state cache, or device='cpu' with dtype='int8'"
                ) from error


def _is_out_of_memory(error: RuntimeError) -> bool:
    """Only CUDA has a class for it."""
    signs = ("out of memory", "can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)
