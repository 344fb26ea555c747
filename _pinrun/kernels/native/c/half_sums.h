/* int8 products of several rows without VNNI, a third faster than with `add_byte_products`.
 *
 * Half of that function's multiplications only widen 16-bit sums. Here the sums stay in 16 bits for
 * a whole stretch, and are widened once. They wrap around on the way, but start from minus what
 * INPUT_OFFSET will add, and quantize.c sees to it that the true sum fits. So it is exact. */
#pragma once

#include "tile.h"

#if defined(HALF_SUMS)
/* Two for each row. */
INLINE void sum_stretch(Tile *tile, Cursor at, int rows, const Halves *starts, Halves *halves) {
    UNROLLED for (int i = 0; i < 2 * rows; i++) halves[i] = starts[i % 2];
    UNROLLED for (int step = 0; step < STRETCH; step++) {
        Vector columns[2];
        fetch_ahead(tile, step);
        load_step(at.weights + step * step_bytes(INT8), INT8, columns);
        UNROLLED for (int row = 0; row < rows; row++) {
            Words bytes = input_bytes(tile, at, row, step);
            UNROLLED for (int i = 2 * row; i < 2 * row + 2; i++) {
                halves[i] += pair_products(bytes, (Words)columns[i % 2]);
                /* Or the compiler regroups the additions, and runs out of registers. */
                __asm__("" : "+v"(halves[i]));
            }
        }
    }
}

INLINE void add_half_sums(Tile *tile, int rows, const Halves *starts) {
    struct {
        Halves ones;
        Words levels[2 * TILE_ROWS];
    } wide;
    wide.ones = 1 + (Halves){0};
    UNROLLED for (int i = 0; i < 2 * rows; i++) wide.levels[i] = (Words){0};
    Cursor at = stretch_at(tile, 0, INT8);
    for (Index left = tile->steps; left; left -= STRETCH, next_stretch(tile, &at, INT8)) {
        Halves halves[2 * TILE_ROWS];
        sum_stretch(tile, at, rows, starts, halves);
        starts += 2;
        __asm__ volatile("" : "+m"(wide)); /* in memory, since every register is taken */
        UNROLLED for (int i = 0; i < 2 * rows; i++) {
            wide.levels[i] += add_halves(halves[i], wide.ones);
        }
    }
    add_levels(tile, rows, wide.levels);
    move_on(tile, rows);
}

/* Two for each stretch of the panel. */
INLINE void find_starts(const Tile *tile, Halves *starts) {
    Words offsets = INPUT_OFFSET * 0x01010101u + (Words){0};
    for (Index stretch = 0; stretch < tile->steps / STRETCH; stretch++) {
        const Words *weights = (const Words *)tile->panel + 2 * STRETCH * stretch;
        Halves start[2] = {0};
        UNROLLED for (int i = 0; i < 2 * STRETCH; i++) {
            start[i % 2] -= pair_products(offsets, (Words)load(weights + i));
        }
        starts[2 * stretch] = start[0], starts[2 * stretch + 1] = start[1];
    }
}

/* As `multiply_rows`, for steps that are whole stretches. */
INLINE void multiply_in_halves(Tile tile, Index rows, const Halves *starts) {
    for (; rows >= TILE_ROWS; rows -= TILE_ROWS) add_half_sums(&tile, TILE_ROWS, starts);
    for (; rows >= 2; rows -= 2) add_half_sums(&tile, 2, starts);
    if (rows) add_half_sums(&tile, 1, starts);
}
#endif
