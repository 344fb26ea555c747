/* What the parts of a product share: a round of rows, and the tasks that work on it. */
#pragma once

#include "product.h"
#include "quantize.h"
#include "tile.h"

enum { DEPTH = LANES == 16 ? 128 : 256 };

/* A chunk of int8 is a block, which has one grid on each side. */
INLINE Index chunk_steps(Storage storage) { return storage == INT8 ? BLOCK / 4 : DEPTH; }

INLINE Index panel_outputs(const Matrix *m) { return m->gated ? LANES : PANEL; }

/* The rows that are prepared together. Threads wait for each other twice in a round. */
typedef struct {
    Product product;
    float *chunks;       /* [chunks, height, steps], interleaved */
    float *grids;        /* [chunks, height], for INT8 */
    Index height, slab;  /* the rows that there is room for, and those of a task */
    Index depth;         /* the steps of a panel */
    Index panels, group; /* in all, and of a task */
} Round;

/* The part of a product that is about some of its rows. */
INLINE Product rows_of(Product p, Index first, Index most) {
    Index at = first * p.matrix.outputs;
    p.x += first * p.matrix.inputs, p.y += at, p.rows = least(most, p.rows - first);
    if (p.times) p.times += at;
    if (p.plus) p.plus += at;
    return p;
}

Task multiply_group, multiply_one_row;
