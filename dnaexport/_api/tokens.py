"""A loaded model that speaks in token ids: what lies under `DnaRuntime`, `serve` and `parity`."""

from collections.abc import Sequence
from typing import Self

from _pinrun.checks import StrPath, require_path, short_repr
from _pinrun.errors import InputError, InputTypeError
from _pinrun.options import Device
from dnaexport._files.folder import DEMO, from_pair, in_directory
from dnaexport._files.model_files import ModelFiles
from dnaexport._network.decoding import Decoder
from dnaexport._pure.difference import Difference
from dnaexport._pure.formats import Dimensions, parse_scale
from dnaexport._pure.sampling import Sampling
from dnaexport._pure.tokenizer import DnaTokenizer


class TokenModel:
    """It needs no tokenizer, and keeps the table open until `close`.

    A `scale` takes the place of the one in the model's files.
    """

    def __init__(
        self,
        files: ModelFiles,
        device: Device = "cpu",
        dtype: str = "float32",
        scale: float | None = None,
    ) -> None:
        from dnaexport._network.loading import engine_for, load_model

        engine = engine_for(device, dtype)  # first: a wrong option should not cost a download
        with files.weights() as (controller, table):
            pin = files.sha256(files.table) if files.pinned.is_pinned(files.table) else None
            self.scale = scale or files.load_scale()
            self._model, self._table = load_model(controller, table, engine, pin, self.scale)
        self.files = files
        self._paths = controller, table
        self.dimensions: Dimensions = self._model.dimensions
        self.device = str(engine.device)
        self.dtype = engine.precision

    @classmethod
    def from_directory(
        cls, directory: StrPath, *, verify: bool, manifest_sha256: str | None
    ) -> Self:
        return cls(in_directory(directory, verify=verify, manifest_sha256=manifest_sha256))

    @classmethod
    def from_arguments(
        cls, controller: str, table: str | None, scale: str | None, device: Device, dtype: str
    ) -> Self:
        """From the C runtime's arguments, or the demo. As there, DNA1 skips the scale."""
        if controller == DEMO and table in (None, DEMO):
            return cls(in_directory(DEMO), device, dtype)
        if table is None:
            raise InputError(
                "name the codon table, or DCR2's int8 one, after the controller: CONTROLLER TABLE"
            )
        files = from_pair(require_path("CONTROLLER", controller), require_path("TABLE", table))
        given = parse_scale(scale, "SCALE") if files.scale and scale is not None else None
        return cls(files, device, dtype, given)

    def arguments(self) -> list[str]:
        """Those with which the C runtime loads this model."""
        return [str(word) for word in (*self._paths, self.scale) if word is not None]

    def load_tokenizer(self) -> DnaTokenizer:
        """Read the tokenizer that lies with the weights."""
        return self.files.load_tokenizer(self.dimensions.vocabulary)

    @property
    def identity(self) -> str:
        """The SHA-256 of the controller as it was loaded, which is all that a state depends on."""
        return self.files.sha256(self.files.controller)

    @property
    def bytes_read(self) -> int:
        """From the table, so far."""
        return self._table.bytes_read

    def decoder(self, sampling: Sampling) -> Decoder:
        if not isinstance(sampling, Sampling):
            raise InputTypeError(f"sampling must be a Sampling, not {short_repr(sampling)}")
        return Decoder(self._model, sampling)

    def differences(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[Difference]:
        """Each of `tokens` that is not the model's greedy choice after those before it."""
        from dnaexport._network.replay import differences

        return differences(self._model, prompt, tokens)

    def close(self) -> None:
        self._table.close()
