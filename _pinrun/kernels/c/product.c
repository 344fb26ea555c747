/* Rows are taken a slab at a time, and copied or quantised into chunks of DEPTH steps. A task is a
 * group of panels. One chunk of a panel stays in the first cache while the slab's chunk streams past
 * from the second, and the next chunk of weights is on its way from memory. */
#include "product.h"

#include <stdlib.h>

#include "activations.h"
#include "quantize.h"
#include "tile.h"

#ifndef SLAB
#define SLAB 288
#endif
#ifndef DEPTH
#define DEPTH (LANES == 16 ? 128 : 256)
#endif
#ifndef GROUP
#define GROUP 4
#endif
enum { ROWS_TO_PREPARE = 12 };

typedef struct {
    Product product; /* of this slab's rows */
    float *chunks;   /* [chunks, rows, DEPTH] */
    float *steps;    /* [rows]: for INT8, the step of each row's grid */
    Index depth, panels, group;
} Slab;

static void prepare_rows(const void *job, Index number, void *scratch) {
    const Slab *slab = job;
    const Product *p = &slab->product;
    Index width = p->matrix.inputs, first = number * ROWS_TO_PREPARE;
    Index span = p->matrix.storage == INT8 ? 4 * DEPTH : DEPTH;
    for (Index row = first; row < least(first + ROWS_TO_PREPARE, p->rows); row++) {
        const float *x = p->x + row * width;
        if (p->matrix.storage == INT8) {
            rotate(x, scratch, width);
            slab->steps[row] = input_step(x = scratch, width);
        }
        for (Index start = 0; start < width; start += span) {
            float *chunk = slab->chunks + (start / span * p->rows + row) * DEPTH;
            Index count = least(span, width - start);
            if (p->matrix.storage == INT8) {
                chunk[(count - 1) / 4] = 0;
                to_bytes(x + start, count, slab->steps[row], INPUT_OFFSET, (uint8_t *)chunk);
            } else {
                memcpy(chunk, x + start, count * sizeof(float));
            }
        }
    }
}

static __attribute__((noinline)) void multiply(Tile tile, Index rows, Storage storage) {
    tile.row_stride = DEPTH, tile.step_stride = 1;
    switch (storage) {
    case FLOAT32: multiply_rows(tile, rows, FLOAT32); break;
    case BFLOAT16: multiply_rows(tile, rows, BFLOAT16); break;
    case INT8: multiply_rows(tile, rows, INT8); break;
    }
}

/* Many rows share the cost of widening bfloat16 once. */
static void multiply_widened(Tile tile, Index rows, Vector *wide) {
    for (Index step = 0; step < tile.steps; step++) {
        load_step(tile.panel + step * step_bytes(BFLOAT16), BFLOAT16, wide + 2 * step);
    }
    tile.panel = (const char *)wide;
    multiply(tile, rows, FLOAT32);
}

/* One vector of x W + bias. */
INLINE Vector affine(const Matrix *m, Vector sum, Index column, float row_step) {
    if (m->storage == INT8) {
        Words exact = (Words)sum - INPUT_OFFSET * (Words)load(m->totals + column);
        sum = __builtin_convertvector((Integers)exact, Vector) * load(m->steps + column) * row_step;
    }
    return m->bias ? sum + load(m->bias + column) : sum;
}

static void finish(const Slab *slab, const Vector *sums, Index first_panel, Index panels) {
    const Product p = slab->product;
    Index together = p.matrix.gated ? 2 : 1;
    for (Index row = 0; row < p.rows; row++, sums += 2 * panels) {
        float step = p.matrix.storage == INT8 ? slab->steps[row] : 1;
        for (Index i = 0; i < 2 * panels; i += together) {
            Index column = first_panel * PANEL + i * LANES, output = column >> p.matrix.gated;
            Index count = p.matrix.outputs - output, at = row * p.matrix.outputs + output;
            if (count <= 0) break;
            Vector y = activate(affine(&p.matrix, sums[i], column, step), p.activation);
            if (p.matrix.gated) y *= affine(&p.matrix, sums[i + 1], column + LANES, step);
            if (p.times) y *= load_some(p.times + at, count);
            if (p.plus) y += load_some(p.plus + at, count);
            store_some(p.y + at, y, count);
        }
    }
}

static void multiply_group(const void *job, Index number, void *scratch) {
    const Slab *slab = job;
    const Matrix *m = &slab->product.matrix;
    Index rows = slab->product.rows, step = step_bytes(m->storage);
    Index first = number * slab->group, panels = least(slab->group, slab->panels - first);
    Vector *wide = scratch, *sums = wide + 2 * DEPTH;
    const char *weights = m->panels + first * slab->depth * step;
    const char *end = m->panels + slab->panels * slab->depth * step;

    for (Index start = 0; start < slab->depth; start += DEPTH) {
        Index steps = least(DEPTH, slab->depth - start), bytes = steps * step;
        Index stretches = pieces(rows, tile_rows(m->storage)) * pieces(steps, STRETCH);
        for (Index panel = 0; panel < panels; panel++) {
            const char *chunk = weights + (panel * slab->depth + start) * step;
            const char *next = panel + 1 < panels              ? chunk + slab->depth * step
                               : start + steps < slab->depth ? weights + (start + steps) * step
                                                               : chunk + bytes;
            Tile tile = {
                .inputs = slab->chunks + start * rows,
                .panel = chunk,
                .steps = steps,
                .sums = sums + 2 * panel,
                .sums_stride = 2 * panels,
                .resume = start > 0,
                .ahead = next,
                .pace = end - next >= 2 * bytes ? pieces(bytes, stretches) : 0,
            };
            if (m->storage == BFLOAT16 && rows > 2 * FLOAT_ROWS) {
                multiply_widened(tile, rows, wide);
            } else {
                multiply(tile, rows, m->storage);
            }
        }
    }
    finish(slab, sums, first, panels);
}

static Status multiply_slab(const Slab *slab) {
    const Product *p = &slab->product;
    Index sums_bytes = (DEPTH + p->rows * slab->group) * 2 * sizeof(Vector);
    return run_tasks(prepare_rows, slab, pieces(p->rows, ROWS_TO_PREPARE),
                     p->matrix.inputs * sizeof(float), p->threads) ||
           run_tasks(multiply_group, slab, pieces(slab->panels, slab->group), sums_bytes,
                     p->threads);
}

Status pinrun_product(const Product *p) {
    if (!p->rows) return DONE;
    const Matrix *m = &p->matrix;
    Index rows = round_up(pieces(p->rows, pieces(p->rows, SLAB)), tile_rows(m->storage));
    Slab slab = {
        .product = *p,
        .depth = m->storage == INT8 ? pieces(m->inputs, 4) : m->inputs,
        .panels = pieces(m->outputs, m->gated ? LANES : PANEL),
    };
    slab.group = least(GROUP, pieces(slab.panels, 4 * p->threads));
    Index floats = rows * round_up(slab.depth, DEPTH);
    if (!(slab.chunks = allocate((floats + rows) * sizeof(float)))) return OUT_OF_MEMORY;
    slab.steps = slab.chunks + floats;

    Status status = DONE;
    for (Index row = 0; row < p->rows && status == DONE; row += rows) {
        slab.product.rows = least(rows, p->rows - row);
        slab.product.x = p->x + row * m->inputs;
        slab.product.y = p->y + row * m->outputs;
        if (p->times) slab.product.times = p->times + row * m->outputs;
        if (p->plus) slab.product.plus = p->plus + row * m->outputs;
        status = multiply_slab(&slab);
    }
    free(slab.chunks);
    return status;
}
