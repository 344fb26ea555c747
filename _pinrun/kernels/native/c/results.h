/* The two ends of a panel's sums: they start as the bias, and leave as results. */
#pragma once

#include "activations.h"
#include "round.h"

INLINE void start_sums(const Matrix *m, Index panel, Vector *sums, Index rows) {
    Vector bias[2] = {0};
    if (m->bias) memcpy(bias, m->bias + panel * PANEL, sizeof bias);
    for (Index i = 0; i < 2 * rows; i += 2) sums[i] = bias[0], sums[i + 1] = bias[1];
}

/* One vector of results, of which `count` are wanted. */
INLINE void write_vector(const Product *p, Vector y, Index at, Index count) {
    if (p->times) y *= load_some(p->times + at, count);
    if (p->plus) y += load_some(p->plus + at, count);
    store_some(p->y + at, y, count);
}

INLINE void write_rows(const Product p, const Vector *pair, Index at, Index rows, Index count) {
    for (; rows; rows--, pair += 2, at += p.matrix.outputs) {
        write_vector(&p, p.matrix.gated ? pair[0] * pair[1] : pair[0], at, count);
        if (!p.matrix.gated && count > LANES) write_vector(&p, pair[1], at + LANES, count - LANES);
    }
}

INLINE void finish_sums(const Product *p, Index panel, Vector *sums, Index row, Index rows) {
    const Matrix *m = &p->matrix;
    Index column = panel * panel_outputs(m), at = row * m->outputs + column;
    activate(sums, 2 * rows, m->gated ? 2 : 1, p->activation);
    /* Compiled apart, a whole panel has no end to check. */
    if (column + panel_outputs(m) <= m->outputs) {
        write_rows(*p, sums, at, rows, PANEL);
    } else {
        write_rows(*p, sums, at, rows, m->outputs - column);
    }
}

INLINE void fetch_results(const Product *p, Index panel, Index row, Index rows) {
    const Matrix *m = &p->matrix;
    for (Index at = row * m->outputs + panel * panel_outputs(m); rows; rows--, at += m->outputs) {
        for (Index i = at; i < at + PANEL; i += 16) {
            __builtin_prefetch(p->y + i, 1);
            if (p->plus) __builtin_prefetch(p->plus + i);
            if (p->times) __builtin_prefetch(p->times + i);
        }
    }
}
