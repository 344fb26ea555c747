"""Softmax attention over the sequences of a packed batch."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from _pinrun.batch import PaddedBatch, Span, attention_mask, joined
from _pinrun.kernels.native.library import Checked, Library, checked
from _pinrun.kernels.native.memory import empty_activation
from _pinrun.kernels.ops.device_batch import DeviceBatch
from _pinrun.kernels.ops.linear_torch import cast
from _pinrun.kernels.ops.sdpa import sdpa

TILE_LENGTHS = (1024, 512, 256, 128, 64)  # the queries that a task of the kernel may have
MAX_SCORES = 1 << 23  # of one head and entry at once, in the torch form

_KV_CHUNK = 192  # as in c/attention.c
_MAX_MERGED_QUERIES = 48


class Attention:
    """The mask of a forward pass, worked out once for all its layers.

    Args:
        causal: Whether a token is blind to the later ones of its own block.
        only_wanted: The queries are the batch's wanted rows, not all of them.
    """

    def __init__(self, batch: DeviceBatch, *, causal: bool, only_wanted: bool = False) -> None:
        self._batch = batch
        self._causal = causal
        self._only_wanted = only_wanted
        self._rows = batch.wanted if only_wanted else np.arange(batch.tokens)
        self._tables: dict[int, list[Tensor]] = {}

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float = 1) -> Tensor:
        """All are [rows, heads, head_dim]; neighbouring query heads may share a KV head (GQA).

        The keys and values of the batch are followed by those of its past.
        """
        if library := self._batch.engine.library:
            return self._native(library, queries.float(), keys.float(), values.float(), scale)
        if not len(self._rows):
            return queries
        return self._padded(queries if scale == 1 else queries * scale, keys, values)

    def output_rows(self, x: Tensor) -> Tensor:
        """Of a tensor with a row for each token, the rows that are queries."""
        return x[self._device_rows] if self._only_wanted else x

    @cached_property
    def _device_rows(self) -> Tensor:
        return self._batch.on_device(self._rows)

    def _native(
        self, library: Library, queries: Tensor, keys: Tensor, values: Tensor, scale: float
    ) -> Tensor:
        (_, heads, head_dim), kv_heads = queries.shape, keys.shape[1]
        if heads % kv_heads:
            raise ValueError(f"{heads} query heads cannot share {kv_heads} KV heads")
        # Each tile packs its keys anew, so tiles are as long as leaves enough for every thread.
        longest = len(self._rows) * kv_heads / (8 * torch.get_num_threads())
        length = next((length for length in TILE_LENGTHS if length <= longest), TILE_LENGTHS[-1])
        if length not in self._tables:
            self._tables[length] = self._query_tiles(length)
        tables = self._tables[length]
        kv_shape = (self._batch.rows + self._batch.past_rows, kv_heads, head_dim)
        output = empty_activation(len(self._rows), heads, head_dim)
        library.run(
            "attend",
            checked(queries, *output.shape, spaced_rows=True),
            *(checked(x, *kv_shape, spaced_rows=True) for x in (keys, values)),
            *map(Checked, (*tables, output)),
            *(len(tables[0]), heads, kv_heads, head_dim),
            *(x.stride(0) for x in (queries, keys, values)),
            float(scale),
        )
        return output

    def _query_tiles(self, length: int) -> list[Tensor]:
        """The tables `tiles`, `segments` and `windows` of c/attention.c."""
        tiles, segments, windows = [], list[range](), list[tuple[int, int]]()
        for spans in self._merged_spans():
            first, start = spans[0], len(windows)
            for span in spans:
                own = first.position + span.rows.start - first.rows.start
                windows += [
                    (own, own + (place + 1 if self._causal else len(span.rows)))
                    for place in self._places(span)
                ]
            for query in range(start, len(windows), length):
                count = min(length, len(windows) - query)
                tiles.append((query, count, first.position, len(segments)))
            segments += [*first.past, first.prefix, range(first.rows.start, spans[-1].rows.stop)]
        tables = tiles, joined([(rows.start, len(rows)) for rows in segments]), windows
        return [torch.from_numpy(np.array(table, np.int64)) for table in tables]

    def _merged_spans(self) -> Iterator[list[Span]]:
        """Short suffixes of a group share a tile, which fills its vectors and packs keys once.

        Their keys must all fall in one chunk, so that each sums in the order that it would alone.
        """
        merged: list[Span] = []
        queries = 0
        for span in self._batch.spans:
            queries += len(self._places(span))
            if merged and (
                span.is_prefix
                or merged[0].is_prefix
                or queries > _MAX_MERGED_QUERIES
                or span.position % _KV_CHUNK + span.rows.stop - merged[0].rows.start > _KV_CHUNK
            ):
                yield merged
                merged, queries = [], len(self._places(span))
            merged.append(span)
        yield merged

    def _places(self, span: Span) -> Sequence[int]:
        return span.wanted if self._only_wanted else range(len(span.rows))

    def _padded(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        engine, tables = self._batch.engine, self._padding
        dtype, repeats = engine.matmul_dtype(), queries.shape[1] // keys.shape[1]
        q = cast(queries, dtype)[tables.queries].transpose(1, 2)
        k, v = (cast(x, dtype)[tables.key_rows].transpose(1, 2) for x in (keys, values))
        if repeats > 1:  # with a mask, `enable_gqa` would take CUDA's slowest kernel
            k, v = k.repeat_interleave(repeats, 1), v.repeat_interleave(repeats, 1)
        if tables.only_mask is not None:
            output = sdpa(engine, q, k, v, tables.only_mask)
        else:
            parts = []
            for tile in tables.tiles:
                mask = attention_mask(tables.query_rows, tables.keys, tile)
                visible = k[:, :, : tile.keys], v[:, :, : tile.keys]
                parts.append(sdpa(engine, q[:, :, tile.columns], *visible, mask))
            output = torch.cat(parts, 2)
        if output.is_cpu:  # there, a row of NaN scores gives zeros, which would hide a fault
            output += (0 * q).sum(3, keepdim=True) + (0 * k).sum((2, 3), keepdim=True)
        output = output[tables.entries, :, tables.columns]
        return output.float() if dtype == torch.float64 else output

    @cached_property
    def _padding(self) -> "_Padding":
        return _Padding(self._batch, PaddedBatch(self._batch, self._rows, causal=self._causal))


class _Padding:
    """A padded batch's tables on the device. A mask is kept only if one tile covers the batch."""

    def __init__(self, batch: DeviceBatch, padded: PaddedBatch) -> None:
        self.queries, self.query_rows, self.keys = map(
            batch.table, (padded.queries, padded.query_rows, padded.keys)
        )
        self.key_rows = self.keys[:, :, 0]
        self.entries, self.columns = batch.on_device(padded.places).unbind(1)
        keys = padded.keys.shape[1]
        self.tiles = list(padded.tiles(max(1, MAX_SCORES // keys)))
        self.only_mask: Tensor | None = None
        if len(self.tiles) == 1:
            whole = self.tiles[0]._replace(keys=keys)
            self.only_mask = attention_mask(self.query_rows, self.keys, whole)
