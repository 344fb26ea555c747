"""What is read off GPT-2's final states: labels, the next token, or the states themselves.

Each batch comes to the host in one piece, and is dealt out to its inputs there.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice, tee
from typing import TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.errors import FormatError
from _pinrun.kernels.hardware import dtype_name, resolve_device, resolve_dtype
from _pinrun.options import Device, Dtype
from bio2nl_runtime._files.weights import Weights
from bio2nl_runtime._network.gpt2 import Gpt2
from bio2nl_runtime._pure.config import Gpt2Config
from bio2nl_runtime._pure.encoding import EncodedPair, Ids
from bio2nl_runtime._pure.packing import Segment, batches, pair_segments
from bio2nl_runtime._pure.pairs import PairPrediction

Floats: TypeAlias = NDArray[np.float32]

# With GPT-2's own vocabulary, the logits of this many tokens take 200 MB.
_LOGIT_ROWS = 1024


class Network:
    """A backbone and its head. Calls keep no state, so threads may share one."""

    def __init__(self, read: Callable[[], Weights], device: Device, dtype: Dtype) -> None:
        self.device = resolve_device(device)  # first: reading may mean a long download
        precision = resolve_dtype(dtype, self.device)
        weights = read()
        self.precision: str = dtype_name(precision)
        self.config: Gpt2Config = weights.config
        self.outputs: int = len(weights.head)
        self._head = weights.head.to(self.device)
        self._backbone = Gpt2(weights, self.device, precision)

    def classify(
        self, pairs: Iterable[EncodedPair], batch_size: int | None = None
    ) -> Iterator[PairPrediction]:
        """Read one batch ahead. The logits of a pair's orders are averaged."""
        ahead, behind = tee(pairs)
        logits = chain.from_iterable(
            _to_host(F.linear(states, self._head))
            for _, states in self._run(pair_segments(ahead), batch_size)
        )
        for pair in behind:
            mean = np.mean(list(islice(logits, len(pair.orders))), axis=0)
            yield pair.prediction((mean - np.logaddexp.reduce(mean)).tolist())

    def score_tokens(self, texts: Sequence[Ids]) -> Iterator[Floats]:
        """The log-probability of every token but the first, in texts of two tokens or more."""
        following = (token for ids in texts for token in ids[1:])
        for sizes, states in self._run(Segment(ids[:-1], outputs=len(ids) - 1) for ids in texts):
            targets = torch.tensor(list(islice(following, len(states))), device=self.device)
            losses = [
                F.cross_entropy(F.linear(rows, self._head), wanted, reduction="none")
                for rows, wanted in zip(
                    states.split(_LOGIT_ROWS), targets.split(_LOGIT_ROWS), strict=True
                )
            ]
            yield from _dealt(-_to_host(torch.cat(losses)), sizes)

    def embed(self, texts: Iterable[Ids], *, last_only: bool) -> Iterator[Floats]:
        segments = (Segment(ids, outputs=1 if last_only else len(ids)) for ids in texts)
        for sizes, states in self._run(segments):
            yield from (rows.mean(0) for rows in _dealt(_to_host(states), sizes))

    def _run(
        self, segments: Iterable[Segment], batch_size: int | None = None
    ) -> Iterator[tuple[list[int], Tensor]]:
        """For each batch, how many outputs each of its segments has, and their states."""
        ahead, behind = tee(batches(segments, batch_size))
        for batch, states in zip(behind, self._backbone.states(ahead), strict=True):
            yield [segment.outputs for segment in batch], states


def _to_host(values: Tensor) -> Floats:
    array: Floats = values.cpu().numpy()
    if not np.isfinite(array).all():
        raise FormatError("the model's output is not finite: its weights overflow")
    return array


def _dealt(rows: Floats, sizes: list[int]) -> list[Floats]:
    return np.split(rows, list(accumulate(sizes[:-1])))
