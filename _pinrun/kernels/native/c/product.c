/* A product goes in rounds. First its rows are normed, and copied or quantised into chunks. Then
 * many_rows.c or one_row.c multiplies them. */
#include <stdlib.h>

#include "round.h"

enum { SLAB = 24 * TILE_ROWS, GROUP = 128 / PANEL };

static void prepare_tile(const void *job, Index number, void *scratch) {
    const Round *round = job;
    const Product p = rows_of(round->product, number * TILE_ROWS, TILE_ROWS);
    const Matrix *m = &p.matrix;
    Index steps = chunk_steps(m->storage), span = m->storage == INT8 ? BLOCK : steps;
    float *levels = scratch, *normed = levels + BLOCK / 4;
    for (Index row = 0; row < p.rows; row++) {
        const float *x = p.x + row * m->inputs;
        if (m->norm.scale) normalize(m->norm, x, normed, m->inputs), x = normed;
        Index top = number * TILE_ROWS;
        for (Index start = 0; start < m->inputs; start += span, top += round->height) {
            float *chunk = round->chunks + top * steps + row * STRETCH;
            Index count = least(span, m->inputs - start);
            if (m->storage == INT8) {
                round->grids[top + row] = quantize_inputs(x + start, count, (uint8_t *)levels);
                interleave(levels, BLOCK / 4, chunk);
            } else {
                interleave(x + start, count, chunk);
            }
        }
    }
}

static Status multiply_round(const Round *round, Task *multiply_some) {
    const Product *p = &round->product;
    Index tasks = pieces(p->rows, round->slab) * pieces(round->panels, round->group);
    Index row_bytes = BLOCK + p->matrix.inputs * sizeof(float);
    Index sums_bytes = (DEPTH + round->slab * GROUP) * 2 * sizeof(Vector);
    return run_tasks(prepare_tile, round, pieces(p->rows, TILE_ROWS), row_bytes, p->threads) ||
           run_tasks(multiply_some, round, tasks, sums_bytes, p->threads);
}

Status pinrun_product(const Product *p) {
    if (!p->rows) return DONE;
    const Matrix *m = &p->matrix;
    Index slabs = pieces(p->rows, SLAB);
    Round round = {
        .slab = round_up(pieces(p->rows, slabs), TILE_ROWS),
        .depth = m->storage == INT8 ? round_up(pieces(m->inputs, 4), STRETCH) : m->inputs,
        .panels = pieces(m->outputs, panel_outputs(m)),
    };
    /* A few rows wait for memory, which comes fastest in two streams. */
    Index widest = p->rows > 2 * TILE_ROWS ? GROUP : 2;
    round.group = p->rows == 1 ? pieces(round.panels, p->threads)
                               : least(widest, pieces(slabs * round.panels, 4 * p->threads));

    Index steps = chunk_steps(m->storage), chunks = pieces(round.depth, steps);
    Index slab_floats = round.slab * chunks * (steps + 1), fitting = p->room_floats / slab_floats;
    round.height = round.slab * (fitting ? pieces(slabs, pieces(slabs, fitting)) : 1);
    round.chunks = fitting ? p->room : allocate(slab_floats * sizeof(float));
    if (!round.chunks) return OUT_OF_MEMORY;
    round.grids = round.chunks + round.height * chunks * steps;

    Status status = DONE;
    for (Index row = 0; row < p->rows && status == DONE; row += round.height) {
        round.product = rows_of(*p, row, round.height);
        status = multiply_round(&round, p->rows == 1 ? multiply_one_row : multiply_group);
    }
    if (!fitting) free(round.chunks);
    return status;
}
