/* Flash attention over packed sequences: an online softmax, a chunk of keys at a time.
 *
 * The lanes of a vector are queries, so the softmax needs no sum across lanes, and a query's result
 * does not depend on its neighbours. Chunks are cut by position in the sequence, so neither does it
 * depend on which of its keys came from the KV cache. */
#include "activations.h"
#include "microkernel.h"
#include "threads.h"

enum { KV_CHUNK = 192, MAX_QUERIES = 1024 };

typedef struct {
    Index first, count;
} Rows;

/* Consecutive queries. Their keys are the rows of the segments from `segment` on: first the
 * `shared` ones of the KV cache and the prefix, which all attend to, then those of their blocks. */
typedef struct {
    Index first, count, shared, segment;
} QueryTile;

/* The keys of its own block that a query attends to. Neither bound falls within a tile. */
typedef struct {
    Index start, stop;
} Window;

typedef struct {
    const float *queries;       /* [queries, heads, head_dim] */
    const float *keys, *values; /* [rows, kv_heads, head_dim] */
    const QueryTile *tiles;
    const Rows *segments;
    const Window *windows; /* [queries] */
    float *output;         /* [queries, heads, head_dim] */
    Index tile_count, heads, kv_heads, head_dim;
    Index query_stride, key_stride, value_stride; /* of their first axes */
    double scale;
    Index threads;
} Attention;

/* PANEL queries, transposed, with their running maximum and sum. */
typedef struct {
    Vector max[2], total[2];
    Integers start[2], stop[2];
    Vector rows[]; /* [head_dim, 2] of queries, then [head_dim, 2] of outputs */
} Panel;

/* A task's queries and KV head, and its packed chunk of keys and values. */
typedef struct {
    const Attention *a;
    const QueryTile *query_tile;
    Index kv_head;
    float *keys, *values;
} Work;

/* In the matmul with the values, the rows are a head's dimensions and the k steps are the keys. */
static const Strides VALUES = {TILE_ROWS, (K_UNROLL * TILE_ROWS), 1, (KV_CHUNK * TILE_ROWS)};

static Index panel_floats(Index head_dim) {
    return sizeof(Panel) / sizeof(float) + 2 * head_dim * PANEL;
}
static Index chunk_floats(Index head_dim) {
    return KV_CHUNK * round_up(head_dim, K_UNROLL * TILE_ROWS);
}
static Index gqa_ratio(const Attention *a) { return a->heads / a->kv_heads; }

/* GQA: the query heads that share a KV head count as more queries of that head. */
static Index token_of(const Work *w, Index query) {
    return w->query_tile->first + query / gqa_ratio(w->a);
}

static Index head_of(const Work *w, Index query) {
    return w->kv_head * gqa_ratio(w->a) + query % gqa_ratio(w->a);
}

static Window window_of(const Work *w, Index query) { return w->a->windows[token_of(w, query)]; }

static const float *query_at(const Work *w, Index query) {
    return w->a->queries + token_of(w, query) * w->a->query_stride +
           head_of(w, query) * w->a->head_dim;
}

static float *output_at(const Work *w, Index query) {
    return w->a->output + (token_of(w, query) * w->a->heads + head_of(w, query)) * w->a->head_dim;
}

static Index row_of(const Work *w, Index key) {
    const Rows *segment = w->a->segments + w->query_tile->segment;
    while (key >= segment->count) key -= segment++->count;
    return segment->first + key;
}

static const float *key_at(const Work *w, Index key) {
    return w->a->keys + row_of(w, key) * w->a->key_stride + w->kv_head * w->a->head_dim;
}

static const float *value_at(const Work *w, Index key) {
    return w->a->values + row_of(w, key) * w->a->value_stride + w->kv_head * w->a->head_dim;
}

/* A head's rows are too short and far apart for the hardware prefetcher. These functions are
 * inlined because GCC drops calls of one that only prefetches. */
INLINE void prefetch_row(const float *row, Index head_dim) {
    for (Index i = 0; i < head_dim; i += 16) __builtin_prefetch(row + i, 0, 2);
}

INLINE void prefetch_keys(const Work *w, Index first, Index end) {
    for (Index key = first; key < end; key++) {
        prefetch_row(key_at(w, key), w->a->head_dim),
            prefetch_row(value_at(w, key), w->a->head_dim);
    }
}

static void pack_keys_and_values(const Work *w, Index first, Index count) {
    Index head_dim = w->a->head_dim;
    for (Index key = 0; key < count; key++) {
        interleave(key_at(w, first + key), head_dim,
                   w->keys + row_offset(interleaved(head_dim), key));
        const float *value = value_at(w, first + key);
        float *to = w->values + key * VALUES.step;
        Index i = 0;
        for (; i + TILE_ROWS <= head_dim; i += TILE_ROWS, to += VALUES.tile) {
            memcpy(to, value + i, TILE_ROWS * sizeof(float));
        }
        UNROLLED for (int j = 0; j < TILE_ROWS - 1; j++) to[j] =
            i + j < head_dim ? value[i + j] : 0;
    }
}

/* Spare lanes repeat the last query. */
static void start_panel(const Work *w, Panel *panel, Index first, Index count) {
    Index head_dim = w->a->head_dim;
    memset(panel->rows + 2 * head_dim, 0, 2 * head_dim * sizeof(Vector));
    for (int half = 0; half < 2; half++) {
        const float *queries[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            Index query = first + minimum(half * LANES + lane, count - 1);
            queries[lane] = query_at(w, query);
            panel->start[half][lane] = window_of(w, query).start;
            panel->stop[half][lane] = window_of(w, query).stop;
        }
        panel->max[half] = splat(-0x1.fffffep127f), panel->total[half] = splat(0);
        for (Index i = 0; i < head_dim; i += LANES) {
            Vector square[LANES];
            UNROLLED for (int j = 0; j < LANES; j++) square[j] =
                load_partial(queries[j] + i, head_dim - i) * (float)w->a->scale;
            transpose(square);
            UNROLLED for (int j = 0; j < LANES; j++) {
                if (i + j < head_dim) panel->rows[2 * (i + j) + half] = square[j];
            }
        }
    }
}

static void finish_panel(const Work *w, const Panel *panel, Index first, Index count) {
    Index head_dim = w->a->head_dim;
    for (int half = 0; half * LANES < count; half++) {
        float *output[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            output[lane] = output_at(w, first + minimum(half * LANES + lane, count - 1));
        }
        Vector inverse = 1 / panel->total[half];
        for (Index i = 0; i < head_dim; i += LANES) {
            Vector square[LANES];
            UNROLLED for (int j = 0; j < LANES; j++) {
                square[j] =
                    panel->rows[2 * (head_dim + minimum(i + j, head_dim - 1)) + half] * inverse;
            }
            transpose(square);
            UNROLLED for (int j = 0; j < LANES; j++)
                store_partial(output[j] + i, square[j], head_dim - i);
        }
    }
}

NOINLINE void score(const Work *w, const Panel *panel, Index count, Vector *scores) {
    Tile tile = {.inputs = w->keys,
                 .strides = interleaved(w->a->head_dim),
                 .steps = w->a->head_dim,
                 .panel = (const char *)panel->rows,
                 .sums = scores};
    tile.prefetch = tile.panel;
    memset(scores, 0, count * 2 * sizeof(Vector));
    multiply_rows(tile, count, FLOAT32);
}

NOINLINE void weigh_values(const Work *w, Panel *panel, Index count, const Vector *weights) {
    Tile tile = {.inputs = w->values,
                 .strides = VALUES,
                 .steps = count,
                 .panel = (const char *)weights,
                 .sums = panel->rows + 2 * w->a->head_dim};
    tile.prefetch = tile.panel;
    multiply_rows(tile, w->a->head_dim, FLOAT32);
}

static void mask(const Work *w, const Panel *panel, Vector *scores, Index first, Index count) {
    Index shared = w->query_tile->shared;
    Index seen_by_all = panel->start[1][LANES - 1] > shared ? shared : panel->stop[0][0];
    for (int32_t key = first + count - 1; key >= first && key >= seen_by_all; key--) {
        UNROLLED for (int half = 0; half < 2; half++) {
            Vector *x = &scores[2 * (key - first) + half];
            Integers is_seen = (key >= panel->start[half]) & (key < panel->stop[half]);
            *x = where(is_seen, *x, splat(-INFINITY));
        }
    }
}

/* Replace the scores by exp(score - running maximum), and rescale the earlier sums. */
static void online_softmax(Panel *panel, Vector *scores, Index first, Index count, Index head_dim) {
    Vector max[2] = {panel->max[0], panel->max[1]}, sum[2] = {0}, rescale[2];
    for (const Vector *x = scores; x < scores + 2 * count; x += 2) {
        max[0] = vector_max(x[0], max[0]), max[1] = vector_max(x[1], max[1]);
    }
    for (Vector *x = scores; x < scores + 2 * count; x += 2) {
        UNROLLED for (int half = 0; half < 2; half++) {
            sum[half] += x[half] = exp_below_89(x[half] - max[half]);
        }
    }
    UNROLLED for (int half = 0; half < 2; half++) {
        rescale[half] = exponential(panel->max[half] - max[half]);
        panel->total[half] = panel->total[half] * rescale[half] + sum[half];
        panel->max[half] = max[half];
    }
    for (Vector *x = panel->rows + 2 * head_dim; first && x < panel->rows + 4 * head_dim; x += 2) {
        x[0] *= rescale[0], x[1] *= rescale[1];
    }
}

INLINE void prefetch_queries(const Work *w, Index first, Index end) {
    for (Index query = first; query < end; query++)
        prefetch_row(query_at(w, query), w->a->head_dim);
}

/* A panel is started with the first chunk of keys and finished with the last that it attends to,
 * which spreads memory traffic between the matmuls. */
static void attend_queries(Work *w, Index first, Index end, float *scratch) {
    Index head_dim = w->a->head_dim, kv_length = window_of(w, end - 1).stop;
    Index prefetch_keys_per_panel = ceil_div(KV_CHUNK, ceil_div(end - first, PANEL));
    w->keys = take_scratch(&scratch, chunk_floats(head_dim)),
    w->values = take_scratch(&scratch, chunk_floats(head_dim));
    Vector *scores = (Vector *)take_scratch(&scratch, KV_CHUNK * PANEL);

    prefetch_keys(w, 0, minimum(KV_CHUNK, kv_length));
    for (Index key = 0; key < kv_length; key += KV_CHUNK) {
        pack_keys_and_values(w, key, minimum(KV_CHUNK, kv_length - key));
        for (Index query = first, p = 0; query < end; query += PANEL, p++) {
            Panel *panel = (Panel *)(scratch + p * panel_floats(head_dim));
            Index count = minimum(PANEL, end - query),
                  prefetch = key + KV_CHUNK + p * prefetch_keys_per_panel;
            Index left = window_of(w, query + count - 1).stop - key,
                  visible = minimum(KV_CHUNK, left);
            prefetch_keys(w, prefetch, minimum(prefetch + prefetch_keys_per_panel, kv_length));
            if (left <= 0) continue;
            if (!key) {
                start_panel(w, panel, query, count);
                prefetch_queries(w, query + PANEL, minimum(query + 2 * PANEL, end));
            }
            score(w, panel, visible, scores);
            for (Index i = 0; left <= KV_CHUNK && i < count; i++)
                prefetch_row(output_at(w, query + i), head_dim);
            mask(w, panel, scores, key, visible);
            online_softmax(panel, scores, key, visible, head_dim);
            weigh_values(w, panel, visible, scores);
            if (left <= KV_CHUNK) finish_panel(w, panel, query, count);
        }
    }
}

/* Neighbouring heads lie together in memory, so a task takes as many as leaves enough tasks. */
static Index heads_per_task(const Attention *a) {
    return minimum(a->kv_heads, ceil_div(a->tile_count * a->kv_heads, 64 * a->threads));
}

static Index tasks_per_tile(const Attention *a) { return ceil_div(a->kv_heads, heads_per_task(a)); }

static void attend_tile(const void *job, Index number, void *scratch) {
    const Attention *a = job;
    /* Later tiles have more keys. They go first, so that the threads end together. */
    const QueryTile *query_tile = &a->tiles[a->tile_count - 1 - number / tasks_per_tile(a)];
    Index heads = heads_per_task(a), first_head = number % tasks_per_tile(a) * heads;
    for (Index head = first_head; head < minimum(first_head + heads, a->kv_heads); head++) {
        Work work = {.a = a, .query_tile = query_tile, .kv_head = head};
        for (Index first = 0, end = query_tile->count * gqa_ratio(a); first < end;
             first += MAX_QUERIES) {
            attend_queries(&work, first, minimum(first + MAX_QUERIES, end), scratch);
        }
    }
}

EXPORT Status pinrun_attend(const Attention *a) {
    Index floats = 2 * chunk_floats(a->head_dim) + KV_CHUNK * PANEL +
                   MAX_QUERIES / PANEL * panel_floats(a->head_dim);
    if (!a->tile_count) return DONE;
    Index tasks = a->tile_count * tasks_per_tile(a);
    return run_tasks(attend_tile, a, tasks, floats * sizeof(float), a->threads);
}
