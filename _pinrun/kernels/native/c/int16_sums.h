/* The int8 microkernel for x86 without VNNI, a third faster than with `dot4_accumulate`.
 *
 * Half of that function's multiplications only widen 16-bit sums. Here the sums stay in 16 bits
 * for K_UNROLL steps, and are widened once. They wrap around on the way, but start from minus what
 * ZERO_POINT will add, and quantize.c's scales make the true sum fit. So it is exact. */
#pragma once

#include "microkernel.h"

#if defined(INT16_SUMS)
/* Fills two vectors of `shorts` for each row. */
INLINE void sum_unrolled(Tile *tile, Cursor at, int rows, const Shorts *corrections,
                         Shorts *shorts) {
    UNROLLED for (int i = 0; i < 2 * rows; i++) shorts[i] = corrections[i % 2];
    UNROLLED for (int step = 0; step < K_UNROLL; step++) {
        Vector columns[2];
        prefetch_weights(tile, step);
        load_step(at.weights + step * step_bytes(INT8), INT8, columns);
        UNROLLED for (int row = 0; row < rows; row++) {
            Words bytes = input_bytes(tile, at, row, step);
            UNROLLED for (int i = 2 * row; i < 2 * row + 2; i++) {
                shorts[i] += maddubs(bytes, (Words)columns[i % 2]);
                /* Otherwise the compiler regroups the additions, and runs out of registers. */
                __asm__("" : "+v"(shorts[i]));
            }
        }
    }
}

INLINE void microkernel_int16(Tile *tile, int rows, const Shorts *corrections) {
    struct {
        Shorts ones;
        Words integers[2 * TILE_ROWS];
    } wide;
    wide.ones = 1 + (Shorts){0};
    Words integers[2 * TILE_ROWS];
    Cursor at = cursor_at(tile, 0, INT8);
    for (Index left = tile->steps;; advance_cursor(tile, &at, INT8), corrections += 2) {
        Shorts shorts[2 * TILE_ROWS];
        sum_unrolled(tile, at, rows, corrections, shorts);
        __asm__ volatile("" : "+m"(wide)); /* in memory, since every register is taken */
        UNROLLED for (int i = 0; i < 2 * rows; i++) integers[i] = madd(shorts[i], wide.ones);
        if (left != tile->steps) { /* cheaper than adding to zeros */
            UNROLLED for (int i = 0; i < 2 * rows; i++) integers[i] += wide.integers[i];
        }
        left -= K_UNROLL;
        if (left <= 0) break;
        UNROLLED for (int i = 0; i < 2 * rows; i++) wide.integers[i] = integers[i];
    }
    dequantize_sums(tile, rows, integers);
    advance_rows(tile, rows);
}

/* Minus ZERO_POINT times the weights: two vectors for each K_UNROLL steps of the panel. */
INLINE void zero_point_corrections(const Tile *tile, Shorts *corrections) {
    Words zero_points = ZERO_POINT * 0x01010101u + (Words){0};
    for (Index unroll = 0; unroll < tile->steps / K_UNROLL; unroll++) {
        const Words *weights = (const Words *)tile->panel + 2 * K_UNROLL * unroll;
        Shorts correction[2] = {0};
        UNROLLED for (int i = 0; i < 2 * K_UNROLL; i++) {
            correction[i % 2] -= maddubs(zero_points, (Words)load(weights + i));
        }
        corrections[2 * unroll] = correction[0], corrections[2 * unroll + 1] = correction[1];
    }
}

/* As `multiply_rows`, for a multiple of K_UNROLL steps. */
INLINE void multiply_rows_int16(Tile tile, Index rows, const Shorts *corrections) {
    for (; rows >= TILE_ROWS; rows -= TILE_ROWS) microkernel_int16(&tile, TILE_ROWS, corrections);
    for (; rows >= 2; rows -= 2) microkernel_int16(&tile, 2, corrections);
    if (rows) microkernel_int16(&tile, 1, corrections);
}
#endif
