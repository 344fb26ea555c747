/* The inner loop of every matmul: a tile of input rows times a panel of two vectors' columns.
 *
 * Each accumulator takes its terms in order, whatever the number of rows. So results are
 * batch-invariant, to the last bit. */
#pragma once

#include "vector.h"

enum { PANEL = 2 * LANES };

/* How a panel stores one step along k, the axis that is summed over. In the order of `_STORAGES`
 * in linear_native.py.
 *   FLOAT32   two vectors
 *   BFLOAT16  one vector, with the first columns in the low halves of its lanes
 *   INT8      two vectors, with the weights of four inputs in each lane */
typedef enum { FLOAT32, BFLOAT16, INT8 } Storage;

enum { K_UNROLL = 8 }; /* the k steps of one unrolled iteration */

/* Strides of the packed inputs, in floats: per k step, unrolled iteration, row and tile. */
typedef struct {
    Index step, unroll, row, tile;
} Strides;

typedef struct {
    const float *inputs; /* for INT8, four bytes in the place of each float */
    Strides strides;
    const char *panel;
    Index steps;
    Vector *sums;                            /* the accumulators, two for each row */
    const char *prefetch;                    /* the weights of a later call, */
    Index prefetch_stride;                   /* and the bytes to advance twice an iteration */
    const float *row_scales, *column_scales; /* INT8: of the inputs and of the weights */
    const int32_t *quant_sums;               /* INT8: per column, to cancel ZERO_POINT */
} Tile;

/* Packed inputs are one sequential stream: K_UNROLL steps of each of a tile's rows in turn. */
INLINE Strides interleaved(Index steps) {
    return (Strides){1, TILE_ROWS * K_UNROLL, K_UNROLL, TILE_ROWS * round_up(steps, K_UNROLL)};
}

/* Pack one row into that layout. */
INLINE void interleave(const float *from, Index steps, float *to) {
    Index whole = steps / K_UNROLL * K_UNROLL;
    for (Index step = 0; step < whole; step += K_UNROLL) {
        memcpy(to + step * TILE_ROWS, from + step, K_UNROLL * sizeof(float));
    }
    if (whole < steps)
        memcpy(to + whole * TILE_ROWS, from + whole, (steps - whole) * sizeof(float));
}

INLINE Index row_offset(Strides strides, Index row) {
    return row / TILE_ROWS * strides.tile + row % TILE_ROWS * strides.row;
}

INLINE Index step_bytes(Storage storage) { return (storage == BFLOAT16 ? 1 : 2) * sizeof(Vector); }

INLINE void load_step(const char *step, Storage storage, Vector columns[2]) {
    if (storage == BFLOAT16) {
        Words both = (Words)load(step);
        columns[0] = (Vector)(both << 16), columns[1] = (Vector)(both & 0xffff0000);
    } else {
        columns[0] = load(step), columns[1] = load(step + sizeof(Vector));
    }
}

/* The operands of one unrolled iteration. The pointer is to the middle of its inputs, so that x86
 * reaches them all with one-byte offsets: it cannot decode longer instructions fast enough. */
typedef struct {
    const float *middle;
    const char *weights;
} Cursor;

INLINE Cursor cursor_at(const Tile *tile, Index step, Storage storage) {
    Index offset = step / K_UNROLL * tile->strides.unroll + TILE_ROWS / 2 * tile->strides.row;
    return (Cursor){tile->inputs + offset, tile->panel + step * step_bytes(storage)};
}

INLINE void advance_cursor(const Tile *tile, Cursor *at, Storage storage) {
    /* Otherwise the compiler advances early, and reaches back with long offsets. */
    __asm__ volatile("" : "+r"(at->middle), "+r"(at->weights) : : "memory");
    at->middle += tile->strides.unroll, at->weights += K_UNROLL * step_bytes(storage);
}

INLINE const float *input_at(const Tile *tile, Cursor at, int row, int step) {
    return at.middle + (row - TILE_ROWS / 2) * tile->strides.row + step * tile->strides.step;
}

INLINE Words input_bytes(const Tile *tile, Cursor at, int row, int step) {
    uint32_t bytes;
    memcpy(&bytes, input_at(tile, at, row, step), sizeof bytes);
    return bytes + (Words){0};
}

INLINE void prefetch_weights(Tile *tile, int step) {
    if (step % (K_UNROLL / 2)) return;
    __builtin_prefetch(tile->prefetch, 0, 2);
    tile->prefetch += tile->prefetch_stride;
}

/* A cache line at each step, two iterations ahead. It was measured to pay only with AVX-512. */
INLINE void prefetch_inputs(const Tile *tile, Cursor at, int step) {
    if (LANES == 16 && step * LANES < TILE_ROWS * K_UNROLL)
        __builtin_prefetch(at.middle + 2 * tile->strides.unroll + step * LANES);
}

INLINE void advance_rows(Tile *tile, int rows) {
    tile->inputs += row_offset(tile->strides, rows);
    tile->sums += 2 * rows;
    if (tile->row_scales) tile->row_scales += rows;
}

/* Scale a block's int32 dot products, two vectors for each row, and add them to the float sums. */
INLINE void dequantize_sums(const Tile *tile, int rows, const Words *integers) {
    Vector column_scales[2] = {load(tile->column_scales), load(tile->column_scales + LANES)};
    UNROLLED for (int row = 0; row < rows; row++) {
        float row_scale = tile->row_scales[row];
        UNROLLED for (int i = 2 * row; i < 2 * row + 2; i++) {
            Vector sum = to_floats((Integers)integers[i]) * column_scales[i % 2];
            tile->sums[i] += sum * row_scale;
        }
    }
}

INLINE void add_step(const Tile *tile, Cursor at, int step, int rows, Storage storage,
                     Vector *floats, Words *integers) {
    Vector columns[2];
    load_step(at.weights + step * step_bytes(storage), storage, columns);
    UNROLLED for (int i = 0; i < 2 * rows; i++) {
        int row = i / 2, half = i % 2;
        if (storage == INT8) {
            Words bytes = input_bytes(tile, at, row, step);
            integers[i] = dot4_accumulate(integers[i], bytes, (Words)columns[half]);
        } else {
            floats[i] = fmadd(floats[i], splat(*input_at(tile, at, row, step)), columns[half]);
        }
    }
}

/* `rows` and `storage` are constants wherever this is inlined, so the sums live in registers.
 * Afterwards `tile` points at the next rows. */
INLINE void microkernel(Tile *tile, int rows, Storage storage) {
    Vector floats[2 * TILE_ROWS];
    Words integers[2 * TILE_ROWS];
    UNROLLED for (int i = 0; i < 2 * rows; i++) {
        if (storage == INT8) {
            integers[i] = -ZERO_POINT * (Words)load(tile->quant_sums + i % 2 * LANES);
        } else {
            floats[i] = tile->sums[i];
        }
    }
    Cursor at = cursor_at(tile, 0, storage);
    Index left = tile->steps;
    for (; left >= K_UNROLL; left -= K_UNROLL, advance_cursor(tile, &at, storage)) {
        UNROLLED for (int step = 0; step < K_UNROLL; step++) {
            prefetch_weights(tile, step), prefetch_inputs(tile, at, step);
            add_step(tile, at, step, rows, storage, floats, integers);
        }
    }
    _Pragma("GCC unroll 1") for (int step = 0; step < left; step++) {
        add_step(tile, at, step, rows, storage, floats, integers);
    }
    if (storage == INT8) {
        dequantize_sums(tile, rows, integers);
    } else {
        UNROLLED for (int i = 0; i < 2 * rows; i++) tile->sums[i] = floats[i];
    }
    advance_rows(tile, rows);
}

INLINE void multiply_rows(Tile tile, Index rows, Storage storage) {
    for (; rows >= TILE_ROWS; rows -= TILE_ROWS) microkernel(&tile, TILE_ROWS, storage);
    for (; rows >= 4; rows -= 4) microkernel(&tile, 4, storage);
    if (rows & 2) microkernel(&tile, 2, storage);
    if (rows & 1) microkernel(&tile, 1, storage);
}
