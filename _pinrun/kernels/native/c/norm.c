#include "norm.h"

#include <math.h>

#include "threads.h"

enum { NUMBERS_TO_A_TASK = 16384 };

void normalize(Norm norm, const float *x, float *y, Index width) {
    const float *scale = norm.scale, *bias = norm.bias;
    Vector sums = {0}, squares = {0};
    for (Index i = 0; bias && i < width; i += LANES) sums += load_some(x + i, width - i);
    float mean = total(sums) / width;
    for (Index i = 0; i < width; i += LANES) {
        Vector gap = load_some(x + i, width - i) - mean;
        if (width - i < LANES) gap = where(lane_numbers() < (int32_t)(width - i), gap, splat(0));
        squares += gap * gap;
    }
    float factor = 1 / sqrtf(total(squares) / width + (float)norm.epsilon);
    for (Index i = 0; i < width; i += LANES) {
        Index count = width - i;
        Vector normed = (load_some(x + i, count) - mean) * factor * load_some(scale + i, count);
        store_some(y + i, bias ? normed + load_some(bias + i, count) : normed, count);
    }
}

typedef struct {
    Norm norm;
    const float *x; /* [rows, width] */
    float *y;
    Index rows, width, threads;
} Rows;

static Index rows_to_a_task(const Rows *n) { return pieces(NUMBERS_TO_A_TASK, n->width); }

static void normalize_rows(const void *job, Index number, void *scratch) {
    (void)scratch;
    const Rows *n = job;
    Index first = number * rows_to_a_task(n);
    for (Index row = first; row < least(first + rows_to_a_task(n), n->rows); row++) {
        Index at = row * n->width;
        normalize(n->norm, n->x + at, n->y + at, n->width);
    }
}

EXPORT Status pinrun_norm(const Rows *n) {
    return run_tasks(normalize_rows, n, pieces(n->rows, rows_to_a_task(n)), 0, n->threads);
}
