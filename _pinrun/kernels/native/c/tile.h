/* The inner loop of every product: some rows of inputs times a panel of two vectors' columns.
 *
 * Each sum takes its terms in order, whatever the number of rows. So a row's result does not depend
 * on the rows beside it, to the last bit. */
#pragma once

#include "vector.h"

enum { PANEL = 2 * LANES };

/* How a panel holds one step. In the order of `_STORAGES` in linear_native.py.
 *   FLOAT32   two vectors
 *   BFLOAT16  one vector, with the first columns in the low halves of its lanes
 *   INT8      two vectors, with the weights of four inputs in each lane */
typedef enum { FLOAT32, BFLOAT16, INT8 } Storage;

enum { STRETCH = 8 }; /* the steps that are unrolled */

/* How far apart inputs are: of neighbouring steps, stretches, rows and tiles. */
typedef struct {
    Index step, stretch, row, tile;
} Strides;

typedef struct {
    const float *inputs; /* for INT8, four bytes in the place of each float */
    Strides strides;
    const char *panel;
    Index steps;
    Vector *sums;                          /* two for each row, which are added to */
    const char *ahead;                     /* weights to fetch from memory meanwhile, */
    Index pace;                            /* moving on by so many bytes each half stretch */
    const float *row_grids, *column_grids; /* INT8: the size of a level, on each side */
    const int32_t *totals;                 /* INT8: the sum of each column's levels */
} Tile;

/* Inputs as a tile reads them: one stream, in which the rows take turns with a stretch each. */
INLINE Strides interleaved(Index steps) {
    return (Strides){1, TILE_ROWS * STRETCH, STRETCH, TILE_ROWS * round_up(steps, STRETCH)};
}

/* Put one row in its place among those. */
INLINE void interleave(const float *from, Index steps, float *to) {
    Index whole = steps / STRETCH * STRETCH;
    for (Index step = 0; step < whole; step += STRETCH) {
        memcpy(to + step * TILE_ROWS, from + step, STRETCH * sizeof(float));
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

/* A stretch of inputs and weights. The inputs are pointed at in their middle, so that x86 reaches
 * them all with one-byte offsets: with longer instructions, it cannot issue them fast enough. */
typedef struct {
    const float *middle;
    const char *weights;
} Cursor;

INLINE Cursor stretch_at(const Tile *tile, Index step, Storage storage) {
    Index offset = step / STRETCH * tile->strides.stretch + TILE_ROWS / 2 * tile->strides.row;
    return (Cursor){tile->inputs + offset, tile->panel + step * step_bytes(storage)};
}

INLINE void next_stretch(const Tile *tile, Cursor *at, Storage storage) {
    /* Or the compiler moves on early, and reaches back with long offsets. */
    __asm__ volatile("" : "+r"(at->middle), "+r"(at->weights) : : "memory");
    at->middle += tile->strides.stretch, at->weights += STRETCH * step_bytes(storage);
}

INLINE const float *input_at(const Tile *tile, Cursor at, int row, int step) {
    return at.middle + (row - TILE_ROWS / 2) * tile->strides.row + step * tile->strides.step;
}

INLINE Words input_bytes(const Tile *tile, Cursor at, int row, int step) {
    uint32_t bytes;
    memcpy(&bytes, input_at(tile, at, row, step), sizeof bytes);
    return bytes + (Words){0};
}

INLINE void fetch_ahead(Tile *tile, int step) {
    if (step % (STRETCH / 2)) return;
    __builtin_prefetch(tile->ahead, 0, 2);
    tile->ahead += tile->pace;
}

INLINE void move_on(Tile *tile, int rows) {
    tile->inputs += row_offset(tile->strides, rows);
    tile->sums += 2 * rows;
    if (tile->row_grids) tile->row_grids += rows;
}

/* Add exact sums of levels, two for each row, to the sums that are there. */
INLINE void add_levels(const Tile *tile, int rows, const Words *levels) {
    Vector column_grids[2] = {load(tile->column_grids), load(tile->column_grids + LANES)};
    UNROLLED for (int row = 0; row < rows; row++) {
        float row_grid = tile->row_grids[row];
        UNROLLED for (int i = 2 * row; i < 2 * row + 2; i++) {
            Vector sum = __builtin_convertvector((Integers)levels[i], Vector) * column_grids[i % 2];
            tile->sums[i] += sum * row_grid;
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
            integers[i] = add_byte_products(integers[i], bytes, (Words)columns[half]);
        } else {
            floats[i] =
                add_product(floats[i], splat(*input_at(tile, at, row, step)), columns[half]);
        }
    }
}

/* `rows` and `storage` are constants wherever this is inlined, so the sums live in registers.
 * The tile moves on to the rows that follow. */
INLINE void multiply_tile(Tile *tile, int rows, Storage storage) {
    Vector floats[2 * TILE_ROWS];
    Words integers[2 * TILE_ROWS];
    UNROLLED for (int i = 0; i < 2 * rows; i++) {
        if (storage == INT8) {
            integers[i] = -INPUT_OFFSET * (Words)load(tile->totals + i % 2 * LANES);
        } else {
            floats[i] = tile->sums[i];
        }
    }
    Cursor at = stretch_at(tile, 0, storage);
    Index left = tile->steps;
    for (; left >= STRETCH; left -= STRETCH, next_stretch(tile, &at, storage)) {
        UNROLLED for (int step = 0; step < STRETCH; step++) {
            fetch_ahead(tile, step);
            add_step(tile, at, step, rows, storage, floats, integers);
        }
    }
    _Pragma("GCC unroll 1") for (int step = 0; step < left; step++) {
        add_step(tile, at, step, rows, storage, floats, integers);
    }
    if (storage == INT8) {
        add_levels(tile, rows, integers);
    } else {
        UNROLLED for (int i = 0; i < 2 * rows; i++) tile->sums[i] = floats[i];
    }
    move_on(tile, rows);
}

INLINE void multiply_rows(Tile tile, Index rows, Storage storage) {
    for (; rows >= TILE_ROWS; rows -= TILE_ROWS) multiply_tile(&tile, TILE_ROWS, storage);
    for (; rows >= 4; rows -= 4) multiply_tile(&tile, 4, storage);
    if (rows & 2) multiply_tile(&tile, 2, storage);
    if (rows & 1) multiply_tile(&tile, 1, storage);
}
