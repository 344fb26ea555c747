#include "quantize.h"

#include "activations.h"
#include "threads.h"

enum { GROUPS = 32 }; /* of so many numbers, every other pair is a group */
enum { QUARTER = BLOCK / 4 };

/* Minus for each two neighbouring bits that are set. */
INLINE Vector signs(int first) {
    Integers numbers = first + lane_numbers(), odd = {0};
    UNROLLED for (int bit = 1; bit < BLOCK / 2; bit *= 2) odd ^= (numbers & 3 * bit) == 3 * bit;
    return where(odd, splat(-1), splat(1));
}

INLINE Vector rotate_lanes(Vector x) {
    UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
        Vector sign = where((lane_numbers() & distance) == 0, splat(1), splat(-1));
        x = swapped(x, distance) + sign * x;
    }
    return x;
}

INLINE void rotate_vectors(Vector *x, int count) {
    UNROLLED for (int distance = 1; distance < count; distance *= 2) {
        UNROLLED for (int i = 0; i < count; i++) {
            if (i & distance) continue;
            Vector a = x[i], b = x[i + distance];
            x[i] = a + b, x[i + distance] = a - b;
        }
    }
}

/* Within each quarter, which fits in the registers, and then across the four. */
INLINE void rotate_block(const float *from, float *to) {
    enum { COUNT = QUARTER / LANES };
    UNROLLED for (int first = 0; first < BLOCK; first += QUARTER) {
        Vector x[COUNT];
        UNROLLED for (int i = 0, at = first; i < COUNT; i++, at += LANES) {
            if (at % 16 == 0) __builtin_prefetch(from + at + 2 * BLOCK);
            x[i] = rotate_lanes(load(from + at) * (signs(at) * (1 / sqrtf(BLOCK))));
        }
        rotate_vectors(x, COUNT);
        UNROLLED for (int i = 0; i < COUNT; i++) store(to + first + i * LANES, x[i]);
    }
    __asm__ volatile("" ::: "memory"); /* or the compiler tries to keep them all */
    for (float *column = to; column < to + QUARTER; column += LANES) {
        Vector x[4];
        UNROLLED for (int i = 0; i < 4; i++) x[i] = load(column + i * QUARTER);
        rotate_vectors(x, 4);
        UNROLLED for (int i = 0; i < 4; i++) store(column + i * QUARTER, x[i]);
    }
}

/* A short block takes the largest Hadamard matrix that tiles it, and zeros after it. */
static void rotate_rest(const float *from, float *to, Index count) {
    Index size = count & -count;
    memset(to, 0, BLOCK * sizeof(float));
    for (Index i = 0; i < count; i += LANES) {
        store(to + i, load_some(from + i, count - i) * (signs(i) * (1 / sqrtf(size))));
    }
    for (Index distance = 1; distance < size; distance *= 2) {
        for (float *low = to; low < to + count; low += 2 * distance) {
            for (Index i = 0; i < distance; i++) {
                float a = low[i], b = low[i + distance];
                low[i] = a + b, low[i + distance] = a - b;
            }
        }
    }
}

static float at_least(float grid, float other) { return other > grid ? other : grid; }

/* The finest grid for `scale` times the block that keeps in range each number, each group and each
 * pair of weights. It is NaN if a square is not finite. */
INLINE float finest_grid(const float *block, float scale, bool is_weight) {
    Vector largest = {0}, groups = {0}, faults = {0};
    for (const float *first = block; first < block + BLOCK; first += GROUPS) {
        Vector squares = {0}, large = {0};
        UNROLLED for (int i = 0; i < GROUPS; i += LANES) {
            Vector x = load(first + i) * scale;
            large = i ? larger(magnitude(x), large) : magnitude(x);
            if (is_weight) large = larger(magnitude(x + swapped(x, 1)), large);
            squares += x * x;
        }
        UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
            if (distance != 2) squares += swapped(squares, distance);
        }
        largest = larger(large, largest), groups = larger(squares, groups), faults += 0 * squares;
    }
    float longest = sqrtf(greatest(groups));
    return at_least(greatest(largest) / 127, longest / (is_weight ? 174 : 184)) + total(faults);
}

/* Numbers whose squares overflow or vanish are measured again, at another scale. */
INLINE float grid_of(const float *block, bool is_weight) {
    float grid = finest_grid(block, 1, is_weight);
    if (grid > 0x1p-50f) return grid;
    float scale = isnan(grid) ? 0x1p-80f : 0x1p80f;
    return finest_grid(block, scale, is_weight) / scale;
}

INLINE void to_bytes(const float *restrict x, float grid, int offset, uint8_t *restrict bytes) {
    float inverse = grid >= 0x1p-126f ? 1 / grid : 0;
    for (Index i = 0; i < BLOCK; i++) {
        float rounded = x[i] * inverse + (ROUNDER + offset);
        uint32_t bits;
        memcpy(&bits, &rounded, sizeof bits);
        bytes[i] = (uint8_t)bits;
    }
}

INLINE float quantize_block(const float *x, Index count, bool is_weight, uint8_t bytes[BLOCK]) {
    _Alignas(Vector) float rotated[BLOCK];
    if (count == BLOCK) {
        rotate_block(x, rotated);
    } else {
        rotate_rest(x, rotated, count);
    }
    float grid = grid_of(rotated, is_weight);
    to_bytes(rotated, grid, is_weight ? 0 : INPUT_OFFSET, bytes);
    return grid;
}

float quantize_inputs(const float *x, Index count, uint8_t bytes[BLOCK]) {
    return quantize_block(x, count, false, bytes);
}

typedef struct {
    const float *weights; /* [rows, width] */
    int8_t *levels;       /* [rows, width] */
    float *grids;         /* [rows, blocks] */
    int32_t *totals;      /* [rows, blocks]: the sum of the levels */
    Index rows, width, threads;
} Quantization;

static void quantize_row(const void *job, Index row, void *scratch) {
    const Quantization *q = job;
    for (Index start = 0, block = row * pieces(q->width, BLOCK); start < q->width; start += BLOCK) {
        Index at = row * q->width + start, count = least(BLOCK, q->width - start);
        q->grids[block] = quantize_block(q->weights + at, count, true, scratch);
        memcpy(q->levels + at, scratch, count);
        int32_t sum = 0;
        for (Index i = 0; i < count; i++) sum += q->levels[at + i];
        q->totals[block++] = sum;
    }
}

EXPORT Status pinrun_quantize(const Quantization *q) {
    return run_tasks(quantize_row, q, q->rows, BLOCK, q->threads);
}
