/* SIMD vectors of LANES floats. Everything that differs between processors is in this file. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

#ifndef LANES
#error "define LANES, the number of floats in a vector"
#endif

/* The rows of a matmul's register tile: as many as leave its accumulators in registers. */
#if LANES == 16 || defined(__aarch64__)
enum { TILE_ROWS = 12 };
#else
enum { TILE_ROWS = 6 };
#endif

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))

/* Clang acts on a count before it inlines, when bounds are not yet constants. The accumulators
 * then stay in memory, and a matmul takes four times as long. */
#if defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 64")
#endif

typedef int64_t Index;
typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Shorts __attribute__((vector_size(4 * LANES)));

INLINE Index minimum(Index a, Index b) { return a < b ? a : b; }
INLINE Index ceil_div(Index count, Index size) { return (count + size - 1) / size; }
INLINE Index round_up(Index count, Index size) { return ceil_div(count, size) * size; }

INLINE Vector splat(float x) { return x - (Vector){0}; }

INLINE Vector load(const void *from) {
    Vector x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(void *to, Vector x) { memcpy(to, &x, sizeof x); }

/* At the end of a row, only `count` numbers are there. The other lanes read as zero. */
INLINE Vector load_partial(const float *from, Index count) {
    if (count >= LANES) return load(from);
    float some[LANES] = {0};
    memcpy(some, from, count * sizeof(float));
    return load(some);
}

INLINE void store_partial(float *to, Vector x, Index count) {
    if (count >= LANES) {
        store(to, x);
    } else {
        float all[LANES];
        store(all, x);
        memcpy(to, all, count * sizeof(float));
    }
}

INLINE Vector to_floats(Integers x) {
#if defined(__clang__) || __GNUC__ >= 9
    return __builtin_convertvector(x, Vector);
#else
    Vector y = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) y[lane] = x[lane];
    return y;
#endif
}

INLINE Vector where(Integers mask, Vector yes, Vector no) {
    return (Vector)((mask & (Integers)yes) | (~mask & (Integers)no));
}

/* `b` if either is NaN. */
INLINE Vector vector_max(Vector a, Vector b) {
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif LANES == 8 && defined(__AVX2__)
    return _mm256_max_ps(a, b);
#else
    return where(a > b, a, b);
#endif
}

/* `b` if either is NaN. */
INLINE Vector vector_min(Vector a, Vector b) {
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_min_ps(a, b);
#elif LANES == 8 && defined(__AVX2__)
    return _mm256_min_ps(a, b);
#else
    return where(a < b, a, b);
#endif
}

INLINE Vector vector_abs(Vector x) { return (Vector)((Words)x & 0x7fffffff); }

INLINE Integers iota(void) {
    Integers numbers = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

/* Lanes of `a` followed by `b`, by indices that are known at compile time. */
INLINE Vector shuffle(Vector a, Vector b, Integers numbers) {
#if defined(__clang__)
    Vector y = a;
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        y[lane] = numbers[lane] < LANES ? a[numbers[lane] % LANES] : b[numbers[lane] % LANES];
    }
    return y;
#else
    return __builtin_shuffle(a, b, numbers);
#endif
}

/* Each lane trades places with the one `distance` away, a power of two. */
INLINE Vector shuffle_xor(Vector x, int distance) { return shuffle(x, x, iota() ^ distance); }

INLINE void transpose(Vector square[LANES]) {
    UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
        Integers low = iota() + (((iota() & distance) != 0) & (LANES - distance));
        UNROLLED for (int i = 0; i < LANES; i++) {
            if (i & distance) continue;
            Vector a = square[i], b = square[i + distance];
            square[i] = shuffle(a, b, low), square[i + distance] = shuffle(a, b, low + distance);
        }
    }
}

INLINE float reduce_sum(Vector x) {
    UNROLLED for (int distance = 1; distance < LANES; distance *= 2) x += shuffle_xor(x, distance);
    return x[0];
}

INLINE float reduce_max(Vector x) {
    UNROLLED for (int distance = 1; distance < LANES; distance *= 2) {
        x = vector_max(x, shuffle_xor(x, distance));
    }
    return x[0];
}

/* sum + a * b. Left to choose among x86's three FMA forms, GCC spills accumulators. */
INLINE Vector fmadd(Vector sum, Vector a, Vector b) {
#if LANES == 16 && defined(__AVX512F__) || LANES == 8 && defined(__FMA__)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

/* Added to each quantised input, because x86 multiplies unsigned by signed bytes. */
#if defined(__ARM_FEATURE_DOTPROD)
enum { ZERO_POINT = 0 };
#else
enum { ZERO_POINT = 128 };
#endif

/* x86 without VNNI adds two neighbouring byte products in 16 bits. That instruction saturates,
 * but quantize.c chooses scales at which it cannot. */
#if LANES == 16 && defined(__AVX512BW__) && !defined(__AVX512VNNI__)
#define INT16_SUMS
INLINE Shorts maddubs(Words inputs, Words weights) {
    return (Shorts)_mm512_maddubs_epi16((__m512i)inputs, (__m512i)weights);
}
INLINE Words madd(Shorts x, Shorts ones) {
    return (Words)_mm512_madd_epi16((__m512i)x, (__m512i)ones);
}
#elif LANES == 8 && defined(__AVX2__)
#define INT16_SUMS
INLINE Shorts maddubs(Words inputs, Words weights) {
    return (Shorts)_mm256_maddubs_epi16((__m256i)inputs, (__m256i)weights);
}
INLINE Words madd(Shorts x, Shorts ones) {
    return (Words)_mm256_madd_epi16((__m256i)x, (__m256i)ones);
}
#endif

/* Add to each lane the four products of its input bytes and its signed weight bytes. */
INLINE Words dot4_accumulate(Words sums, Words inputs, Words weights) {
#if defined(INT16_SUMS)
    return sums + madd(maddubs(inputs, weights), 1 + (Shorts){0});
#elif LANES == 16 && defined(__AVX512VNNI__)
    /* With the intrinsic, GCC moves the accumulators between registers, and loses a tenth. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
    return sums;
#elif defined(__ARM_FEATURE_DOTPROD)
    return (Words)vdotq_s32((int32x4_t)sums, (int8x16_t)inputs, (int8x16_t)weights);
#else
    UNROLLED for (int shift = 0; shift < 32; shift += 8) {
        sums += (inputs >> shift & 0xff) * (Words)((Integers)(weights << (24 - shift)) >> 24);
    }
    return sums;
#endif
}

/* Make this thread take denormal numbers as zero, since x86 is a hundred times slower on them.
 * Returns the mode to restore. */
INLINE unsigned flush_denormals(void) {
#if defined(__x86_64__)
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    return mode;
#else
    return 0;
#endif
}

INLINE void restore_denormals(unsigned mode) {
#if defined(__x86_64__)
    _mm_setcsr(mode);
#else
    (void)mode;
#endif
}
