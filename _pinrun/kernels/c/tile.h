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

typedef struct {
    const float *inputs; /* for INT8, four bytes in the place of each float */
    Index row_stride, step_stride;
    const char *panel;
    Index steps;
    Vector *sums;                          /* two for each row, which are added to */
    const char *ahead;                     /* weights to fetch from memory meanwhile, */
    Index pace;                            /* moving on by so many bytes every STRETCH steps */
    const float *row_grids, *column_grids; /* INT8: the size of a level, on each side */
    const int32_t *totals;                 /* INT8: the sum of each column's levels */
} Tile;

enum { STRETCH = 4 };

INLINE Index step_bytes(Storage storage) { return (storage == BFLOAT16 ? 1 : 2) * sizeof(Vector); }

INLINE void load_step(const char *step, Storage storage, Vector columns[2]) {
    if (storage == BFLOAT16) {
        Words both = (Words)load(step);
        columns[0] = (Vector)(both << 16), columns[1] = (Vector)(both & 0xffff0000);
    } else {
        columns[0] = load(step), columns[1] = load(step + sizeof(Vector));
    }
}

INLINE const float *input_at(const Tile *tile, int row, Index step) {
    return tile->inputs + row * tile->row_stride + step * tile->step_stride;
}

INLINE Words input_bytes(const Tile *tile, int row, Index step) {
    uint32_t bytes;
    memcpy(&bytes, input_at(tile, row, step), sizeof bytes);
    return bytes + (Words){0};
}

INLINE void fetch_ahead(Tile *tile) {
    __builtin_prefetch(tile->ahead, 0, 2);
    tile->ahead += tile->pace;
}

INLINE void move_on(Tile *tile, int rows) {
    tile->inputs += rows * tile->row_stride;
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

INLINE void add_step(const Tile *tile, Index step, int rows, Storage storage, Vector *floats,
                     Words *integers) {
    Vector columns[2];
    load_step(tile->panel + step * step_bytes(storage), storage, columns);
    UNROLLED for (int i = 0; i < 2 * rows; i++) {
        int row = i / 2, half = i % 2;
        if (storage == INT8) {
            integers[i] =
                add_byte_products(integers[i], input_bytes(tile, row, step), (Words)columns[half]);
        } else {
            floats[i] += *input_at(tile, row, step) * columns[half];
        }
    }
}

/* `rows` and `storage` are constants wherever this is inlined, so the sums live in registers.
 * The tile moves on to the rows that follow. */
INLINE void multiply_tile(Tile *tile, int rows, Storage storage) {
    Vector floats[2 * FLOAT_ROWS];
    Words integers[2 * FLOAT_ROWS];
    UNROLLED for (int i = 0; i < 2 * rows; i++) {
        if (storage == INT8) {
            integers[i] = -INPUT_OFFSET * (Words)load(tile->totals + i % 2 * LANES);
        } else {
            floats[i] = tile->sums[i];
        }
    }
    Index step = 0;
    for (; step + STRETCH <= tile->steps; step += STRETCH) {
        fetch_ahead(tile);
        UNROLLED for (int i = 0; i < STRETCH; i++) {
            add_step(tile, step + i, rows, storage, floats, integers);
        }
    }
    for (; step < tile->steps; step++) add_step(tile, step, rows, storage, floats, integers);
    if (storage == INT8) {
        add_levels(tile, rows, integers);
    } else {
        UNROLLED for (int i = 0; i < 2 * rows; i++) tile->sums[i] = floats[i];
    }
    move_on(tile, rows);
}

INLINE int tile_rows(Storage storage) { return storage == INT8 ? INTEGER_ROWS : FLOAT_ROWS; }

INLINE void multiply_rows(Tile tile, Index rows, Storage storage) {
    for (; rows >= tile_rows(storage); rows -= tile_rows(storage)) {
        multiply_tile(&tile, tile_rows(storage), storage);
    }
    for (; rows >= 4; rows -= 4) multiply_tile(&tile, 4, storage);
    if (rows & 2) multiply_tile(&tile, 2, storage);
    if (rows & 1) multiply_tile(&tile, 1, storage);
}
