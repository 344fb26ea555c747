#include "norm.h"

#include <math.h>

#include "threads.h"

enum { ELEMENTS_PER_TASK = 16384 };

void normalize(Norm norm, const float *x, float *y, Index width) {
    const float *scale = norm.scale, *bias = norm.bias;
    Vector sums = {0}, squares = {0};
    for (Index i = 0; bias && i < width; i += LANES) sums += load_partial(x + i, width - i);
    float mean = reduce_sum(sums) / width;
    for (Index i = 0; i < width; i += LANES) {
        Vector centered = load_partial(x + i, width - i) - mean;
        if (width - i < LANES) centered = where(iota() < (int32_t)(width - i), centered, splat(0));
        squares += centered * centered;
    }
    float factor = 1 / sqrtf(reduce_sum(squares) / width + (float)norm.epsilon);
    for (Index i = 0; i < width; i += LANES) {
        Index count = width - i;
        Vector normed =
            (load_partial(x + i, count) - mean) * factor * load_partial(scale + i, count);
        store_partial(y + i, bias ? normed + load_partial(bias + i, count) : normed, count);
    }
}

typedef struct {
    Norm norm;
    const float *x; /* [rows, width] */
    float *y;
    Index rows, width, threads;
} Rows;

static Index rows_per_task(const Rows *n) { return ceil_div(ELEMENTS_PER_TASK, n->width); }

static void normalize_rows(const void *job, Index number, void *scratch) {
    (void)scratch;
    const Rows *n = job;
    Index first = number * rows_per_task(n);
    for (Index row = first; row < minimum(first + rows_per_task(n), n->rows); row++) {
        Index at = row * n->width;
        normalize(n->norm, n->x + at, n->y + at, n->width);
    }
}

EXPORT Status pinrun_norm(const Rows *n) {
    return run_tasks(normalize_rows, n, ceil_div(n->rows, rows_per_task(n)), 0, n->threads);
}
