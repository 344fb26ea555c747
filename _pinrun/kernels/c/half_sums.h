/* int8 products of many rows without VNNI, two fifths faster than with `add_byte_products`.
 *
 * Half of that function's multiplications only widen 16-bit sums. Here the sums stay in 16 bits for
 * a stretch of four steps, and are widened once. They wrap around on the way, but start from minus
 * what INPUT_OFFSET will add, and quantize.c sees to it that the true sum fits. So it is exact. */
#pragma once

#include "tile.h"

#if defined(HALF_SUMS)
enum { HALF_SUM_ROWS = FLOAT_ROWS };

INLINE void add_stretch(const Tile *tile, Index step, int rows, const Halves *starts,
                        volatile Words *wide) {
    Halves halves[HALF_SUM_ROWS][2];
    UNROLLED for (int i = 0; i < 2 * rows; i++) halves[i / 2][i % 2] = starts[i % 2];
    UNROLLED for (int i = 0; i < STRETCH; i++) {
        Vector columns[2];
        load_step(tile->panel + (step + i) * step_bytes(INT8), INT8, columns);
        UNROLLED for (int row = 0; row < rows; row++) {
            Words bytes = input_bytes(tile, row, step + i);
            UNROLLED for (int half = 0; half < 2; half++) {
                halves[row][half] += pair_products(bytes, (Words)columns[half]);
                /* Or the compiler regroups the additions, and runs out of registers. */
                __asm__("" : "+v"(halves[row][half]));
            }
        }
    }
    UNROLLED for (int i = 0; i < 2 * rows; i++) wide[i] += add_halves(halves[i / 2][i % 2]);
}

INLINE void add_half_sums(Tile *tile, int rows, const Halves *starts) {
    volatile Words wide[2 * HALF_SUM_ROWS]; /* so that they stay out of the registers */
    UNROLLED for (int i = 0; i < 2 * rows; i++) wide[i] = (Words){0};
    for (Index step = 0; step < tile->steps; step += STRETCH, starts += 2) {
        fetch_ahead(tile);
        add_stretch(tile, step, rows, starts, wide);
    }
    Words levels[2 * HALF_SUM_ROWS];
    UNROLLED for (int i = 0; i < 2 * rows; i++) levels[i] = wide[i];
    add_levels(tile, rows, levels);
    move_on(tile, rows);
}

/* The steps are whole stretches. */
INLINE void multiply_in_halves(Tile tile, Index rows, Halves *starts) {
    Words offsets = INPUT_OFFSET * 0x01010101u + (Words){0};
    for (Index stretch = 0; stretch < tile.steps / STRETCH; stretch++) {
        const Words *weights = (const Words *)tile.panel + 2 * STRETCH * stretch;
        Halves start[2] = {0};
        UNROLLED for (int i = 0; i < 2 * STRETCH; i++) {
            start[i % 2] -= pair_products(offsets, (Words)load(weights + i));
        }
        starts[2 * stretch] = start[0], starts[2 * stretch + 1] = start[1];
    }
    for (; rows >= HALF_SUM_ROWS; rows -= HALF_SUM_ROWS)
        add_half_sums(&tile, HALF_SUM_ROWS, starts);
    for (; rows >= 2; rows -= 2) add_half_sums(&tile, 2, starts);
    if (rows) add_half_sums(&tile, 1, starts);
}
#endif
