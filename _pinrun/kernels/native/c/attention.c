/* Softmax attention over packed sequences, a chunk of keys at a time.
 *
 * The lanes of a vector are queries, so the softmax needs no sum across lanes, and a query's result
 * does not depend on its neighbours. Chunks are cut by position in the sequence, so neither does it
 * depend on which of its keys came from an earlier pass. */
#include "activations.h"
#include "threads.h"
#include "tile.h"

enum { KEYS = 192, QUERIES = 1024 };

/* Neighbouring queries of one block, and the rows of the keys that they may see, in order. */
typedef struct {
    Index first, count;
    struct {
        Index first, count;
    } keys[3];
} Strip;

typedef struct {
    const float *queries;       /* [queries, heads, size], already scaled */
    const float *keys, *values; /* [rows, key_heads, size] */
    const Strip *strips;
    const Index *seen; /* [queries]: how many of its strip's keys each one sees. It never falls */
    float *mixed;      /* [queries, heads, size] */
    Index strip_count, heads, key_heads, size;
    Index query_stride, key_stride, value_stride; /* of their first axes */
    Index threads;
} Attention;

/* PANEL queries, transposed, and their softmax so far. */
typedef struct {
    Vector top[2], total[2];
    Integers seen[2];
    Vector rows[]; /* [size, 2] of queries, then [size, 2] of mixed values */
} Panel;

/* Where a task works, and the chunk of keys and values that it has laid out for the tiles. */
typedef struct {
    const Attention *a;
    const Strip *strip;
    Index key_head;
    float *keys, *values;
} Work;

/* A tile's rows are some of a value's numbers, and its steps are the keys. */
static const Strides VALUES = {TILE_ROWS, (STRETCH * TILE_ROWS), 1, (KEYS * TILE_ROWS)};

static Index panel_floats(Index size) { return sizeof(Panel) / sizeof(float) + 2 * size * PANEL; }
static Index chunk_floats(Index size) { return KEYS * round_up(size, STRETCH * TILE_ROWS); }
static Index group_of(const Attention *a) { return a->heads / a->key_heads; }

/* The query heads that share a key head are just more queries for it. */
static Index token_of(const Work *w, Index query) {
    return w->strip->first + query / group_of(w->a);
}

static Index head_of(const Work *w, Index query) {
    return w->key_head * group_of(w->a) + query % group_of(w->a);
}

static Index seen_by(const Work *w, Index query) { return w->a->seen[token_of(w, query)]; }

static const float *query_at(const Work *w, Index query) {
    return w->a->queries + token_of(w, query) * w->a->query_stride + head_of(w, query) * w->a->size;
}

static float *mixed_at(const Work *w, Index query) {
    return w->a->mixed + (token_of(w, query) * w->a->heads + head_of(w, query)) * w->a->size;
}

static Index row_of(const Strip *strip, Index key) {
    Index span = 0;
    while (key >= strip->keys[span].count) key -= strip->keys[span++].count;
    return strip->keys[span].first + key;
}

static const float *key_at(const Work *w, Index key) {
    return w->a->keys + row_of(w->strip, key) * w->a->key_stride + w->key_head * w->a->size;
}

static const float *value_at(const Work *w, Index key) {
    return w->a->values + row_of(w->strip, key) * w->a->value_stride + w->key_head * w->a->size;
}

/* The rows of one head are too short and far apart for the processor to foresee.
 * All that fetch are inlined, since GCC drops calls of a function that does nothing else. */
INLINE void fetch_row(const float *row, Index size) {
    for (Index i = 0; i < size; i += 16) __builtin_prefetch(row + i, 0, 2);
}

INLINE void fetch_keys(const Work *w, Index first, Index end) {
    for (Index key = first; key < end; key++) {
        fetch_row(key_at(w, key), w->a->size), fetch_row(value_at(w, key), w->a->size);
    }
}

static void gather(const Work *w, Index first, Index count) {
    Index size = w->a->size;
    for (Index key = 0; key < count; key++) {
        interleave(key_at(w, first + key), size, w->keys + row_offset(interleaved(size), key));
        const float *value = value_at(w, first + key);
        float *to = w->values + key * VALUES.step;
        Index i = 0;
        for (; i + TILE_ROWS <= size; i += TILE_ROWS, to += VALUES.tile) {
            memcpy(to, value + i, TILE_ROWS * sizeof(float));
        }
        UNROLLED for (int j = 0; j < TILE_ROWS - 1; j++) to[j] = i + j < size ? value[i + j] : 0;
    }
}

/* Lanes that no query is left for repeat the last one. */
static void start_panel(const Work *w, Panel *panel, Index first, Index count) {
    Index size = w->a->size;
    memset(panel->rows + 2 * size, 0, 2 * size * sizeof(Vector));
    for (int half = 0; half < 2; half++) {
        const float *queries[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            Index query = first + least(half * LANES + lane, count - 1);
            queries[lane] = query_at(w, query);
            panel->seen[half][lane] = seen_by(w, query);
        }
        panel->top[half] = splat(-0x1.fffffep127f), panel->total[half] = splat(0);
        for (Index i = 0; i < size; i += LANES) {
            Vector square[LANES];
            UNROLLED for (int j = 0; j < LANES; j++) square[j] =
                load_some(queries[j] + i, size - i);
            transpose(square);
            UNROLLED for (int j = 0; j < LANES; j++) {
                if (i + j < size) panel->rows[2 * (i + j) + half] = square[j];
            }
        }
    }
}

static void finish_panel(const Work *w, const Panel *panel, Index first, Index count) {
    Index size = w->a->size;
    for (int half = 0; half * LANES < count; half++) {
        float *mixed[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            mixed[lane] = mixed_at(w, first + least(half * LANES + lane, count - 1));
        }
        Vector inverse = 1 / panel->total[half];
        for (Index i = 0; i < size; i += LANES) {
            Vector square[LANES];
            UNROLLED for (int j = 0; j < LANES; j++) {
                square[j] = panel->rows[2 * (size + least(i + j, size - 1)) + half] * inverse;
            }
            transpose(square);
            UNROLLED for (int j = 0; j < LANES; j++) store_some(mixed[j] + i, square[j], size - i);
        }
    }
}

APART void score(const Work *w, const Panel *panel, Index count, Vector *scores) {
    Tile tile = {.inputs = w->keys,
                 .strides = interleaved(w->a->size),
                 .steps = w->a->size,
                 .panel = (const char *)panel->rows,
                 .sums = scores};
    tile.ahead = tile.panel;
    memset(scores, 0, count * 2 * sizeof(Vector));
    multiply_rows(tile, count, FLOAT32);
}

APART void mix(const Work *w, Panel *panel, Index count, const Vector *shares) {
    Tile tile = {.inputs = w->values,
                 .strides = VALUES,
                 .steps = count,
                 .panel = (const char *)shares,
                 .sums = panel->rows + 2 * w->a->size};
    tile.ahead = tile.panel;
    multiply_rows(tile, w->a->size, FLOAT32);
}

/* Turn scores into shares of the highest so far, and bring what came before to that scale. */
static void soften(Panel *panel, Vector *scores, Index first, Index count, Index size) {
    Vector top[2] = {panel->top[0], panel->top[1]}, sum[2] = {0}, fade[2];
    for (Index key = count - 1; key >= 0 && first + key >= panel->seen[0][0]; key--) {
        UNROLLED for (int half = 0; half < 2; half++) {
            Vector *x = &scores[2 * key + half];
            *x = where((int32_t)(first + key) < panel->seen[half], *x, splat(-INFINITY));
        }
    }
    for (const Vector *x = scores; x < scores + 2 * count; x += 2) {
        top[0] = larger(x[0], top[0]), top[1] = larger(x[1], top[1]);
    }
    for (Vector *x = scores; x < scores + 2 * count; x += 2) {
        UNROLLED for (int half = 0; half < 2; half++) {
            sum[half] += x[half] = bounded_exponential(x[half] - top[half]);
        }
    }
    UNROLLED for (int half = 0; half < 2; half++) {
        fade[half] = exponential(panel->top[half] - top[half]);
        panel->total[half] = panel->total[half] * fade[half] + sum[half];
        panel->top[half] = top[half];
    }
    for (Vector *x = panel->rows + 2 * size; first && x < panel->rows + 4 * size; x += 2) {
        x[0] *= fade[0], x[1] *= fade[1];
    }
}

INLINE void fetch_queries(const Work *w, Index first, Index end) {
    for (Index query = first; query < end; query++) fetch_row(query_at(w, query), w->a->size);
}

/* Panels are started by the first chunk, and finished by the last that they see. So memory is asked
 * for a little at a time, between the products. */
static void attend_queries(Work *w, Index first, Index end, float *scratch) {
    Index size = w->a->size, seen = seen_by(w, end - 1);
    Index share = pieces(KEYS, pieces(end - first, PANEL));
    w->keys = take(&scratch, chunk_floats(size)), w->values = take(&scratch, chunk_floats(size));
    Vector *scores = (Vector *)take(&scratch, KEYS * PANEL);

    fetch_keys(w, 0, least(KEYS, seen));
    for (Index key = 0; key < seen; key += KEYS) {
        gather(w, key, least(KEYS, seen - key));
        for (Index query = first, p = 0; query < end; query += PANEL, p++) {
            Panel *panel = (Panel *)(scratch + p * panel_floats(size));
            Index count = least(PANEL, end - query), ahead = key + KEYS + p * share;
            Index left = seen_by(w, query + count - 1) - key, visible = least(KEYS, left);
            fetch_keys(w, ahead, least(ahead + share, seen));
            if (left <= 0) continue;
            if (!key) {
                start_panel(w, panel, query, count);
                fetch_queries(w, query + PANEL, least(query + 2 * PANEL, end));
            }
            score(w, panel, visible, scores);
            for (Index i = 0; left <= KEYS && i < count; i++)
                fetch_row(mixed_at(w, query + i), size);
            soften(panel, scores, key, visible, size);
            mix(w, panel, visible, scores);
            if (left <= KEYS) finish_panel(w, panel, query, count);
        }
    }
}

/* Neighbouring heads lie together in memory, so a task takes as many as leaves enough tasks. */
static Index heads_to_a_task(const Attention *a) {
    return least(a->key_heads, pieces(a->strip_count * a->key_heads, 64 * a->threads));
}

static Index tasks_to_a_strip(const Attention *a) {
    return pieces(a->key_heads, heads_to_a_task(a));
}

static void attend_strip(const void *job, Index number, void *scratch) {
    const Attention *a = job;
    /* Later strips see more keys. They go first, so that the threads end together. */
    const Strip *strip = &a->strips[a->strip_count - 1 - number / tasks_to_a_strip(a)];
    Index heads = heads_to_a_task(a), first_head = number % tasks_to_a_strip(a) * heads;
    for (Index head = first_head; head < least(first_head + heads, a->key_heads); head++) {
        Work work = {.a = a, .strip = strip, .key_head = head};
        for (Index first = 0, end = strip->count * group_of(a); first < end; first += QUERIES) {
            attend_queries(&work, first, least(first + QUERIES, end), scratch);
        }
    }
}

EXPORT Status pinrun_attend(const Attention *a) {
    Index floats =
        2 * chunk_floats(a->size) + KEYS * PANEL + QUERIES / PANEL * panel_floats(a->size);
    if (!a->strip_count) return DONE;
    Index tasks = a->strip_count * tasks_to_a_strip(a);
    return run_tasks(attend_strip, a, tasks, floats * sizeof(float), a->threads);
}
