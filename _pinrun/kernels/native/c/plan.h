/* How a matmul is blocked, and its packed inputs: what matmul.c hands to gemm.c and gemv.c. */
#pragma once

#include "matmul.h"
#include "microkernel.h"
#include "quantize.h"

enum { K_CHUNK = LANES == 16 ? 128 : 256 };

/* The k steps that are multiplied at once. For int8 that is one quantisation block. */
INLINE Index chunk_steps(Storage storage) { return storage == INT8 ? BLOCK / 4 : K_CHUNK; }

/* The k steps of a panel. */
INLINE Index panel_depth(Storage storage, Index inputs) {
    return storage == INT8 ? round_up(ceil_div(inputs, 4), K_UNROLL) : inputs;
}

INLINE Index panel_outputs(const Matrix *m) { return m->gated ? LANES : PANEL; }

/* For the rows that are packed together. Threads meet after packing and after multiplying. */
typedef struct {
    Matmul matmul;
    float *chunks;             /* the packed inputs: [chunks, capacity, steps], interleaved */
    float *scales;             /* INT8: [chunks, capacity] */
    Index capacity, row_block; /* rows: that the workspace holds, and of one task */
    Index depth;               /* the k steps of a panel */
    Index panels, panels_per_task;
} Plan;

/* The same matmul on at most `max_rows` of its rows. */
INLINE Matmul rows_of(Matmul p, Index first, Index max_rows) {
    Index at = first * p.matrix.outputs;
    p.x += first * p.matrix.inputs, p.y += at, p.rows = minimum(max_rows, p.rows - first);
    if (p.times) p.times += at;
    if (p.plus) p.plus += at;
    return p;
}

Task gemm_task, gemv_task;
