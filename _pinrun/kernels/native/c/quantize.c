#include "quantize.h"

#include "activations.h"

enum { GROUP_SPAN = 32 }; /* alternate pairs of these values share one int16 accumulator */
enum { QUARTER = BLOCK / 4 };

/* The Rudin-Shapiro sequence: the sign flips for each two adjacent bits of the index that are set.
 */
INLINE Vector signs(int first) {
    Integers numbers = first + iota(), odd = {0};
    UNROLLED for (int bit = 1; bit < BLOCK / 2; bit *= 2) odd ^= (numbers & 3 * bit) == 3 * bit;
    return where(odd, splat(-1), splat(1));
}

/* Within each run of `size` lanes, or of all. */
INLINE Vector hadamard_lanes(Vector x, Index size) {
    UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
        Vector sign = where((iota() & distance) == 0, splat(1), splat(-1));
        if (distance < size) x = shuffle_xor(x, distance) + sign * x;
    }
    return x;
}

INLINE void hadamard_vectors(Vector *x, int count) {
    UNROLLED for (int distance = 1; distance < count; distance *= 2) {
        UNROLLED for (int i = 0; i < count; i++) {
            if (i & distance) continue;
            Vector a = x[i], b = x[i + distance];
            x[i] = a + b, x[i + distance] = a - b;
        }
    }
}

/* A fast Walsh-Hadamard transform: within each quarter, which fits in registers, then across them.
 */
INLINE void rotate_block(const float *from, float *to) {
    enum { COUNT = QUARTER / LANES };
    UNROLLED for (int first = 0; first < BLOCK; first += QUARTER) {
        Vector x[COUNT];
        UNROLLED for (int i = 0, at = first; i < COUNT; i++, at += LANES) {
            if (at % 16 == 0) __builtin_prefetch(from + at + 2 * BLOCK);
            x[i] = hadamard_lanes(load(from + at) * (signs(at) * (1 / sqrtf(BLOCK))), LANES);
        }
        hadamard_vectors(x, COUNT);
        UNROLLED for (int i = 0; i < COUNT; i++) store(to + first + i * LANES, x[i]);
    }
    __asm__ volatile("" ::: "memory"); /* keeps the quarters out of registers */
    for (float *column = to; column < to + QUARTER; column += LANES) {
        Vector x[4];
        UNROLLED for (int i = 0; i < 4; i++) x[i] = load(column + i * QUARTER);
        hadamard_vectors(x, 4);
        UNROLLED for (int i = 0; i < 4; i++) store(column + i * QUARTER, x[i]);
    }
}

/* A short block takes the largest Hadamard matrix that tiles it, and zeros after it. */
static void rotate_partial_block(const float *from, float *to, Index count) {
    Index size = count & -count;
    memset(to, 0, BLOCK * sizeof(float));
    for (Index i = 0; i < count; i += LANES) {
        Vector x = load_partial(from + i, count - i) * (signs(i) * (1 / sqrtf(size)));
        store(to + i, hadamard_lanes(x, size));
    }
    for (Index distance = LANES; distance < size; distance *= 2) {
        for (Index i = 0; i < count; i += LANES) {
            if (i & distance) continue;
            Vector a = load(to + i), b = load(to + i + distance);
            store(to + i, a + b), store(to + i + distance, a - b);
        }
    }
}

static float max_keeping_nan(float scale, float other) { return other > scale ? other : scale; }

/* The smallest scale for `prescale` times the block at which no value, no pair of weights and no
 * int16 accumulator overflows. It is NaN if a square is not finite. */
INLINE float smallest_scale(const float *block, float prescale, bool is_weight) {
    Vector largest = {0}, groups = {0}, nan_unless_finite = {0};
    for (const float *first = block; first < block + BLOCK; first += GROUP_SPAN) {
        Vector squares = {0}, large = {0};
        UNROLLED for (int i = 0; i < GROUP_SPAN; i += LANES) {
            Vector x = load(first + i) * prescale;
            large = i ? vector_max(vector_abs(x), large) : vector_abs(x);
            if (is_weight) large = vector_max(vector_abs(x + shuffle_xor(x, 1)), large);
            squares += x * x;
        }
        UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
            if (distance != 2) squares += shuffle_xor(squares, distance);
        }
        largest = vector_max(large, largest), groups = vector_max(squares, groups),
        nan_unless_finite += 0 * squares;
    }
    float largest_norm = sqrtf(reduce_max(groups));
    return max_keeping_nan(reduce_max(largest) / 127, largest_norm / (is_weight ? 174 : 184)) +
           reduce_sum(nan_unless_finite);
}

/* A block whose squares overflow or underflow is measured again, times a power of two. */
INLINE float block_scale(const float *block, bool is_weight) {
    float scale = smallest_scale(block, 1, is_weight);
    if (scale > 0x1p-50f) return scale;
    float prescale = isnan(scale) ? 0x1p-80f : 0x1p80f;
    return smallest_scale(block, prescale, is_weight) / prescale;
}

INLINE void to_bytes(const float *restrict x, float scale, int offset, uint8_t *restrict bytes) {
    float inverse = scale >= 0x1p-126f ? 1 / scale : 0;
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
        rotate_partial_block(x, rotated, count);
    }
    float scale = block_scale(rotated, is_weight);
    to_bytes(rotated, scale, is_weight ? 0 : ZERO_POINT, bytes);
    return scale;
}

float quantize_inputs(const float *x, Index count, uint8_t bytes[BLOCK]) {
    return quantize_block(x, count, false, bytes);
}

float quantize_weights(const float *x, Index count, int8_t quants[BLOCK], int32_t *quant_sum) {
    float scale = quantize_block(x, count, true, (uint8_t *)quants);
    int32_t sum = 0;
    for (Index i = 0; i < BLOCK; i++) sum += quants[i];
    *quant_sum = sum;
    return scale;
}
