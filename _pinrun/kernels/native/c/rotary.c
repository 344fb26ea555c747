/* Rotary position embedding (RoPE), in place. rotary.py has the torch form. */
#include "threads.h"

enum { ROWS_PER_TASK = 32 };

typedef struct {
    float *x;               /* [rows, heads, size], with rows a stride apart */
    const float *cos, *sin; /* [rows, pairs] */
    Index rows, heads, size, pairs, stride, threads;
} Rotation;

static void rotate_rows(const void *job, Index number, void *scratch) {
    (void)scratch;
    const Rotation r = *(const Rotation *)job;
    Index first = number * ROWS_PER_TASK;
    for (Index row = first; row < minimum(first + ROWS_PER_TASK, r.rows); row++) {
        for (Index head = 0; head < r.heads; head++) {
            float *low = r.x + row * r.stride + head * r.size, *high = low + r.pairs;
            for (Index i = 0; i < r.pairs; i += LANES) {
                Index count = r.pairs - i, at = row * r.pairs + i;
                Vector cos = load_partial(r.cos + at, count), sin = load_partial(r.sin + at, count);
                Vector a = load_partial(low + i, count), b = load_partial(high + i, count);
                store_partial(low + i, a * cos - b * sin, count);
                store_partial(high + i, b * cos + a * sin, count);
            }
        }
    }
}

EXPORT Status pinrun_rotary(const Rotation *r) {
    return run_tasks(rotate_rows, r, ceil_div(r->rows, ROWS_PER_TASK), 0, r->threads);
}
