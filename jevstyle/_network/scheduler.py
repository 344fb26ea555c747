"""Cutting the work on many states into passes through the model, each of bounded size."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Generic, TypeAlias, TypeVar

import attrs
import numpy as np
from numpy.typing import NDArray

from jevstyle._network.backend import ArrayT, Backend, Block, CacheBlock, SequenceGroup
from jevstyle._network.prefix_cache import PrefixCache, block_keys
from jevstyle._pure.protocols.jev_style import Head, head_length

# The memories that one pass may make for the cache's sake. A state of the 2B leaves 19 MB.
REMEMBERED_BYTES = 256 * 2**20

# How many times its tokens a pass may take up when its blocks are padded to the longest.
PADDING = 2

# The same for the pasts, which are only looked at.
PAST_PADDING = 8

_T = TypeVar("_T")

# Work that pauses between one pass and the next, and returns its result.
Steps: TypeAlias = Generator[None, None, _T]
State: TypeAlias = tuple[Block, ...]
Past: TypeAlias = tuple[CacheBlock[ArrayT], ...]


@attrs.define
class Answer:
    """What has been found so far at the slots of a head, block by block."""

    head: Head
    scores: list[float] = attrs.Factory(list)
    hidden: list[NDArray[np.float32]] = attrs.Factory(list)


@attrs.define
class Timing:
    """A pass's time is shared between states and questions by their tokens."""

    state_tokens: int = 0
    reused_tokens: int = 0
    state_seconds: float = 0.0
    question_seconds: float = 0.0


@attrs.frozen
class _Rows:
    """Sequences that a backend may pad to the longest."""

    count: int = 0
    longest: int = 0

    def plus(self, *lengths: int) -> "_Rows":
        return _Rows(self.count + len(lengths), max((self.longest, *lengths)))

    def fit(self, room: int) -> bool:
        return self.count <= 1 or self.count * self.longest <= room


@attrs.frozen
class _Size:
    """How large a pass is, as it stands and when padded."""

    tokens: int = 0
    pasts: _Rows = _Rows()
    readings: _Rows = _Rows()
    suffixes: _Rows = _Rows()

    def plus(self, reading: SequenceGroup[ArrayT]) -> "_Size":
        prefix, *suffixes = (len(block.tokens) for block in reading.blocks)
        return _Size(
            self.tokens + prefix + sum(suffixes),
            self.pasts.plus(reading.past_length),
            self.readings.plus(prefix + sum(suffixes)),
            self.suffixes.plus(*suffixes),
        )

    def fits(self, tokens: int) -> bool:
        return (
            self.tokens <= tokens
            and self.pasts.fit(PAST_PADDING * tokens)
            and self.readings.fit(PADDING * tokens)
            and self.suffixes.fit(PADDING * tokens)
        )


@attrs.frozen
class _Entry(Generic[ArrayT]):
    """A reading, and where its results go.

    Attributes:
        answers: One for each block of the reading; `None` for a block of a state.
        keys: Those of the state's blocks that the cache is to keep.
    """

    reading: SequenceGroup[ArrayT]
    answers: Sequence[Answer | None]
    keys: Sequence[bytes] = ()


class Passes(Generic[ArrayT]):
    """The passes of one call.

    Readings gather until the next would not fit, or until a memory is needed to go on.
    """

    def __init__(
        self,
        backend: Backend[ArrayT],
        cache: PrefixCache[ArrayT],
        readout: NDArray[np.float32],
        *,
        hidden: bool,
    ) -> None:
        self._backend = backend
        self._cache = cache
        self._readout = readout
        self._hidden = hidden
        self._started = False
        self._cache_room = cache.max_bytes
        self._cached: set[bytes] = set()
        self._waiting: list[_Entry[ArrayT]] = []
        self._size = _Size()
        self._remembered = 0
        self._timing = Timing()

    def fill(self, answers: Mapping[State, Sequence[Answer]]) -> Steps[Timing]:
        """Fill in the answers about each state."""
        keys = {state: block_keys(state) for state in answers}

        def place(state: State) -> tuple[int, int]:
            """Cached states go before anything can evict them, and like lengths go together."""
            known = sum(memory.length for memory in self._cache.find(keys[state]))
            return sum(len(block.tokens) for block in state) - known, known

        for state in sorted(answers, key=place):
            yield from self._read(state, keys[state], answers[state])
        if self._waiting:
            yield from self._run()
        return self._timing

    def _read(self, blocks: State, keys: Sequence[bytes], answers: Sequence[Answer]) -> Steps[None]:
        past = self._cache.find(keys)
        keys = self._cacheable(blocks, keys)
        self._cache.keep(keys, past)
        self._timing.state_tokens += sum(len(block.tokens) for block in blocks)
        self._timing.reused_tokens += sum(memory.length for memory in past)

        *leading, prefix = blocks[len(past) :] or [Block(())]
        for block in leading:
            past = yield from self._advance(
                _Entry(SequenceGroup(block, past=past, cache_prefix=True), [None], keys)
            )
        short = [answer for answer in answers if len(answer.head.blocks) == 1]
        long = [answer for answer in answers if len(answer.head.blocks) > 1]
        short.sort(key=lambda answer: head_length(answer.head))
        groups = list(self._groups(prefix, short))
        if prefix.tokens and (long or len(groups) > 1):
            past = yield from self._advance(
                _asking(past, prefix, groups.pop(0), keys, remember=True)
            )
            prefix = Block(())
        for group in filter(None, groups):
            yield from self._add(_asking(past, prefix, group, keys, remember=False))
        for answer in long:
            yield from self._read_long(past, answer)

    def _read_long(self, past: Past[ArrayT], answer: Answer) -> Steps[None]:
        *leading, last = _blocks(answer.head)
        for block in leading:
            past = yield from self._advance(
                _Entry(SequenceGroup(block, past=past, cache_prefix=True), [answer])
            )
        yield from self._add(_Entry(SequenceGroup(Block(()), (last,), past=past), [None, answer]))

    def _cacheable(self, blocks: State, keys: Sequence[bytes]) -> Sequence[bytes]:
        """The leading keys that the cache has room for beside this call's earlier states."""
        for index, (block, key) in enumerate(zip(blocks, keys, strict=True)):
            if key not in self._cached:
                nbytes = self._backend.footprint.nbytes(len(block.tokens))
                if nbytes > self._cache_room:
                    return keys[:index]
                self._cache_room -= nbytes
                self._cached.add(key)
        return keys

    def _groups(self, prefix: Block, answers: Sequence[Answer]) -> Iterator[list[Answer]]:
        """Runs of heads that fit in a pass. The first shares it with the prefix, if any can."""
        room = self._backend.pass_tokens
        group: list[Answer] = []
        tokens, rows = len(prefix.tokens), _Rows()
        for answer in answers:
            length = head_length(answer.head)
            if tokens and (tokens + length > room or not rows.plus(length).fit(PADDING * room)):
                yield group
                group, tokens, rows = [], 0, _Rows()
            group.append(answer)
            tokens, rows = tokens + length, rows.plus(length)
        yield group

    def _add(self, entry: _Entry[ArrayT]) -> Steps[None]:
        reading = entry.reading
        if self._waiting and not self._size.plus(reading).fits(self._backend.pass_tokens):
            yield from self._run()
        self._size = self._size.plus(reading)
        if reading.prefix.tokens and len(reading.past) < len(entry.keys):
            total = self._remembered + self._backend.footprint.nbytes(len(reading.prefix.tokens))
            if total <= REMEMBERED_BYTES:
                self._remembered = total
                entry = attrs.evolve(entry, reading=attrs.evolve(reading, cache_prefix=True))
        self._waiting.append(entry)

    def _advance(self, entry: _Entry[ArrayT]) -> Steps[Past[ArrayT]]:
        """Read a prefix at once, and give the past that ends with it."""
        yield from self._add(entry)
        memory = (yield from self._run())[-1]
        if memory is None:
            raise RuntimeError("the backend did not give the memory that was asked for")
        return (*entry.reading.past, memory)

    def _run(self) -> Steps[Sequence[CacheBlock[ArrayT] | None]]:
        entries, tokens = self._waiting, self._size.tokens
        self._waiting, self._size, self._remembered = [], _Size(), 0
        if self._started:
            yield
        self._started = True
        start = time.perf_counter()
        outputs = self._backend.run([entry.reading for entry in entries])
        seconds_a_token = (time.perf_counter() - start) / tokens

        row = 0
        for entry, memory in zip(entries, outputs.cached, strict=True):
            if memory is not None:
                self._cache.keep(entry.keys, (*entry.reading.past, memory))
            for block, answer in zip(entry.reading.blocks, entry.answers, strict=True):
                if answer is None:
                    self._timing.state_seconds += seconds_a_token * len(block.tokens)
                    continue
                self._timing.question_seconds += seconds_a_token * len(block.tokens)
                rows = slice(row, row := row + len(block.wanted))
                answer.scores += (outputs.hidden[rows] * self._readout).sum(1).tolist()
                if self._hidden:
                    answer.hidden.append(outputs.hidden[rows])
        if row != len(outputs.hidden):
            raise RuntimeError("the backend did not give one score for each option")
        return outputs.cached


def _asking(
    past: Past[ArrayT],
    prefix: Block,
    answers: Sequence[Answer],
    keys: Sequence[bytes],
    *,
    remember: bool,
) -> _Entry[ArrayT]:
    suffixes = tuple(block for answer in answers for block in _blocks(answer.head))
    return _Entry(
        SequenceGroup(prefix, suffixes, past=past, cache_prefix=remember), [None, *answers], keys
    )


def _blocks(head: Head) -> list[Block]:
    blocks, start = [], 0
    for tokens in head.blocks:
        inside = (slot - start for slot in head.slots if 0 <= slot - start < len(tokens))
        blocks.append(Block(tokens, tuple(inside)))
        start += len(tokens)
    return blocks
