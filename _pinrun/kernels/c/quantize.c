#include "quantize.h"

#include "activations.h"
#include "threads.h"

enum { LARGEST_BLOCK = 256 };

INLINE Vector rotate_lanes(Vector x) {
    UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
        Vector sign = where((lane_numbers() & distance) == 0, splat(1), splat(-1));
        x = swapped(x, distance) + sign * x;
    }
    return x;
}

/* The stages that pair numbers from `distance` apart up to half a block apart. */
static void butterflies(float *row, Index width, Index distance, Index block) {
    for (; distance < block; distance *= 2) {
        for (float *low = row; low < row + width; low += 2 * distance) {
            for (Index i = 0; i < distance; i++) {
                float a = low[i], b = low[i + distance];
                low[i] = a + b, low[i + distance] = a - b;
            }
        }
    }
}

/* A whole block at once, in as many registers as there are. */
INLINE void rotate_block(const float *from, float *to, int block) {
    Vector x[LARGEST_BLOCK / LANES];
    int count = block / LANES;
    UNROLLED for (int i = 0; i < count; i++) {
        x[i] = rotate_lanes(load(from + i * LANES) * (1 / sqrtf(block)));
    }
    UNROLLED for (int distance = 1; distance < count; distance *= 2) {
        UNROLLED for (int i = 0; i < count; i++) {
            if (i & distance) continue;
            Vector a = x[i], b = x[i + distance];
            x[i] = a + b, x[i + distance] = a - b;
        }
    }
    UNROLLED for (int i = 0; i < count; i++) store(to + i * LANES, x[i]);
}

void rotate(const float *from, float *to, Index width) {
    Index block = least(width & -width, LARGEST_BLOCK);
    if (block == LARGEST_BLOCK) {
        for (Index i = 0; i < width; i += block) rotate_block(from + i, to + i, LARGEST_BLOCK);
        return;
    }
    float scale = 1 / sqrtf(block);
    if (block >= LANES) {
        for (Index i = 0; i < width; i += LANES) store(to + i, rotate_lanes(load(from + i) * scale));
    } else {
        for (Index i = 0; i < width; i++) to[i] = from[i] * scale;
    }
    butterflies(to, width, block >= LANES ? LANES : 1, block);
}

/* The largest magnitudes in a row: of one number, of the sum of a pair, and the length of eight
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

static float at_least(float step, float other) { return other > step ? other : step; }

float input_step(const float *row, Index width) {
    Extent extent = extent_of(row, width);
    return at_least(extent.single / 127, extent.group / 230);
}

static float weight_step(const float *row, Index width) {
    Extent extent = extent_of(row, width);
    return at_least(at_least(extent.single / 127, extent.pair / 127), extent.group / 140);
}

void to_bytes(const float *restrict row, Index width, float step, int offset,
              uint8_t *restrict bytes) {
    float inverse = step >= 0x1p-126f ? 1 / step : 0;
    for (Index i = 0; i < width; i++) {
        float rounded = row[i] * inverse + (ROUNDER + offset);
        uint32_t bits;
        memcpy(&bits, &rounded, sizeof bits);
        bytes[i] = (uint8_t)bits;
    }
}

typedef struct {
    const float *weights; /* [rows, width] */
    int8_t *levels;       /* [rows, width] */
    float *steps;         /* [rows] */
    int32_t *totals;      /* [rows]: the sum of a row's levels */
    Index rows, width, threads;
} Quantization;

static void quantize_row(const void *job, Index row, void *scratch) {
    const Quantization *q = job;
    int8_t *levels = q->levels + row * q->width;
    rotate(q->weights + row * q->width, scratch, q->width);
    q->steps[row] = weight_step(scratch, q->width);
    to_bytes(scratch, q->width, q->steps[row], 0, (uint8_t *)levels);
    int32_t sum = 0;
    for (Index i = 0; i < q->width; i++) sum += levels[i];
    q->totals[row] = sum;
}

EXPORT Status pinrun_quantize(const Quantization *q) {
    return run_tasks(quantize_row, q, q->rows, q->width * sizeof(float), q->threads);
}
