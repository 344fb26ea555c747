/* GEMM: a task multiplies a block of rows by a few panels. One k chunk of a panel stays in L1
 * while the rows stream past from L2, and the next chunk of weights is prefetched. */
#include "epilogue.h"
#include "int16_sums.h"
#include "plan.h"

enum { EPILOGUE_ROWS = 24 };

INLINE Tile with_constant_strides(const Tile *tile, Storage storage) {
    Tile known = *tile;
    known.strides = interleaved(chunk_steps(storage)); /* the same values, known at compile time */
    return known;
}

/* One function each, because compilers allocate registers badly in a larger one. */
NOINLINE void multiply_float32(const Tile *tile, Index rows) {
    multiply_rows(with_constant_strides(tile, FLOAT32), rows, FLOAT32);
}

NOINLINE void multiply_bfloat16(const Tile *tile, Index rows) {
    multiply_rows(with_constant_strides(tile, BFLOAT16), rows, BFLOAT16);
}

NOINLINE void multiply_int8(const Tile *tile, Index rows, const void *corrections) {
#if defined(INT16_SUMS)
    multiply_rows_int16(with_constant_strides(tile, INT8), rows, corrections);
#else
    multiply_rows(with_constant_strides(tile, INT8), rows, INT8), (void)corrections;
#endif
}

/* The epilogue runs every few rows, so that its stores overlap the next rows' arithmetic.
 * `workspace` holds a chunk of float32 weights. */
static void multiply_chunk(const Matmul *p, Tile tile, Index panel, bool is_first, bool is_last,
                           Vector *workspace) {
    Storage storage = p->matrix.storage;
    if (storage == BFLOAT16 && p->rows > 2 * TILE_ROWS) { /* enough to repay one upcast */
        for (Index step = 0; step < tile.steps; step++) {
            load_step(tile.panel + step * step_bytes(BFLOAT16), BFLOAT16, workspace + 2 * step);
        }
        tile.panel = (const char *)workspace, storage = FLOAT32;
    }
#if defined(INT16_SUMS)
    if (storage == INT8) zero_point_corrections(&tile, (Shorts *)workspace);
#endif
    for (Index row = 0; row < p->rows; row += EPILOGUE_ROWS) {
        Index rows = minimum(EPILOGUE_ROWS, p->rows - row);
        if (is_first) init_sums(&p->matrix, panel, tile.sums, rows);
        if (is_last) prefetch_outputs(p, panel, row, rows);
        switch (storage) {
        case FLOAT32: multiply_float32(&tile, rows); break;
        case BFLOAT16: multiply_bfloat16(&tile, rows); break;
        case INT8: multiply_int8(&tile, rows, workspace); break;
        }
        if (is_last) epilogue(p, panel, tile.sums, row, rows);
        advance_rows(&tile, rows);
        tile.prefetch +=
            EPILOGUE_ROWS / TILE_ROWS * tile.steps / (K_UNROLL / 2) * tile.prefetch_stride;
    }
}

void gemm_task(const void *job, Index number, void *scratch) {
    const Plan *plan = job;
    Index groups = ceil_div(plan->panels, plan->panels_per_task),
          top = number / groups * plan->row_block;
    const Matmul p = rows_of(plan->matmul, top, plan->row_block);
    const Matrix *m = &p.matrix;
    Index rows = p.rows, depth = plan->depth, step = step_bytes(m->storage);
    Index first = number % groups * plan->panels_per_task;
    Index panels = minimum(plan->panels_per_task, plan->panels - first);
    Vector *workspace = scratch, *sums = workspace + 2 * K_CHUNK;
    const char *weights = m->panels + first * depth * step;
    const char *end = m->panels + plan->panels * depth * step;

    Index chunk_size = chunk_steps(m->storage), chunks = ceil_div(depth, chunk_size);
    Index prefetch_stride = ceil_div(K_UNROLL / 2 * step, ceil_div(rows, TILE_ROWS));

    for (Index start = 0, block = 0; start < depth; start += chunk_size, block++) {
        Index steps = minimum(chunk_size, depth - start), bytes = steps * step;
        Index place = block * plan->capacity + top;
        for (Index panel = 0; panel < panels; panel++) {
            const char *chunk = weights + (panel * depth + start) * step;
            const char *next = panel + 1 < panels      ? chunk + depth * step
                               : start + steps < depth ? weights + (start + steps) * step
                                                       : chunk + bytes;
            Tile tile = {
                .inputs = plan->chunks + place * chunk_size,
                .strides = interleaved(chunk_size),
                .panel = chunk,
                .steps = steps,
                .sums = sums + 2 * panel * rows,
                .prefetch = next,
                .prefetch_stride = end - next >= 2 * bytes ? prefetch_stride : 0,
            };
            if (m->storage == INT8) {
                Index column = ((first + panel) * chunks + block) * PANEL;
                tile.row_scales = plan->scales + place;
                tile.column_scales = m->scales + column, tile.quant_sums = m->quant_sums + column;
            }
            multiply_chunk(&p, tile, first + panel, !start, start + steps == depth, workspace);
        }
    }
}
