/* One row only waits for memory, which is fastest when each thread reads in a few places at once,
 * and goes straight on in each. So a task is a thread's whole share, cut into STREAMS parts. */
#include "results.h"
#include "round.h"

enum { STREAMS = 4 };

INLINE void multiply_streams(const Round *round, const Index panels[STREAMS], Vector sums[][2],
                             Storage storage) {
    const Matrix *m = &round->product.matrix;
    Index depth = round->depth, most_steps = storage == INT8 ? chunk_steps(INT8) : depth;
    for (Index start = 0, block = 0; start < depth; start += most_steps, block++) {
        Tile tiles[STREAMS];
        Vector floats[STREAMS][2] = {0};
        Words integers[STREAMS][2] = {0};
        UNROLLED for (int s = 0; s < STREAMS; s++) {
            Tile *tile = tiles + s;
            *tile = (Tile){.inputs = round->chunks, .strides = interleaved(depth), .sums = sums[s]};
            tile->panel = m->panels + panels[s] * depth * step_bytes(storage);
            floats[s][0] = sums[s][0], floats[s][1] = sums[s][1];
            if (storage != INT8) continue;
            Index column = (panels[s] * pieces(depth, most_steps) + block) * PANEL;
            tile->row_grids = round->grids + block * TILE_ROWS;
            tile->column_grids = m->grids + column;
            integers[s][0] = -INPUT_OFFSET * (Words)load(m->totals + column);
            integers[s][1] = -INPUT_OFFSET * (Words)load(m->totals + column + LANES);
        }
        for (Index step = start; step < least(start + most_steps, depth); step += STRETCH) {
            for (int i = 0; i < least(STRETCH, depth - step); i++) {
                UNROLLED for (int s = 0; s < STREAMS; s++) {
                    Cursor at = stretch_at(tiles + s, step, storage);
                    add_step(tiles + s, at, i, 1, storage, floats[s], integers[s]);
                }
            }
        }
        UNROLLED for (int s = 0; s < STREAMS; s++) {
            if (storage == INT8) {
                add_levels(tiles + s, 1, integers[s]);
            } else {
                sums[s][0] = floats[s][0], sums[s][1] = floats[s][1];
            }
        }
    }
}

void multiply_one_row(const void *job, Index number, void *scratch) {
    (void)scratch;
    const Round *round = job;
    Index first = number * round->group, end = least(first + round->group, round->panels);
    Index each = pieces(end - first, STREAMS);
    for (Index i = first; i < first + each; i++) {
        Index panels[STREAMS];
        Vector sums[STREAMS][2];
        for (int s = 0; s < STREAMS; s++) {
            panels[s] = least(i + s * each, end - 1);
            start_sums(&round->product.matrix, panels[s], sums[s], 1);
        }
        switch (round->product.matrix.storage) {
        case FLOAT32: multiply_streams(round, panels, sums, FLOAT32); break;
        case BFLOAT16: multiply_streams(round, panels, sums, BFLOAT16); break;
        case INT8: multiply_streams(round, panels, sums, INT8); break;
        }
        for (int s = 0; s < STREAMS && i + s * each < end; s++) {
            finish_sums(&round->product, panels[s], sums[s], 0, 1);
        }
    }
}
