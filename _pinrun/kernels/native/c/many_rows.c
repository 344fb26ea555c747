/* A slab of rows times a group of panels. One chunk of a panel stays in the first cache while the
 * slab's chunk streams past from the second, and the next chunk of weights is on its way. */
#include "half_sums.h"
#include "results.h"
#include "round.h"

enum { BAND = 24 };

INLINE Tile in_chunks(const Tile *tile, Storage storage) {
    Tile known = *tile;
    known.strides = interleaved(chunk_steps(storage)); /* as before, but now constants */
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

void multiply_group(const void *job, Index number, void *scratch) {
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
