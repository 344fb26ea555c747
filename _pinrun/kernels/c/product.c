/* Rows are taken a slab at a time, and copied or quantised into chunks of DEPTH steps. A task is a
 * group of panels. One chunk of a panel stays in the first cache while the slab's chunk streams past
 * from the second, and the next chunk of weights is on its way from memory. */
#include "product.h"

#include <stdlib.h>

#include "activations.h"
#include "half_sums.h"
#include "quantize.h"
#include "tile.h"

enum { SLAB = 288, DEPTH = LANES == 16 ? 128 : 256, GROUP = 4 };
enum { ROWS_TO_PREPARE = 12, ROWS_AHEAD = 6 };

typedef struct {
    Product product; /* of this slab's rows */
    float *chunks;   /* [chunks, rows, DEPTH] */
    float *steps;    /* [rows]: for INT8, the step of each row's grid */
    Index depth, panels, group;
    bool is_tall; /* there are enough rows to repay preparing each chunk of weights */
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
                memset(chunk + (count - 1) / 16 * 4, 0, 16);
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

/* `room` holds a chunk of float32 weights. */
static __attribute__((noinline)) void multiply_tall(Tile tile, Index rows, Storage storage,
                                                    Vector *room) {
    tile.row_stride = DEPTH, tile.step_stride = 1;
    if (storage == BFLOAT16) {
        for (Index step = 0; step < tile.steps; step++) {
            load_step(tile.panel + step * step_bytes(BFLOAT16), BFLOAT16, room + 2 * step);
        }
        tile.panel = (const char *)room, storage = FLOAT32;
    }
#if defined(HALF_SUMS)
    if (storage == INT8) {
        multiply_in_halves(tile, rows, (Halves *)room);
        return;
    }
#endif
    multiply(tile, rows, storage);
}

/* How much each input was raised by in the sums. */
static uint32_t offset_in_sums(bool is_tall) {
#if defined(HALF_SUMS)
    if (is_tall) return 0;
#endif
    (void)is_tall;
    return INPUT_OFFSET;
}

/* Turn a panel's sums into activation(x W + bias), in place. */
static void activate_panel(const Slab *slab, Vector *restrict sums, Index column) {
    const Matrix *m = &slab->product.matrix;
    Index rows = slab->product.rows;
    for (int half = 0; half < 2; half++, column += LANES) {
        Vector bias = m->bias ? load(m->bias + column) : splat(0), *sum = sums + half;
        if (m->storage == INT8) {
            Words raised = offset_in_sums(slab->is_tall) * (Words)load(m->totals + column);
            Vector steps = load(m->steps + column);
            for (Index row = 0; row < rows; row++, sum += 2) {
                Vector exact = __builtin_convertvector((Integers)((Words)*sum - raised), Vector);
                *sum = exact * steps * slab->steps[row] + bias;
            }
        } else if (m->bias) {
            for (Index row = 0; row < rows; row++, sum += 2) *sum += bias;
        }
    }
    activate(sums, 2 * rows, m->gated ? 2 : 1, slab->product.activation);
}

static void write_results(const Slab *slab, const Vector *sums, Index first_panel, Index panels) {
    const Product p = slab->product;
    Index vectors = p.matrix.gated ? 1 : 2, first = first_panel * vectors * LANES;
    Index width = least(panels * vectors * LANES, p.matrix.outputs - first);
    for (Index row = 0; row < p.rows; row++) {
        for (Index i = 0; i * LANES < width; i++) {
            Index at = row * p.matrix.outputs + first + i * LANES, count = width - i * LANES;
            const Vector *pair = sums + 2 * ((p.matrix.gated ? i : i / 2) * p.rows + row);
            Vector y = p.matrix.gated ? pair[0] * pair[1] : pair[i % 2];
            if (p.times) y *= load_some(p.times + at, count);
            if (p.plus) y += load_some(p.plus + at, count);
            store_some(p.y + at, y, count);
            if (row + ROWS_AHEAD < p.rows) {
                __builtin_prefetch(p.y + at + ROWS_AHEAD * p.matrix.outputs, 1);
                if (p.plus) __builtin_prefetch(p.plus + at + ROWS_AHEAD * p.matrix.outputs);
            }
        }
    }
}

static void multiply_group(const void *job, Index number, void *scratch) {
    const Slab *slab = job;
    const Matrix *m = &slab->product.matrix;
    Index rows = slab->product.rows, step = step_bytes(m->storage);
    Index first = number * slab->group, panels = least(slab->group, slab->panels - first);
    Vector *room = scratch, *sums = room + 2 * DEPTH;
    const char *weights = m->panels + first * slab->depth * step;
    const char *end = m->panels + slab->panels * slab->depth * step;

    for (Index start = 0; start < slab->depth; start += DEPTH) {
        Index steps = least(DEPTH, slab->depth - start), bytes = steps * step;
        Index stretches = pieces(rows, FLOAT_ROWS) * pieces(steps, STRETCH);
        for (Index panel = 0; panel < panels; panel++) {
            const char *chunk = weights + (panel * slab->depth + start) * step;
            const char *next = panel + 1 < panels              ? chunk + slab->depth * step
                               : start + steps < slab->depth ? weights + (start + steps) * step
                                                               : chunk + bytes;
            Tile tile = {
                .inputs = slab->chunks + start * rows,
                .panel = chunk,
                .steps = steps,
                .sums = sums + 2 * panel * rows,
                .resume = start > 0,
                .ahead = next,
                .pace = end - next >= 2 * bytes ? pieces(bytes, stretches) : 0,
            };
            if (slab->is_tall) {
                multiply_tall(tile, rows, m->storage, room);
            } else {
                multiply(tile, rows, m->storage);
            }
        }
    }
    for (Index panel = 0; panel < panels; panel++) {
        activate_panel(slab, sums + 2 * panel * rows, (first + panel) * PANEL);
    }
    write_results(slab, sums, first, panels);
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
    Index rows = round_up(pieces(p->rows, pieces(p->rows, SLAB)), FLOAT_ROWS);
    Slab slab = {
        .product = *p,
        .depth = m->storage == INT8 ? round_up(pieces(m->inputs, 4), STRETCH) : m->inputs,
        .is_tall = p->rows > 2 * FLOAT_ROWS,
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
