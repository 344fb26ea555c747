/* A panel's accumulators start as the bias. The fused epilogue applies the activation, the gate
 * and the residual, and stores them. */
#pragma once

#include "activations.h"
#include "plan.h"

INLINE void init_sums(const Matrix *m, Index panel, Vector *sums, Index rows) {
    Vector bias[2] = {0};
    if (m->bias) memcpy(bias, m->bias + panel * PANEL, sizeof bias);
    for (Index i = 0; i < 2 * rows; i += 2) sums[i] = bias[0], sums[i + 1] = bias[1];
}

/* Store one vector of outputs, or its first `count` lanes. */
INLINE void write_vector(const Matmul *p, Vector y, Index at, Index count) {
    if (p->times) y *= load_partial(p->times + at, count);
    if (p->plus) y += load_partial(p->plus + at, count);
    store_partial(p->y + at, y, count);
}

INLINE void write_rows(const Matmul p, const Vector *pair, Index at, Index rows, Index count) {
    for (; rows; rows--, pair += 2, at += p.matrix.outputs) {
        write_vector(&p, p.matrix.gated ? pair[0] * pair[1] : pair[0], at, count);
        if (!p.matrix.gated && count > LANES) write_vector(&p, pair[1], at + LANES, count - LANES);
    }
}

INLINE void epilogue(const Matmul *p, Index panel, Vector *sums, Index row, Index rows) {
    const Matrix *m = &p->matrix;
    Index column = panel * panel_outputs(m), at = row * m->outputs + column;
    activate(sums, 2 * rows, m->gated ? 2 : 1, p->activation);
    /* With a constant count, a whole panel compiles without bounds checks. */
    if (column + panel_outputs(m) <= m->outputs) {
        write_rows(*p, sums, at, rows, PANEL);
    } else {
        write_rows(*p, sums, at, rows, m->outputs - column);
    }
}

INLINE void prefetch_outputs(const Matmul *p, Index panel, Index row, Index rows) {
    const Matrix *m = &p->matrix;
    for (Index at = row * m->outputs + panel * panel_outputs(m); rows; rows--, at += m->outputs) {
        for (Index i = at; i < at + PANEL; i += 16) {
            __builtin_prefetch(p->y + i, 1);
            if (p->plus) __builtin_prefetch(p->plus + i);
            if (p->times) __builtin_prefetch(p->times + i);
        }
    }
}
