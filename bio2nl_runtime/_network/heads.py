"""What is read off GPT-2's hidden states: labels, the next token, or the states themselves."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice, tee
from typing import TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from _pinrun.batch import SequenceGroup
from _pinrun.errors import FormatError
from _pinrun.kernels.device.choice import choose_engine, with_checked_attention
from _pinrun.kernels.ops.linear import linear
from _pinrun.options import Device, Dtype
from bio2nl_runtime._files.gpt2_weights import Gpt2Weights
from bio2nl_runtime._network.batching import MAX_INPUTS, batches, by_prefix, ending
from bio2nl_runtime._network.gpt2 import Gpt2
from bio2nl_runtime._pure.config import Gpt2Config
from bio2nl_runtime._pure.encoding import EncodedPair, Ids
from bio2nl_runtime._pure.predictions import PairPrediction

Floats: TypeAlias = NDArray[np.float32]

# With GPT-2's own vocabulary, the logits of this many tokens take 200 MB.
_LOGIT_ROWS = 1024


class Network:
    """A backbone and its head. Calls keep no state, so threads may share one."""

    def __init__(self, read: Callable[[], Gpt2Weights], device: Device, dtype: Dtype) -> None:
        self._engine = choose_engine(device, dtype)  # first: reading may mean a long download
        self.device: torch.device = self._engine.device
        self.precision: str = self._engine.precision
        with self._engine.running():
            weights = read()
            self.config: Gpt2Config = weights.config
            heads, head_dim = self.config.heads, self.config.width // self.config.heads
            self._engine = with_checked_attention(
                self._engine, heads=heads, kv_heads=heads, head_dim=head_dim
            )
            self.outputs: int = len(weights.head)
            self.multi_label: bool = weights.multi_label
            self.regression: bool = weights.regression
            self._head = linear(self._engine.exact(), weights.head)
            self._backbone = Gpt2(weights, self._engine)

    def classify(
        self, pairs: Iterable[EncodedPair], batch_size: int | None = None
    ) -> Iterator[PairPrediction]:
        """Read one batch ahead. The logits of a pair's orders are averaged."""
        ahead, behind = tee(pairs)
        most = batch_size or MAX_INPUTS
        groups = by_prefix((order for pair in ahead for order in pair.orders), most)
        logits = chain.from_iterable(rows for _, rows in self._run(groups, self._head, most))
        for pair in behind:
            mean = np.mean(list(islice(logits, len(pair.orders))), axis=0)
            yield pair.prediction(mean, multi_label=self.multi_label)

    def score_tokens(self, texts: Sequence[Ids]) -> Iterator[Floats]:
        """The log-probability of every token but the first, in texts of two tokens or more."""
        following = (token for ids in texts for token in ids[1:])

        def log_probabilities(states: Tensor) -> Tensor:
            targets = torch.tensor(list(islice(following, len(states))), device=self.device)
            chunks = zip(
                torch.split(states, _LOGIT_ROWS), torch.split(targets, _LOGIT_ROWS), strict=True
            )
            losses = [F.cross_entropy(self._head(x), y, reduction="none") for x, y in chunks]
            return -torch.cat(losses)

        groups = (SequenceGroup(ending(ids[:-1], len(ids) - 1)) for ids in texts)
        for sizes, rows in self._run(groups, log_probabilities):
            yield from _split(rows, sizes)

    def embed(self, texts: Iterable[Ids], *, last_only: bool) -> Iterator[Floats]:
        groups = (SequenceGroup(ending(ids, 1 if last_only else len(ids))) for ids in texts)
        for sizes, states in self._run(groups, lambda states: states):
            yield from (rows.mean(0) for rows in _split(states, sizes))

    def _run(
        self,
        groups: Iterable[SequenceGroup],
        head: Callable[[Tensor], Tensor],
        max_inputs: int = MAX_INPUTS,
    ) -> Iterator[tuple[list[int], Floats]]:
        """For each batch, how many tokens are wanted of each block, and `head` of their states.

        A batch is copied to the host in one piece, so a GPU is waited for once.
        """
        for batch in batches(groups, self._backbone.batch_tokens, max_inputs):
            sizes = [len(block.wanted) for group in batch for block in group.blocks]
            with self._engine.running():
                rows = head(self._backbone(batch)[: sum(sizes)]).cpu().numpy()
            if not np.isfinite(rows).all():
                raise FormatError("the model's output is not finite: its weights overflow")
            yield sizes, rows


def _split(rows: Floats, sizes: list[int]) -> list[Floats]:
    return np.split(rows, list(accumulate(sizes[:-1])))
