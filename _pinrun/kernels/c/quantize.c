#include "quantize.h"

#include "activations.h"
#include "threads.h"

INLINE Vector rotate_lanes(Vector x) {
    UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
        Vector sign = where((lane_numbers() & distance) == 0, splat(1), splat(-1));
        x = swapped(x, distance) + sign * x;
    }
    return x;
}

/* A whole block at once, in as many registers as there are. */
INLINE void rotate_block(const float *from, float *to) {
    enum { COUNT = BLOCK / LANES };
    Vector x[COUNT];
    UNROLLED for (int i = 0; i < COUNT; i++) {
        if (i * LANES % 16 == 0) __builtin_prefetch(from + i * LANES + 2 * BLOCK);
        x[i] = rotate_lanes(load(from + i * LANES) * (1 / sqrtf(BLOCK)));
    }
    UNROLLED for (int distance = 1; distance < COUNT; distance *= 2) {
        UNROLLED for (int i = 0; i < COUNT; i++) {
            if (i & distance) continue;
            Vector a = x[i], b = x[i + distance];
            x[i] = a + b, x[i + distance] = a - b;
        }
    }
    UNROLLED for (int i = 0; i < COUNT; i++) store(to + i * LANES, x[i]);
}

/* Multiply by the orthonormal Hadamard matrix of the largest size that divides `count`. */
static void rotate(const float *from, float *to, Index count) {
    if (count == BLOCK) {
        rotate_block(from, to);
        return;
    }
    Index size = count & -count;
    for (Index i = 0; i < count; i++) to[i] = from[i] * (1 / sqrtf(size));
    for (Index distance = 1; distance < size; distance *= 2) {
        for (float *low = to; low < to + count; low += 2 * distance) {
            for (Index i = 0; i < distance; i++) {
                float a = low[i], b = low[i + distance];
                low[i] = a + b, low[i + distance] = a - b;
            }
        }
    }
}

/* The largest magnitudes in a block: of one number, of the sum of a pair, and the length of eight
 * numbers whose products half_sums.h adds up. All are NaN if any number is not finite. */
typedef struct {
    float single, pair, group;
} Extent;

INLINE Extent extent_of(const float *row, Index width) {
    Vector singles = {0}, pairs = {0}, groups = {0};
    Integers faults = {0};
    for (Index i = 0; i < width; i += LANES) {
        Vector x = load_some(row + i, width - i);
        singles = larger(magnitude(x), singles);
        pairs = larger(magnitude(x + swapped(x, 1)), pairs);
        faults |= ~(magnitude(x) < INFINITY);
    }
    float single = greatest(singles) + total((Vector)faults); /* all bits set are a NaN */
    float inverse = single >= 0x1p-126f && single < 0x1p126f ? 1 / single : 0x1p-126f;
    for (Index i = 0; i < width; i += 16) {
        Vector squares = {0};
        UNROLLED for (Index j = 0; j < 16; j += LANES) {
            Vector x = i + j < width ? load_some(row + i + j, width - i - j) * inverse : splat(0);
            squares += x * x;
        }
        UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
            if (distance != 2) squares += swapped(squares, distance);
        }
        groups = larger(squares, groups);
    }
    return (Extent){single, greatest(pairs), sqrtf(greatest(groups)) / inverse};
}

static float at_least(float grid, float other) { return other > grid ? other : grid; }

INLINE void to_bytes(const float *restrict x, Index count, float grid, int offset,
                     uint8_t *restrict bytes) {
    float inverse = grid >= 0x1p-126f ? 1 / grid : 0;
    for (Index i = 0; i < count; i++) {
        float rounded = x[i] * inverse + (ROUNDER + offset);
        uint32_t bits;
        memcpy(&bits, &rounded, sizeof bits);
        bytes[i] = (uint8_t)bits;
    }
}

INLINE float quantize_block(const float *x, Index count, bool is_weight, uint8_t *bytes) {
    float rotated[BLOCK];
    rotate(x, rotated, count);
    Extent extent = extent_of(rotated, count);
    float grid = at_least(extent.single / 127, extent.group / (is_weight ? 140 : 230));
    if (is_weight) grid = at_least(grid, extent.pair / 127);
    to_bytes(rotated, count, grid, is_weight ? 0 : INPUT_OFFSET, bytes);
    return grid;
}

float quantize_inputs(const float *x, Index count, uint8_t *bytes) {
    /* Compiled apart, a whole block's loops have no ends to check. */
    return count == BLOCK ? quantize_block(x, BLOCK, false, bytes)
                          : quantize_block(x, count, false, bytes);
}

typedef struct {
    const float *weights; /* [rows, width] */
    int8_t *levels;       /* [rows, width] */
    float *grids;         /* [rows, blocks] */
    int32_t *totals;      /* [rows, blocks]: the sum of the levels */
    Index rows, width, threads;
} Quantization;

static void quantize_row(const void *job, Index row, void *scratch) {
    (void)scratch;
    const Quantization *q = job;
    for (Index start = 0, block = row * pieces(q->width, BLOCK); start < q->width; start += BLOCK) {
        Index at = row * q->width + start, count = least(BLOCK, q->width - start);
        q->grids[block] = quantize_block(q->weights + at, count, true, (uint8_t *)q->levels + at);
        int32_t sum = 0;
        for (Index i = 0; i < count; i++) sum += q->levels[at + i];
        q->totals[block++] = sum;
    }
}

EXPORT Status pinrun_quantize(const Quantization *q) {
    return run_tasks(quantize_row, q, q->rows, 0, q->threads);
}
