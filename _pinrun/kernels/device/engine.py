"""Where and how a network computes: all that depends on the hardware, as one value.

Operations ask the engine and never the machine, so a test can take any path on any machine.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal, TypeAlias

import attrs
import torch

from _pinrun.errors import UnavailableError
from _pinrun.kernels.device.cpu_quota import cpu_quota
from _pinrun.kernels.device.fair_lock import device_lock
from _pinrun.kernels.native.library import Library
from _pinrun.kernels.native.memory import recycling
from _pinrun.kernels.native.openmp import thread_limit

Precision: TypeAlias = Literal["float32", "bfloat16", "int8"]
Matmul: TypeAlias = Literal["native", "onednn", "torch", "upcast"]

_TF32_IS_ON = (
    "torch is set to use TF32, so pinrun takes a float32 model's matmuls in float64, which is slow "
    "on most GPUs; use dtype='bfloat16', or torch.set_float32_matmul_precision('highest')"
)

# Only CUDA's allocator has a class for it. The rest is from the CPU's, MPS's and cuBLAS's messages.
_OUT_OF_MEMORY = re.compile(
    "out of memory|not enough memory|can(no|')t allocate memory|invalid buffer size|alloc_failed"
    "|bad.alloc",
    re.IGNORECASE,
)


@attrs.frozen
class Engine:
    """`choose_engine` makes the best one for a device.

    Attributes:
        precision: That of the matrices. The residual stream and the norms are always float32.
        library: The C kernels. Without them, every operation takes its torch form.
        matmul: What multiplies by weights. `upcast` is torch in float32, whatever is stored.
        bucketed: Round sizes up, because the device compiles or plans for each new shape.
        fused_attention: Whether the torch form of attention may take the device's fused kernel.
        allows_tf32: For the float32 parts of a bfloat16 model, whose other parts round more.
    """

    device: torch.device
    precision: Precision = "float32"
    library: Library | None = None
    matmul: Matmul = "torch"
    bucketed: bool = False
    fused_attention: bool = True
    allows_tf32: bool = False

    @property
    def dtype(self) -> torch.dtype:
        """That of floating-point matrices, and of the keys and values that are kept."""
        return torch.bfloat16 if self.precision == "bfloat16" else torch.float32

    def exact(self) -> "Engine":
        """The same in float32, for a small matrix whose errors would cost more than it saves."""
        matmul: Matmul = "native" if self.library else "torch"
        allows_tf32 = self.allows_tf32 or self.precision == "bfloat16"
        return attrs.evolve(self, precision="float32", matmul=matmul, allows_tf32=allows_tf32)

    def matmul_dtype(self) -> torch.dtype:
        """The type in which torch's own matmuls must be taken just now."""
        if self.precision == "bfloat16" and self.matmul != "upcast":
            return torch.bfloat16
        backend = {"cpu": torch.backends.mkldnn, "cuda": torch.backends.cuda}.get(self.device.type)
        too_coarse = ["bf16"] if self.allows_tf32 else ["bf16", "tf32"]
        if backend and backend.matmul.fp32_precision in too_coarse:
            # That setting is the whole process's, so it is not ours to change.
            if self.device.type != "cpu":
                warnings.warn(_TF32_IS_ON, RuntimeWarning, stacklevel=1)
            return torch.float64
        return torch.float32

    def bucket_size(self, size: int) -> int:
        """With `bucketed`, the next of four sizes between one power of two and the next."""
        step = 1 << max(0, size.bit_length() - 3) if self.bucketed else 1
        return -(-size // step) * step

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around loading and computing: sets aside this thread's autocast and default device."""
        with device_lock(str(self.device)).turn(), ExitStack() as stack:
            stack.enter_context(torch.inference_mode())
            stack.enter_context(recycling())
            stack.enter_context(thread_limit(cpu_quota()))
            for kind in {"cpu", self.device.type}:
                if torch.amp.is_autocast_available(kind):
                    stack.enter_context(torch.autocast(kind, enabled=False))
            if torch.get_default_device().type != "cpu":
                stack.enter_context(torch.device("cpu"))
            try:
                yield
            except (MemoryError, torch.OutOfMemoryError) as error:
                raise self._out_of_memory() from error
            except RuntimeError as error:
                if _OUT_OF_MEMORY.search(str(error)):
                    raise self._out_of_memory() from error
                raise

    def _out_of_memory(self) -> UnavailableError:
        remedies = ["shorter inputs", "a smaller batch or state cache"]
        if self.device.type != "cpu":
            remedies += ["dtype='bfloat16'"] * (self.precision == "float32") + ["device='cpu'"]
        elif self.library and self.precision != "int8":
            remedies += ["dtype='int8'"]
        return UnavailableError(f"'{self.device}' ran out of memory; try {', or '.join(remedies)}")
