/* First the rows are copied or quantised into chunks. Then each task multiplies a slab of them by a
 * group of panels. One chunk of a panel stays in the first cache while the slab's chunk streams
 * past from the second, and the next chunk of weights is on its way from memory. */
#include "product.h"

#include <stdlib.h>

#include "activations.h"
#include "half_sums.h"
#include "quantize.h"
#include "tile.h"

enum { SLAB = 24 * TILE_ROWS, BAND = 24, DEPTH = LANES == 16 ? 128 : 256 };
enum { GROUP = 128 / PANEL, STREAMS = 4 };

/* A chunk of int8 is a block, which has one grid on each side. */
INLINE Index chunk_steps(Storage storage) { return storage == INT8 ? BLOCK / 4 : DEPTH; }

/* The rows that are prepared together. Threads wait for each other twice in a round. */
typedef struct {
    Product product;
    float *chunks; /* [chunks, height, steps], interleaved */
    float *grids;  /* [chunks, height], for INT8 */
    Index height, slab, depth, panels, group;
} Round;

/* The part of a product that is about some of its rows. */
static Product rows_of(Product p, Index first, Index most) {
    Index at = first * p.matrix.outputs;
    p.x += first * p.matrix.inputs, p.y += at, p.rows = least(most, p.rows - first);
    if (p.times) p.times += at;
    if (p.plus) p.plus += at;
    return p;
}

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

INLINE Tile in_chunks(const Tile *tile, Storage storage) {
    Tile known = *tile;
    known.strides = interleaved(chunk_steps(storage));
    return known;
}

/* A function each, since compilers deal out the registers badly in a larger one. */
APART void multiply_floats(const Tile *tile, Index rows) {
    multiply_rows(in_chunks(tile, FLOAT32), rows, FLOAT32);
}

APART void multiply_bfloats(const Tile *tile, Index rows) {
    multiply_rows(in_chunks(tile, BFLOAT16), rows, BFLOAT16);
}

APART void multiply_bytes(const Tile *tile, Index rows, const void *starts) {
#if defined(HALF_SUMS)
    multiply_in_halves(in_chunks(tile, INT8), rows, starts);
#else
    multiply_rows(in_chunks(tile, INT8), rows, INT8), (void)starts;
#endif
}

INLINE void start_sums(const Matrix *m, Index panel, Vector *sums, Index rows) {
    Vector bias[2] = {0};
    if (m->bias) memcpy(bias, m->bias + panel * PANEL, sizeof bias);
    for (Index i = 0; i < 2 * rows; i += 2) sums[i] = bias[0], sums[i + 1] = bias[1];
}

INLINE Index panel_outputs(const Matrix *m) { return m->gated ? LANES : PANEL; }

/* One vector of results, of which `count` are wanted. */
INLINE void write_vector(const Product *p, Vector y, Index at, Index count) {
    if (p->times) y *= load_some(p->times + at, count);
    if (p->plus) y += load_some(p->plus + at, count);
    store_some(p->y + at, y, count);
}

INLINE void write_rows(const Product p, const Vector *pair, Index at, Index rows, Index count) {
    for (; rows; rows--, pair += 2, at += p.matrix.outputs) {
        write_vector(&p, p.matrix.gated ? pair[0] * pair[1] : pair[0], at, count);
        if (!p.matrix.gated && count > LANES) write_vector(&p, pair[1], at + LANES, count - LANES);
    }
}

static void finish_sums(const Product *p, Index panel, Vector *sums, Index row, Index rows) {
    const Matrix *m = &p->matrix;
    Index column = panel * panel_outputs(m), at = row * m->outputs + column;
    activate(sums, 2 * rows, m->gated ? 2 : 1, p->activation);
    /* Compiled apart, a whole panel has no end to check. */
    if (column + panel_outputs(m) <= m->outputs) {
        write_rows(*p, sums, at, rows, PANEL);
    } else {
        write_rows(*p, sums, at, rows, m->outputs - column);
    }
}

INLINE void fetch_results(const Product *p, Index panel, Index row, Index rows) {
    const Matrix *m = &p->matrix;
    for (Index at = row * m->outputs + panel * panel_outputs(m); rows; rows--, at += m->outputs) {
        for (Index i = at; i < at + PANEL; i += 16) {
            __builtin_prefetch(p->y + i, 1);
            if (p->plus) __builtin_prefetch(p->plus + i);
            if (p->times) __builtin_prefetch(p->times + i);
        }
    }
}

/* Results are written a band of rows at a time, so that memory works while the next is multiplied.
 * `room` holds a chunk of float32 weights. */
static void multiply_chunk(const Product *p, Tile tile, Index panel, bool is_first, bool is_last,
                           Vector *room) {
    Storage storage = p->matrix.storage;
    if (storage == BFLOAT16 && p->rows > 2 * TILE_ROWS) { /* enough to repay widening it once */
        for (Index step = 0; step < tile.steps; step++) {
            load_step(tile.panel + step * step_bytes(BFLOAT16), BFLOAT16, room + 2 * step);
        }
        tile.panel = (const char *)room, storage = FLOAT32;
    }
#if defined(HALF_SUMS)
    if (storage == INT8) find_starts(&tile, (Halves *)room);
#endif
    for (Index row = 0; row < p->rows; row += BAND) {
        Index rows = least(BAND, p->rows - row);
        if (is_first) start_sums(&p->matrix, panel, tile.sums, rows);
        if (is_last) fetch_results(p, panel, row, rows);
        switch (storage) {
        case FLOAT32: multiply_floats(&tile, rows); break;
        case BFLOAT16: multiply_bfloats(&tile, rows); break;
        case INT8: multiply_bytes(&tile, rows, room); break;
        }
        if (is_last) finish_sums(p, panel, tile.sums, row, rows);
        move_on(&tile, rows);
        tile.ahead += BAND / TILE_ROWS * tile.steps / (STRETCH / 2) * tile.pace;
    }
}

static void multiply_group(const void *job, Index number, void *scratch) {
    const Round *round = job;
    Index groups = pieces(round->panels, round->group), top = number / groups * round->slab;
    const Product p = rows_of(round->product, top, round->slab);
    const Matrix *m = &p.matrix;
    Index rows = p.rows, depth = round->depth, step = step_bytes(m->storage);
    Index first = number % groups * round->group;
    Index panels = least(round->group, round->panels - first);
    Vector *room = scratch, *sums = room + 2 * DEPTH;
    const char *weights = m->panels + first * depth * step;
    const char *end = m->panels + round->panels * depth * step;

    Index most_steps = chunk_steps(m->storage), chunks = pieces(depth, most_steps);
    Index pace = pieces(STRETCH / 2 * step, pieces(rows, TILE_ROWS));

    for (Index start = 0, block = 0; start < depth; start += most_steps, block++) {
        Index steps = least(most_steps, depth - start), bytes = steps * step;
        Index place = block * round->height + top;
        for (Index panel = 0; panel < panels; panel++) {
            const char *chunk = weights + (panel * depth + start) * step;
            const char *next = panel + 1 < panels      ? chunk + depth * step
                               : start + steps < depth ? weights + (start + steps) * step
                                                       : chunk + bytes;
            Tile tile = {
                .inputs = round->chunks + place * most_steps,
                .strides = interleaved(most_steps),
                .panel = chunk,
                .steps = steps,
                .sums = sums + 2 * panel * rows,
                .ahead = next,
                .pace = end - next >= 2 * bytes ? pace : 0,
            };
            if (m->storage == INT8) {
                Index column = ((first + panel) * chunks + block) * PANEL;
                tile.row_grids = round->grids + place;
                tile.column_grids = m->grids + column, tile.totals = m->totals + column;
            }
            multiply_chunk(&p, tile, first + panel, !start, start + steps == depth, room);
        }
    }
}

/* One row only waits for memory, which is fastest when each thread reads in a few places at once,
 * and goes straight on in each. So a task is a thread's whole share, cut into STREAMS parts. */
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

static void multiply_one_row(const void *job, Index number, void *scratch) {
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
        .panels = pieces(m->outputs, m->gated ? LANES : PANEL),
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
