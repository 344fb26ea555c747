/* Rotary position embedding, in place. rotary.py is this file's twin. */
#include "threads.h"

enum { ROWS_TO_A_TASK = 32 };

typedef struct {
    float *x;               /* [rows, heads, size], with rows a stride apart */
    const float *cos, *sin; /* [rows, pairs] */
    Index rows, heads, size, pairs, stride, threads;
} Rotation;

static void turn_rows(const void *job, Index number, void *scratch) {
    (void)scratch;
    const Rotation r = *(const Rotation *)job;
    Index first = number * ROWS_TO_A_TASK;
    for (Index row = first; row < least(first + ROWS_TO_A_TASK, r.rows); row++) {
        for (Index head = 0; head < r.heads; head++) {
            float *low = r.x + row * r.stride + head * r.size, *high = low + r.pairs;
            for (Index i = 0; i < r.pairs; i += LANES) {
                Index count = r.pairs - i, at = row * r.pairs + i;
                Vector cos = load_some(r.cos + at, count), sin = load_some(r.sin + at, count);
                Vector a = load_some(low + i, count), b = load_some(high + i, count);
                store_some(low + i, a * cos - b * sin, count);
                store_some(high + i, b * cos + a * sin, count);
            }
        }
    }
}

EXPORT Status pinrun_rotary(const Rotation *r) {
    return run_tasks(turn_rows, r, pieces(r->rows, ROWS_TO_A_TASK), 0, r->threads);
}
