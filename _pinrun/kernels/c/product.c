/* Rows are taken a slab at a time, and copied or quantised into chunks. A task is a
 * group of panels. One chunk of a panel stays in the first cache while the slab's chunk streams
 * past from the second, and the next chunk of weights is on its way from memory. */
#include "product.h"

#include <stdlib.h>

#include "activations.h"
#include "half_sums.h"
#include "quantize.h"
#include "tile.h"

enum { SLAB = 288, DEPTH = LANES == 16 ? 128 : 256, GROUP = 4 };
enum { ROWS_TO_PREPARE = 12, ROWS_AHEAD = 12, STREAMS = 4 };

/* A chunk of int8 is a block, which has one grid on each side. */
INLINE Index chunk_steps(Storage storage) { return storage == INT8 ? BLOCK / 4 : DEPTH; }

typedef struct {
    Product product; /* of this slab's rows */
    float *chunks;   /* [chunks, rows, steps] */
    float *grids;    /* [chunks, rows], for INT8 */
    Index depth, panels, group;
    bool is_tall; /* there are enough rows to repay preparing each chunk of weights */
} Slab;

static void prepare_rows(const void *job, Index number, void *scratch) {
    const Slab *slab = job;
    const Product *p = &slab->product;
    Index width = p->matrix.inputs, first = number * ROWS_TO_PREPARE;
    Index steps = chunk_steps(p->matrix.storage), span = p->matrix.storage == INT8 ? BLOCK : steps;
    for (Index row = first; row < least(first + ROWS_TO_PREPARE, p->rows); row++) {
        for (Index start = 0, place = row; start < width; start += span, place += p->rows) {
            const float *x = p->x + row * width + start;
            float *chunk = slab->chunks + place * steps;
            Index count = least(span, width - start);
            if (p->matrix.storage == INT8) {
                memset(chunk + (count - 1) / 16 * 4, 0, 16); /* up to a whole stretch */
                slab->grids[place] = quantize_inputs(x, count, (uint8_t *)chunk);
            } else {
                memcpy(chunk, x, count * sizeof(float));
            }
        }
    }
    (void)scratch;
}

INLINE Tile in_chunks(Tile tile, Storage storage) {
    tile.row_stride = chunk_steps(storage), tile.step_stride = 1;
    return tile;
}

static __attribute__((noinline)) void multiply(Tile tile, Index rows, Storage storage) {
    switch (storage) {
    case FLOAT32: multiply_rows(in_chunks(tile, FLOAT32), rows, FLOAT32); break;
    case BFLOAT16: multiply_rows(in_chunks(tile, BFLOAT16), rows, BFLOAT16); break;
    case INT8: multiply_rows(in_chunks(tile, INT8), rows, INT8); break;
    }
}

/* `room` holds a chunk of float32 weights. */
static __attribute__((noinline)) void multiply_tall(Tile tile, Index rows, Storage storage,
                                                    Vector *room) {
    if (storage == BFLOAT16) {
        for (Index step = 0; step < tile.steps; step++) {
            load_step(tile.panel + step * step_bytes(BFLOAT16), BFLOAT16, room + 2 * step);
        }
        tile.panel = (const char *)room, storage = FLOAT32;
    }
#if defined(HALF_SUMS)
    if (storage == INT8) {
        multiply_in_halves(in_chunks(tile, INT8), rows, (Halves *)room);
        return;
    }
#endif
    multiply(tile, rows, storage);
}

/* Turn a panel's sums into activation(x W + bias), in place. */
static void activate_panel(const Slab *slab, Vector *restrict sums, Index column) {
    const Matrix *m = &slab->product.matrix;
    Index rows = slab->product.rows;
    for (Index i = 0; m->bias && i < 2 * rows; i++)
        sums[i] += load(m->bias + column + i % 2 * LANES);
    activate(sums, 2 * rows, m->gated ? 2 : 1, slab->product.activation);
}

/* One vector of results, of which `count` are wanted. */
INLINE void write_vector(const Product *p, Vector y, Index at, Index count) {
    if (p->times) y *= load_some(p->times + at, count);
    if (p->plus) y += load_some(p->plus + at, count);
    store_some(p->y + at, y, count);
}

INLINE void write_panel(const Product *p, const Vector *pair, Index at, Index count) {
    if (p->matrix.gated) {
        write_vector(p, pair[0] * pair[1], at, count);
    } else {
        write_vector(p, pair[0], at, count);
        if (count > LANES) write_vector(p, pair[1], at + LANES, count - LANES);
    }
}

static void write_results(const Slab *slab, const Vector *sums, Index first_panel, Index panels) {
    const Product p = slab->product;
    Index outputs = p.matrix.outputs, each = p.matrix.gated ? LANES : PANEL;
    for (Index row = 0; row < p.rows; row++) {
        Index ahead = row + ROWS_AHEAD < p.rows ? ROWS_AHEAD * outputs : 0;
        for (Index panel = 0; panel < panels; panel++) {
            Index column = (first_panel + panel) * each, at = row * outputs + column;
            const Vector *pair = sums + 2 * (panel * p.rows + row);
            __builtin_prefetch(p.y + at + ahead, 1);
            if (p.plus) __builtin_prefetch(p.plus + at + ahead);
            /* Compiled apart, a whole panel has no end to check. */
            if (column + each <= outputs) {
                write_panel(&p, pair, at, PANEL);
            } else {
                write_panel(&p, pair, at, outputs - column);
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
    memset(sums, 0, panels * rows * 2 * sizeof(Vector));
    const char *weights = m->panels + first * slab->depth * step;
    const char *end = m->panels + slab->panels * slab->depth * step;

    Index most_steps = chunk_steps(m->storage), chunks = pieces(slab->depth, most_steps);
    Index stretches = pieces(rows, FLOAT_ROWS) * (most_steps / STRETCH);
    Index pace = pieces(most_steps * step, stretches);

    for (Index start = 0, block = 0; start < slab->depth; start += most_steps, block++) {
        Index steps = least(most_steps, slab->depth - start), bytes = steps * step;
        for (Index panel = 0; panel < panels; panel++) {
            const char *chunk = weights + (panel * slab->depth + start) * step;
            const char *next = panel + 1 < panels            ? chunk + slab->depth * step
                               : start + steps < slab->depth ? weights + (start + steps) * step
                                                             : chunk + bytes;
            Tile tile = {
                .inputs = slab->chunks + start * rows,
                .panel = chunk,
                .steps = steps,
                .sums = sums + 2 * panel * rows,
                .ahead = next,
                .pace = end - next >= 2 * bytes ? pace : 0,
            };
            if (m->storage == INT8) {
                Index column = ((first + panel) * chunks + block) * PANEL;
                tile.row_grids = slab->grids + block * rows;
                tile.column_grids = m->grids + column, tile.totals = m->totals + column;
            }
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

/* One row only waits for memory, which is fastest when each thread reads in a few places at once,
 * and goes straight on in each. So a task is a thread's whole share, cut into STREAMS stretches. */
INLINE void multiply_streams(const Slab *slab, const Index panels[STREAMS], Vector sums[][2],
                             Storage storage) {
    const Matrix *m = &slab->product.matrix;
    Index most_steps = storage == INT8 ? chunk_steps(INT8) : slab->depth;
    for (Index start = 0, block = 0; start < slab->depth; start += most_steps, block++) {
        Tile tiles[STREAMS];
        Vector floats[STREAMS][2] = {0};
        Words integers[STREAMS][2] = {0};
        UNROLLED for (int s = 0; s < STREAMS; s++) {
            Tile *tile = tiles + s;
            *tile = (Tile){.inputs = slab->chunks, .step_stride = 1, .sums = sums[s]};
            tile->panel = m->panels + panels[s] * slab->depth * step_bytes(storage);
            if (storage != INT8) continue;
            Index column = (panels[s] * pieces(slab->depth, most_steps) + block) * PANEL;
            tile->row_grids = slab->grids + block, tile->column_grids = m->grids + column;
            integers[s][0] = -INPUT_OFFSET * (Words)load(m->totals + column);
            integers[s][1] = -INPUT_OFFSET * (Words)load(m->totals + column + LANES);
        }
        for (Index step = start; step < least(start + most_steps, slab->depth); step++) {
            UNROLLED for (int s = 0; s < STREAMS; s++) {
                add_step(tiles + s, step, 1, storage, floats[s], integers[s]);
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

static void multiply_one_row(const void *job, Index number, void *scratch) {
    (void)scratch;
    const Slab *slab = job;
    Index first = number * slab->group, end = least(first + slab->group, slab->panels);
    Index each = pieces(end - first, STREAMS);
    for (Index i = first; i < first + each; i++) {
        Index panels[STREAMS];
        Vector sums[STREAMS][2] = {0};
        for (int s = 0; s < STREAMS; s++) panels[s] = least(i + s * each, end - 1);
        switch (slab->product.matrix.storage) {
        case FLOAT32: multiply_streams(slab, panels, sums, FLOAT32); break;
        case BFLOAT16: multiply_streams(slab, panels, sums, BFLOAT16); break;
        case INT8: multiply_streams(slab, panels, sums, INT8); break;
        }
        for (int s = 0; s < STREAMS && i + s * each < end; s++) {
            activate_panel(slab, sums[s], panels[s] * PANEL);
            write_results(slab, sums[s], panels[s], 1);
        }
    }
}

static Status multiply_slab(const Slab *slab) {
    const Product *p = &slab->product;
    Index sums_bytes = (DEPTH + p->rows * slab->group) * 2 * sizeof(Vector);
    Task *multiply_some = p->rows == 1 ? multiply_one_row : multiply_group;
    return run_tasks(prepare_rows, slab, pieces(p->rows, ROWS_TO_PREPARE), 0, p->threads) ||
           run_tasks(multiply_some, slab, pieces(slab->panels, slab->group), sums_bytes,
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
    /* A few rows wait for memory, which comes fastest in two streams. */
    slab.group = least(slab.is_tall ? GROUP : 2, pieces(slab.panels, 4 * p->threads));
    if (p->rows == 1) slab.group = pieces(slab.panels, p->threads);
    Index steps = chunk_steps(m->storage), chunks = rows * pieces(slab.depth, steps);
    if (!(slab.chunks = allocate(chunks * (steps + 1) * sizeof(float)))) return OUT_OF_MEMORY;
    slab.grids = slab.chunks + chunks * steps;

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
