/* Softmax attention over packed sequences, a chunk of keys at a time.
 *
 * The lanes of a vector are queries, so the softmax needs no sum across lanes, and a query's result
 * does not depend on its neighbours. Chunks are cut by position in the sequence, so neither does it
 * depend on which of its keys came from an earlier pass. */
#include "activations.h"
#include "threads.h"
#include "tile.h"

enum { KEYS = 96, QUERIES = 256 };

/* Neighbouring queries of one block, and the rows of the keys that they may see, in order. */
typedef struct {
    Index first, count;
    struct {
        Index first, count;
    } keys[3];
} Strip;

typedef struct {
    const float *queries;       /* [queries, heads, size], already scaled */
    const float *keys, *values; /* [rows, key_heads, size], with rows a stride apart */
    const Strip *strips;
    const Index *seen; /* [queries]: how many of its strip's keys each one sees. It never falls */
    float *mixed;      /* as queries */
    Index strip_count, heads, key_heads, size, key_stride, value_stride, threads;
} Attention;

/* PANEL queries, transposed, and their softmax so far. */
typedef struct {
    Vector top[2], total[2];
    Integers seen[2];
    Vector rows[]; /* [size, 2] of queries, then [size, 2] of mixed values */
} Panel;

static Index panel_floats(Index size) { return sizeof(Panel) / sizeof(float) + 2 * size * PANEL; }

/* The query heads that share a key head are just more queries for it. */
static Index query_at(const Attention *a, const Strip *strip, Index key_head, Index query) {
    Index group = a->heads / a->key_heads, token = strip->first + query / group;
    return (token * a->heads + key_head * group + query % group) * a->size;
}

static void gather(const Strip *strip, const float *from, Index stride, Index size, Index first,
                   Index count, float *to) {
    for (Index key = first; key < first + count; key++, to += size) {
        Index span = 0, offset = key;
        while (offset >= strip->keys[span].count) offset -= strip->keys[span++].count;
        const float *row = from + (strip->keys[span].first + offset) * stride;
        memcpy(to, row, size * sizeof(float));
        for (Index i = 0; offset + KEYS < strip->keys[span].count && i < size; i += 16) {
            __builtin_prefetch(row + KEYS * stride + i, 0, 2);
        }
    }
}

static __attribute__((noinline)) void score(const Panel *panel, const float *keys, Index count,
                                            Index size, Vector *scores) {
    Tile tile = {.inputs = keys,
                 .row_stride = size,
                 .step_stride = 1,
                 .steps = size,
                 .panel = (const char *)panel->rows,
                 .sums = scores};
    tile.ahead = tile.panel;
    memset(scores, 0, count * 2 * sizeof(Vector));
    multiply_rows(tile, count, FLOAT32);
}

static __attribute__((noinline)) void mix(Panel *panel, const float *values, Index count,
                                          Index size, const Vector *shares) {
    Tile tile = {.inputs = values,
                 .row_stride = 1,
                 .step_stride = size,
                 .steps = count,
                 .panel = (const char *)shares,
                 .sums = panel->rows + 2 * size};
    tile.ahead = tile.panel;
    multiply_rows(tile, size, FLOAT32);
}

/* Turn scores into shares of the highest so far, and bring what came before to that scale. */
static void soften(Panel *panel, Vector *scores, Index first, Index count, Index size) {
    for (int half = 0; half < 2; half++) {
        Vector top = panel->top[half], sum = {0}, *mixed = panel->rows + 2 * size + half;
        for (Index key = 0; key < count; key++) {
            Vector *x = &scores[2 * key + half];
            *x = where((int32_t)(first + key) < panel->seen[half], *x, splat(-INFINITY));
            top = larger(*x, top);
        }
        for (Index key = 0; key < count; key++) {
            sum += scores[2 * key + half] = exponential(scores[2 * key + half] - top);
        }
        Vector fade = exponential(panel->top[half] - top);
        for (Index i = 0; first && i < size; i++) mixed[2 * i] *= fade;
        panel->total[half] = panel->total[half] * fade + sum;
        panel->top[half] = top;
    }
}

static void attend_queries(const Attention *a, const Strip *strip, Index key_head, Index first,
                           Index count, float *scratch) {
    Index size = a->size, group = a->heads / a->key_heads, panel_count = pieces(count, PANEL);
    float *keys = take(&scratch, KEYS * size), *values = take(&scratch, KEYS * size);
    Vector *scores = (Vector *)take(&scratch, KEYS * PANEL);
    Panel *panels[QUERIES / PANEL];
    Index most_seen[QUERIES / PANEL] = {0};

    for (Index p = 0; p < panel_count; p++) {
        panels[p] =
            memset(take(&scratch, panel_floats(size)), 0, panel_floats(size) * sizeof(float));
        panels[p]->top[0] = panels[p]->top[1] = splat(-0x1.fffffep127f);
    }
    for (Index q = 0; q < count; q++) {
        const float *query = a->queries + query_at(a, strip, key_head, first + q);
        float *column = (float *)panels[q / PANEL]->rows + q % PANEL;
        for (Index i = 0; i < size; i++) column[i * PANEL] = query[i];
        most_seen[q / PANEL] = a->seen[strip->first + (first + q) / group];
        panels[q / PANEL]->seen[q % PANEL / LANES][q % LANES] = most_seen[q / PANEL];
    }

    for (Index key = 0, end = most_seen[panel_count - 1]; key < end; key += KEYS) {
        Index chunk = least(KEYS, end - key);
        gather(strip, a->keys + key_head * size, a->key_stride, size, key, chunk, keys);
        gather(strip, a->values + key_head * size, a->value_stride, size, key, chunk, values);
        for (Index p = 0; p < panel_count; p++) {
            Index visible = least(chunk, most_seen[p] - key);
            if (visible <= 0) continue;
            score(panels[p], keys, visible, size, scores);
            soften(panels[p], scores, key, visible, size);
            mix(panels[p], values, visible, size, scores);
        }
    }

    for (Index q = 0; q < count; q++) {
        const Panel *panel = panels[q / PANEL];
        const float *column = (const float *)(panel->rows + 2 * size) + q % PANEL;
        float *mixed = a->mixed + query_at(a, strip, key_head, first + q);
        float inverse = 1 / panel->total[q % PANEL / LANES][q % LANES];
        for (Index i = 0; i < size; i++) mixed[i] = column[i * PANEL] * inverse;
    }
}

static void attend_strip(const void *job, Index number, void *scratch) {
    const Attention *a = job;
    /* Later strips see more keys. They go first, so that the threads end together. */
    const Strip *strip = &a->strips[a->strip_count - 1 - number / a->key_heads];
    Index queries = strip->count * (a->heads / a->key_heads);
    for (Index first = 0; first < queries; first += QUERIES) {
        Index count = least(QUERIES, queries - first);
        attend_queries(a, strip, number % a->key_heads, first, count, scratch);
    }
}

EXPORT Status pinrun_attend(const Attention *a) {
    Index floats = KEYS * (2 * a->size + PANEL) + QUERIES / PANEL * panel_floats(a->size);
    Index tasks = a->strip_count * a->key_heads;
    return run_tasks(attend_strip, a, tasks, floats * sizeof(float), a->threads);
}
