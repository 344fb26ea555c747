/* GEMV: one input row. It is memory-bound, and a thread reads fastest from a few sequential
 * streams at once. So a task is a thread's whole share of the panels, cut into STREAMS parts. */
#include "epilogue.h"
#include "plan.h"

enum { STREAMS = 4 };

INLINE void multiply_streams(const Plan *plan, const Index panels[STREAMS], Vector sums[][2],
                             Storage storage) {
    const Matrix *m = &plan->matmul.matrix;
    Index depth = plan->depth, chunk_size = storage == INT8 ? chunk_steps(INT8) : depth;
    for (Index start = 0, block = 0; start < depth; start += chunk_size, block++) {
        Tile tiles[STREAMS];
        Vector floats[STREAMS][2] = {0};
        Words integers[STREAMS][2] = {0};
        UNROLLED for (int s = 0; s < STREAMS; s++) {
            Tile *tile = tiles + s;
            *tile = (Tile){.inputs = plan->chunks, .strides = interleaved(depth), .sums = sums[s]};
            tile->panel = m->panels + panels[s] * depth * step_bytes(storage);
            floats[s][0] = sums[s][0], floats[s][1] = sums[s][1];
            if (storage != INT8) continue;
            Index column = (panels[s] * ceil_div(depth, chunk_size) + block) * PANEL;
            tile->row_scales = plan->scales + block * TILE_ROWS;
            tile->column_scales = m->scales + column;
            integers[s][0] = -ZERO_POINT * (Words)load(m->quant_sums + column);
            integers[s][1] = -ZERO_POINT * (Words)load(m->quant_sums + column + LANES);
        }
        for (Index step = start; step < minimum(start + chunk_size, depth); step += K_UNROLL) {
            for (int i = 0; i < minimum(K_UNROLL, depth - step); i++) {
                UNROLLED for (int s = 0; s < STREAMS; s++) {
                    Cursor at = cursor_at(tiles + s, step, storage);
                    add_step(tiles + s, at, i, 1, storage, floats[s], integers[s]);
                }
            }
        }
        UNROLLED for (int s = 0; s < STREAMS; s++) {
            if (storage == INT8) {
                dequantize_sums(tiles + s, 1, integers[s]);
            } else {
                sums[s][0] = floats[s][0], sums[s][1] = floats[s][1];
            }
        }
    }
}

void gemv_task(const void *job, Index number, void *scratch) {
    (void)scratch;
    const Plan *plan = job;
    Index first = number * plan->panels_per_task,
          end = minimum(first + plan->panels_per_task, plan->panels);
    Index per_stream = ceil_div(end - first, STREAMS);
    for (Index i = first; i < first + per_stream; i++) {
        Index panels[STREAMS];
        Vector sums[STREAMS][2];
        for (int s = 0; s < STREAMS; s++) {
            panels[s] = minimum(i + s * per_stream, end - 1);
            init_sums(&plan->matmul.matrix, panels[s], sums[s], 1);
        }
        switch (plan->matmul.matrix.storage) {
        case FLOAT32: multiply_streams(plan, panels, sums, FLOAT32); break;
        case BFLOAT16: multiply_streams(plan, panels, sums, BFLOAT16); break;
        case INT8: multiply_streams(plan, panels, sums, INT8); break;
        }
        for (int s = 0; s < STREAMS && i + s * per_stream < end; s++) {
            epilogue(&plan->matmul, panels[s], sums[s], 0, 1);
        }
    }
}
