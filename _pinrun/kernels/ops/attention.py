"""Softmax attention over the packed sequences of a pass."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from _pinrun.batch import Indices, Span, joined
from _pinrun.kernels.native.library import Checked, Library, checked
from _pinrun.kernels.native.memory import floats
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.linear_torch import cast

STRIPS = (1024, 512, 256, 128, 64)  # the tokens that a task of the native form may have
MOST_SCORES = 1 << 23  # of one head and group at once, in the torch form


class Attention:
    """Who sees whom, worked out once for all the layers of a pass.

    Args:
        causal: Whether a token is blind to the later ones of its own span.
        only_wanted: The queries are the batch's wanted rows, not all of them.
    """

    def __init__(self, batch: DeviceBatch, *, causal: bool, only_wanted: bool = False) -> None:
        self._batch = batch
        self._causal = causal
        self._only_wanted = only_wanted
        self._count = len(batch.wanted) if only_wanted else batch.tokens
        self._tables: dict[int, tuple[Tensor, Tensor]] = {}

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """All are [rows, heads, size], and neighbouring query heads may share a key head.

        The queries are already scaled. Keys and values are as `DeviceBatch.with_past` gives them.
        """
        if library := self._batch.engine.library:
            return self._native(library, queries.float(), keys.float(), values.float())
        return self._padded(queries, keys, values) if self._count else queries

    def narrowed(self, x: Tensor) -> Tensor:
        """Of a tensor with a row for each token, the rows that are queries."""
        return x[self._wanted_rows] if self._only_wanted else x

    @cached_property
    def _wanted_rows(self) -> Tensor:
        return self._batch.on_device(self._batch.wanted)

    def _queries(self) -> Iterator[tuple[Span, range, Indices]]:
        """Each span, the numbers of its queries, and how many of its own keys each one sees."""
        query = 0
        for span in self._batch.spans:
            places = np.asarray(
                span.wanted if self._only_wanted else range(len(span.rows)), np.int64
            )
            seen = places + 1 if self._causal else np.full_like(places, len(span.rows))
            yield span, range(query, query := query + len(places)), seen

    def _native(self, library: Library, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        (_, heads, size), key_heads = queries.shape, keys.shape[1]
        if heads % key_heads:
            raise ValueError(f"{heads} query heads cannot share {key_heads} key heads")
        # Each strip reads its keys anew, so they are as long as leaves enough for every thread.
        longest = self._count * key_heads / (8 * torch.get_num_threads())
        length = next((length for length in STRIPS if length <= longest), STRIPS[-1])
        if length not in self._tables:
            self._tables[length] = self._strips(length)
        strips, seen = self._tables[length]
        key_shape = (self._batch.rows + self._batch.past_rows, key_heads, size)
        mixed = floats(self._count, heads, size)
        library.run(
            "attend",
            checked(queries, *mixed.shape, spaced_rows=True),
            *(checked(x, *key_shape, spaced_rows=True) for x in (keys, values)),
            *map(Checked, (strips, seen, mixed)),
            *(len(strips), heads, key_heads, size),
            *(x.stride(0) for x in (queries, keys, values)),
        )
        return mixed

    def _strips(self, length: int) -> tuple[Tensor, Tensor]:
        """The tables of c/attention.c."""
        strips, seen = [], []
        for span, queries, own in self._queries():
            seen.append(len(span.past) + len(span.prefix) + own)
            for first in range(0, len(queries), length):
                spans = queries[first : first + length], span.past, span.prefix, span.rows
                strips.append([(span.start, len(span)) for span in spans])
        return torch.from_numpy(np.array(strips, np.int64)), torch.from_numpy(joined(seen))

    def _padded(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """One call for all groups, each padded to the longest, under a mask."""
        query_rows, key_rows, tiles, (groups, places) = self._grid
        dtype, repeats = self._batch.engine.product_dtype(), queries.shape[1] // keys.shape[1]
        q = cast(queries, dtype)[query_rows].transpose(1, 2)
        k, v = (cast(x, dtype)[key_rows].transpose(1, 2) for x in (keys, values))
        if repeats > 1:  # with a mask, `enable_gqa` would take CUDA's slowest kernel
            k, v = k.repeat_interleave(repeats, 1), v.repeat_interleave(repeats, 1)
        parts = [
            F.scaled_dot_product_attention(q[:, :, rows], k, v, mask, scale=1)
            for rows, mask in tiles
        ]
        mixed = torch.cat(parts, 2) if len(parts) > 1 else parts[0]
        if mixed.is_cpu:  # there, a row of NaN scores gives zeros, which would hide a fault
            mixed += (0 * q).sum(3, keepdim=True) + (0 * k).sum((2, 3), keepdim=True)
        mixed = mixed[groups, :, places]
        return mixed.float() if dtype == torch.float64 else mixed

    @cached_property
    def _grid(self) -> tuple[Tensor, Tensor, list[tuple[slice, Tensor]], tuple[Tensor, ...]]:
        """Each group's queries and keys; tiles of queries, with masks; each result's place."""
        batch = self._batch
        keys: list[list[range]] = [[] for _ in batch.groups]
        queries: list[list[Indices]] = [[] for _ in batch.groups]
        for span, numbers, own in self._queries():
            keys[span.group] += [span.past, span.rows] if span.is_prefix else [span.rows]
            # A query sees its group's keys below `shared`, and those from `start` to `stop`.
            shared = len(span.past) + len(span.prefix)
            start = len(span.past) + span.rows.start - keys[span.group][1].start
            columns = np.broadcast_arrays(np.array(numbers, np.int64), shared, start, start + own)
            queries[span.group].append(np.stack(columns, 1))
        asked = [number for number, tables in enumerate(queries) if any(map(len, tables))]
        tables = [np.concatenate(queries[number]) for number in asked]
        key_rows = self._stacked([joined(keys[number]) for number in asked])
        query_rows, *bounds = self._stacked(tables).unbind(2)

        # Where all queries of a group see the same keys, one row of the mask serves them.
        alike = not (self._causal or any(group.suffixes for group in batch.groups))
        shared_keys, starts, stops = (b[:, None, : 1 if alike else None, None] for b in bounds)
        places = torch.arange(key_rows.shape[1], device=key_rows.device)
        mask = (places < shared_keys) | ((places >= starts) & (places < stops))
        tile = max(1, MOST_SCORES // len(places))
        firsts = range(0, query_rows.shape[1], tile)
        tiles = [(slice(i, i + tile), mask if alike else mask[:, :, i : i + tile]) for i in firsts]
        homes = [(group, i) for group, table in enumerate(tables) for i in range(len(table))]
        return query_rows, key_rows, tiles, batch.on_device(homes).unbind(1)

    def _stacked(self, tables: list[Indices]) -> Tensor:
        """Each table is padded with its own first row, so no group touches another's numbers."""
        engine = self._batch.engine
        tables = tables + tables[:1] * (engine.rounded(len(tables)) - len(tables))
        longest = engine.rounded(max(map(len, tables)))
        padded = [np.concatenate([t, t[:1].repeat(longest - len(t), 0)]) for t in tables]
        return self._batch.table(np.stack(padded))
