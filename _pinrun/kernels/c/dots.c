/* One vector times rows of a table, where they lie. dots.py is this file's twin.
 *
 * Every row is summed in the same order, so equal rows give equal results. */
#include "threads.h"

enum { SUMS = 4, NUMBERS_TO_A_TASK = 65536 };

typedef struct {
    const char *table; /* [any number of rows, width] */
    const Index *rows; /* [count], or NULL for the first `count` */
    const float *x;    /* [width] */
    float *y;          /* [count] */
    Index count, width;
    Index bytes; /* whether the table holds int8, and not float32 */
    Index threads;
} Dots;

INLINE Vector load_row(const char *row, Index at, Index count, bool bytes) {
    if (!bytes) return load_some((const float *)row + at, count);
    int8_t levels[LANES] = {0};
    if (count >= LANES) {
        memcpy(levels, row + at, LANES);
    } else {
        memcpy(levels, row + at, count);
    }
    Integers wide;
    UNROLLED for (int lane = 0; lane < LANES; lane++) wide[lane] = levels[lane];
    return __builtin_convertvector(wide, Vector);
}

INLINE float dot(const char *row, const float *x, Index width, bool bytes) {
    Vector sums[SUMS] = {0};
    Index i = 0;
    for (; i + SUMS * LANES <= width; i += SUMS * LANES) {
        UNROLLED for (int sum = 0; sum < SUMS; sum++) {
            Index at = i + sum * LANES;
            sums[sum] += load_row(row, at, LANES, bytes) * load(x + at);
        }
    }
    for (; i < width; i += LANES) {
        sums[0] += load_row(row, i, width - i, bytes) * load_some(x + i, width - i);
    }
    return total((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static Index rows_to_a_task(const Dots *d) { return pieces(NUMBERS_TO_A_TASK, d->width); }

static void dot_rows(const void *job, Index number, void *scratch) {
    (void)scratch;
    const Dots d = *(const Dots *)job;
    Index first = number * rows_to_a_task(&d), end = least(first + rows_to_a_task(&d), d.count);
    Index row_bytes = d.width * (d.bytes ? 1 : sizeof(float));
    for (Index i = first; i < end; i++) {
        const char *row = d.table + (d.rows ? d.rows[i] : i) * row_bytes;
        d.y[i] = d.bytes ? dot(row, d.x, d.width, true) : dot(row, d.x, d.width, false);
    }
}

EXPORT Status pinrun_dots(const Dots *d) {
    return run_tasks(dot_rows, d, pieces(d->count, rows_to_a_task(d)), 0, d->threads);
}
