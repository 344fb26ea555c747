/* GEMV on chosen rows of an unpacked table, such as a mapped file. dots.py has the torch form.
 *
 * Every row is summed in the same order, so equal rows give equal results. */
#include "threads.h"

/* Memory is a third faster when a thread reads in several places at once. */
enum { STREAMS = 4, ELEMENTS_PER_STREAM = 1 << 17 };

typedef struct {
    const char *table; /* [any number of rows, width] */
    const Index *rows; /* [count], or NULL for the first `count` */
    const float *x;    /* [width] */
    float *y;          /* [count] */
    Index count, width;
    Index bytes; /* whether the table holds int8, and not float32 */
    Index threads;
} Dots;

enum { WORD = 4 * LANES }; /* the bytes in a vector */

/* Bytes widen fastest within their 32-bit lane, which yields every fourth element. So x is
 * permuted into that order, as far as whole vectors of bytes reach. */
static void permute_by_fours(const float *x, float *permuted, Index width) {
    for (Index i = 0; i + WORD <= width; i += WORD) {
        for (int j = 0; j < WORD; j++) permuted[i + j % 4 * LANES + j / 4] = x[i + j];
    }
}

INLINE Vector add_bytes(Vector sum, const char *bytes, const float *permuted) {
    Words words = (Words)load(bytes);
    Vector terms[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        terms[i] = to_floats((Integers)(words << (24 - 8 * i)) >> 24);
    }
    UNROLLED for (int i = 0; i < 4; i++) sum += terms[i] * load(permuted + i * LANES);
    return sum;
}

INLINE void dot_streams(const Dots *d, const float *permuted, const Index positions[STREAMS],
                        bool bytes) {
    const char *rows[STREAMS];
    UNROLLED for (int s = 0; s < STREAMS; s++) {
        Index row = d->rows ? d->rows[positions[s]] : positions[s];
        rows[s] = d->table + row * d->width * (bytes ? 1 : sizeof(float));
    }
    Vector sums[STREAMS] = {0};
    Index i = 0, stride = bytes ? WORD : LANES;
    for (; i + stride <= d->width; i += stride) {
        UNROLLED for (int s = 0; s < STREAMS; s++) {
            sums[s] = bytes ? add_bytes(sums[s], rows[s] + i, permuted + i)
                            : sums[s] + load((const float *)rows[s] + i) * load(d->x + i);
        }
    }
    UNROLLED for (int s = 0; s < STREAMS; s++) {
        float sum = reduce_sum(sums[s]);
        for (Index j = i; j < d->width; j++) {
            sum += (bytes ? ((const int8_t *)rows[s])[j] : ((const float *)rows[s])[j]) * d->x[j];
        }
        d->y[positions[s]] = sum;
    }
}

static Index rows_per_task(const Dots *d) {
    return minimum(STREAMS * ceil_div(ELEMENTS_PER_STREAM, d->width),
                   ceil_div(d->count, d->threads));
}

static void dot_rows(const void *job, Index number, void *scratch) {
    const Dots d = *(const Dots *)job;
    Index first = number * rows_per_task(&d), end = minimum(first + rows_per_task(&d), d.count);
    if (d.bytes) permute_by_fours(d.x, scratch, d.width);
    Index per_stream = ceil_div(end - first, STREAMS);
    for (Index i = first; i < first + per_stream; i++) {
        Index positions[STREAMS]; /* a stream that has run out takes the last row again */
        for (int s = 0; s < STREAMS; s++) positions[s] = minimum(i + s * per_stream, end - 1);
        if (d.bytes) {
            dot_streams(&d, scratch, positions, true);
        } else {
            dot_streams(&d, scratch, positions, false);
        }
    }
}

EXPORT Status pinrun_dots(const Dots *d) {
    if (!d->count) return DONE;
    Index tasks = ceil_div(d->count, rows_per_task(d));
    return run_tasks(dot_rows, d, tasks, d->width * sizeof(float), d->threads);
}
