"""Packing many prompts into forward passes of bounded size, with each prefix read once."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Generic, TypeAlias, TypeVar

import attrs
import numpy as np

from jevstyle._network.backend import ArrayT, Backend, CacheBlock, SequenceGroup
from jevstyle._network.prefix_cache import PrefixCache, block_keys
from jevstyle._pure.prompts import Block, Blocks, Hidden, Prompt, length

# The most KV cache that one pass makes only for later calls. A state of the 2B leaves 19 MB.
CACHED_BYTES_A_PASS = 256 * 2**20

# How many times its tokens a pass may take up when its blocks are padded to the longest.
PADDING = 2

# The same bound for its KV cache, whose padding costs less: it is only attended to.
PAST_PADDING = 8

_T = TypeVar("_T")

# Work that pauses between one pass and the next, and returns its result.
Steps: TypeAlias = Generator[None, None, _T]
Past: TypeAlias = tuple[CacheBlock[ArrayT], ...]

_EMPTY = Block(())


@attrs.define
class Timing:
    """A pass's time is shared between prefixes and suffixes by their tokens."""

    prefix_tokens: int = 0
    reused_tokens: int = 0
    prefix_seconds: float = 0.0
    suffix_seconds: float = 0.0


@attrs.frozen
class _Padded:
    """Sequences that a backend may pad to the longest."""

    count: int = 0
    longest: int = 0

    def plus(self, *lengths: int) -> "_Padded":
        return _Padded(self.count + len(lengths), max((self.longest, *lengths)))

    def fits(self, tokens: int) -> bool:
        return self.count <= 1 or self.count * self.longest <= tokens


@attrs.frozen
class _Size:
    """How large a pass is, as it stands and when padded."""

    tokens: int = 0
    pasts: _Padded = _Padded()
    groups: _Padded = _Padded()
    suffixes: _Padded = _Padded()

    def plus(self, group: SequenceGroup[ArrayT]) -> "_Size":
        return _Size(
            self.tokens + length(group.blocks),
            self.pasts.plus(group.past_length),
            self.groups.plus(length(group.blocks)),
            self.suffixes.plus(*(len(block.tokens) for block in group.suffixes)),
        )

    def fits(self, tokens: int) -> bool:
        return (
            self.tokens <= tokens
            and self.pasts.fits(PAST_PADDING * tokens)
            and self.groups.fits(PADDING * tokens)
            and self.suffixes.fits(PADDING * tokens)
        )


@attrs.frozen
class _Queued(Generic[ArrayT]):
    """A group that waits for a pass.

    Attributes:
        owners: The prompt of each of its blocks; `None` for a block of a shared prefix.
        keys: The cache keys of those blocks of the prefix that the prefix cache is to keep.
    """

    group: SequenceGroup[ArrayT]
    owners: Sequence[Prompt | None]
    keys: Sequence[bytes] = ()


class Scheduler(Generic[ArrayT]):
    """The passes of one call.

    Groups gather until the next would not fit, or until a block's KV cache is needed to go on.
    """

    def __init__(self, backend: Backend[ArrayT], cache: PrefixCache[ArrayT]) -> None:
        self.timing = Timing()
        self._backend = backend
        self._cache = cache
        self._started = False
        self._cache_bytes_left = cache.max_bytes
        self._reserved: set[bytes] = set()
        self._queue: list[_Queued[ArrayT]] = []
        self._size = _Size()
        self._cached_bytes = 0
        self._hidden: dict[Prompt, list[Hidden]] = {}

    def run(self, prompts: Iterable[Prompt]) -> Steps[dict[Prompt, Hidden]]:
        """The hidden states at each prompt's wanted positions."""
        self._hidden = {prompt: [] for prompt in prompts}
        by_prefix: dict[Blocks, list[Prompt]] = {}
        for prompt in self._hidden:
            by_prefix.setdefault(prompt.prefix, []).append(prompt)
        keys = {prefix: block_keys(prefix) for prefix in by_prefix}

        def priority(prefix: Blocks) -> tuple[int, int]:
            """Cached prefixes go before anything can evict them, and like lengths go together."""
            known = sum(block.length for block in self._cache.find(keys[prefix]))
            return length(prefix) - known, known

        for prefix in sorted(by_prefix, key=priority):
            yield from self._schedule(prefix, keys[prefix], by_prefix[prefix])
        if self._queue:
            yield from self._forward()
        return {prompt: np.concatenate(parts) for prompt, parts in self._hidden.items()}

    def _schedule(
        self, prefix: Blocks, keys: Sequence[bytes], prompts: Sequence[Prompt]
    ) -> Steps[None]:
        """Queue prompts that share a prefix, whose last block joins their first batch."""
        past = self._cache.find(keys)
        keys = self._reserve(prefix, keys)
        self._cache.keep(keys, past)
        self.timing.prefix_tokens += length(prefix)
        self.timing.reused_tokens += sum(block.length for block in past)

        *leading, last = prefix[len(past) :] or [_EMPTY]
        for block in leading:
            past = yield from self._prefill(_Queued(SequenceGroup(block, (), past), [None], keys))
        short = sorted((each for each in prompts if len(each.suffix) == 1), key=len)
        long = [each for each in prompts if len(each.suffix) > 1]
        batches = list(self._suffix_batches(last, short))
        if last.tokens and (long or len(batches) > 1):
            past = yield from self._prefill(_with_suffixes(past, last, batches.pop(0), keys))
            last = _EMPTY
        for batch in filter(None, batches):
            yield from self._enqueue(_with_suffixes(past, last, batch, keys))
        for prompt in long:
            yield from self._schedule_long(past, prompt)

    def _schedule_long(self, past: Past[ArrayT], prompt: Prompt) -> Steps[None]:
        *leading, last = prompt.suffix
        for block in leading:
            past = yield from self._prefill(_Queued(SequenceGroup(block, (), past), [prompt]))
        yield from self._enqueue(_Queued(SequenceGroup(_EMPTY, (last,), past), [None, prompt]))

    def _reserve(self, prefix: Blocks, keys: Sequence[bytes]) -> Sequence[bytes]:
        """The leading keys that the cache can hold beside this call's earlier prefixes."""
        for index, (block, key) in enumerate(zip(prefix, keys, strict=True)):
            if key not in self._reserved:
                nbytes = self._backend.footprint.nbytes(len(block.tokens))
                if nbytes > self._cache_bytes_left:
                    return keys[:index]
                self._cache_bytes_left -= nbytes
                self._reserved.add(key)
        return keys

    def _suffix_batches(self, prefix: Block, prompts: Sequence[Prompt]) -> Iterator[list[Prompt]]:
        """Each batch's suffixes fit in a pass; those of the first fit beside the prefix's block."""
        limit = self._backend.pass_tokens
        batch: list[Prompt] = []
        tokens, padded = len(prefix.tokens), _Padded()
        for prompt in prompts:
            size = length(prompt.suffix)
            if tokens and (tokens + size > limit or not padded.plus(size).fits(PADDING * limit)):
                yield batch
                batch, tokens, padded = [], 0, _Padded()
            batch.append(prompt)
            tokens, padded = tokens + size, padded.plus(size)
        yield batch

    def _enqueue(self, queued: _Queued[ArrayT]) -> Steps[None]:
        group = queued.group
        if self._queue and not self._size.plus(group).fits(self._backend.pass_tokens):
            yield from self._forward()
        self._size = self._size.plus(group)
        if group.prefix.tokens and len(group.past) < len(queued.keys):
            total = self._cached_bytes + self._backend.footprint.nbytes(len(group.prefix.tokens))
            if total <= CACHED_BYTES_A_PASS:
                self._cached_bytes, queued = total, _caching(queued)
        self._queue.append(queued)

    def _prefill(self, queued: _Queued[ArrayT]) -> Steps[Past[ArrayT]]:
        """Run a group now, since what follows needs its prefix's KV cache, and return that."""
        yield from self._enqueue(_caching(queued))
        cached = (yield from self._forward())[-1]
        assert cached is not None
        return (*queued.group.past, cached)

    def _forward(self) -> Steps[Sequence[CacheBlock[ArrayT] | None]]:
        queue, tokens = self._queue, self._size.tokens
        self._queue, self._size, self._cached_bytes = [], _Size(), 0
        if self._started:
            yield
        self._started = True
        start = time.perf_counter()
        outputs = self._backend.run([queued.group for queued in queue])
        seconds_a_token = (time.perf_counter() - start) / tokens

        row = 0
        for queued, cached in zip(queue, outputs.cached, strict=True):
            if cached is not None:
                self._cache.keep(queued.keys, (*queued.group.past, cached))
            for block, owner in zip(queued.group.blocks, queued.owners, strict=True):
                if owner is None:
                    self.timing.prefix_seconds += seconds_a_token * len(block.tokens)
                else:
                    self.timing.suffix_seconds += seconds_a_token * len(block.tokens)
                    rows = slice(row, row := row + len(block.wanted))
                    self._hidden[owner].append(outputs.hidden[rows])
        if row != len(outputs.hidden):
            raise RuntimeError("the backend did not give one hidden state for each wanted token")
        return outputs.cached


def _with_suffixes(
    past: Past[ArrayT], prefix: Block, prompts: Sequence[Prompt], keys: Sequence[bytes]
) -> _Queued[ArrayT]:
    suffixes = tuple(prompt.suffix[0] for prompt in prompts)
    return _Queued(SequenceGroup(prefix, suffixes, past), [None, *prompts], keys)


def _caching(queued: _Queued[ArrayT]) -> _Queued[ArrayT]:
    return attrs.evolve(queued, group=attrs.evolve(queued.group, cache_prefix=True))
