/* The matmul's driver. It takes as many input rows as fit in the workspace, norms them and packs
 * or quantises them, has gemm.c or gemv.c multiply them, and goes on to the next rows. */
#include "plan.h"

enum { ROW_BLOCK = 24 * TILE_ROWS, PANELS_PER_TASK = 128 / PANEL };

/* Smaller tasks end more evenly, but each reads all of its rows again, which AVX-512's larger L2
 * makes cheap. */
enum { TASKS_PER_THREAD = LANES == 16 ? 16 : 4 };

static void pack_inputs(const void *job, Index number, void *scratch) {
    const Plan *plan = job;
    const Matmul p = rows_of(plan->matmul, number * TILE_ROWS, TILE_ROWS);
    const Matrix *m = &p.matrix;
    Index steps = chunk_steps(m->storage), span = m->storage == INT8 ? BLOCK : steps;
    float *quants = scratch, *normed = quants + BLOCK / 4;
    for (Index row = 0; row < p.rows; row++) {
        const float *x = p.x + row * m->inputs;
        if (m->norm.scale) normalize(m->norm, x, normed, m->inputs), x = normed;
        Index top = number * TILE_ROWS;
        for (Index start = 0; start < m->inputs; start += span, top += plan->capacity) {
            float *chunk = plan->chunks + top * steps + row * K_UNROLL;
            Index count = minimum(span, m->inputs - start);
            if (m->storage == INT8) {
                plan->scales[top + row] = quantize_inputs(x + start, count, (uint8_t *)quants);
                interleave(quants, BLOCK / 4, chunk);
            } else {
                interleave(x + start, count, chunk);
            }
        }
    }
}

static Status run_plan(const Plan *plan, Task *multiply_task) {
    const Matmul *p = &plan->matmul;
    Index tasks =
        ceil_div(p->rows, plan->row_block) * ceil_div(plan->panels, plan->panels_per_task);
    Index row_bytes = BLOCK + p->matrix.inputs * sizeof(float);
    Index sums_bytes = (K_CHUNK + plan->row_block * PANELS_PER_TASK) * 2 * sizeof(Vector);
    return run_tasks(pack_inputs, plan, ceil_div(p->rows, TILE_ROWS), row_bytes, p->threads) ||
           run_tasks(multiply_task, plan, tasks, sums_bytes, p->threads);
}

Status pinrun_matmul(const Matmul *p) {
    if (!p->rows) return DONE;
    const Matrix *m = &p->matrix;
    Index row_blocks = ceil_div(p->rows, ROW_BLOCK);
    Plan plan = {
        .row_block = round_up(ceil_div(p->rows, row_blocks), TILE_ROWS),
        .depth = panel_depth(m->storage, m->inputs),
        .panels = ceil_div(m->outputs, panel_outputs(m)),
    };
    /* With few rows the matmul is memory-bound, and two panels to a task stream fastest. */
    Index widest = p->rows > 2 * TILE_ROWS ? PANELS_PER_TASK : 2;
    Index even_share = ceil_div(row_blocks * plan.panels, TASKS_PER_THREAD * p->threads);
    plan.panels_per_task =
        p->rows == 1 ? ceil_div(plan.panels, p->threads) : minimum(widest, even_share);

    Index steps = chunk_steps(m->storage), chunks = ceil_div(plan.depth, steps);
    Index block_floats = plan.row_block * chunks * (steps + 1),
          fitting = p->workspace_floats / block_floats;
    plan.capacity =
        plan.row_block * (fitting ? ceil_div(row_blocks, ceil_div(row_blocks, fitting)) : 1);
    plan.chunks = fitting ? p->workspace : allocate(block_floats * sizeof(float));
    if (!plan.chunks) return OUT_OF_MEMORY;
    plan.scales = plan.chunks + plan.capacity * chunks * steps;

    Status status = DONE;
    for (Index row = 0; row < p->rows && status == DONE; row += plan.capacity) {
        plan.matmul = rows_of(*p, row, plan.capacity);
        status = run_plan(&plan, p->rows == 1 ? gemv_task : gemm_task);
    }
    if (!fitting) release(plan.chunks);
    return status;
}
