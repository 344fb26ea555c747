/* Gated DeltaNet between its projections: causal convolution, delta rule, norm and gate.
 *
 * A CPU needs no chunk-parallel form. The columns of a head's state evolve independently, so a
 * slice of them stays in L1 while a chunk of tokens goes by. */
#include "activations.h"
#include "norm.h"
#include "threads.h"

enum { SLICE_VECTORS = 4, SLICE = SLICE_VECTORS * LANES, CHUNK = 32 };

/* The prefix starts at row bounds[first], and each suffix at one of the bounds that follow. */
typedef struct {
    Index first, spans;
} SequenceGroup;

typedef struct {
    const float *inputs; /* [rows, channels]: queries, keys and values, before the convolution */
    const float *conv_state;  /* [any, channels]: the last inputs of earlier passes */
    const Index *windows;     /* [rows, conv_width]: rows of `inputs`, continued by `conv_state` */
    const float *conv_weight; /* [conv_width, channels] */
    const float *ab;          /* [rows, 2, value_heads]: the logits of the decay and of beta */
    const float *a_scale, *dt_bias; /* [value_heads]: -exp(A_log), and dt_bias */
    const float *scale;             /* [value_dim]: the norm's */
    const SequenceGroup *groups;
    const Index *bounds;
    float *states; /* [groups, value_heads, key_dim, value_dim]: before each prefix, then after */
    float *gated;  /* [rows, value_heads, value_dim]: the gates, then the results */
    Index rows, group_count, conv_width, key_heads, value_heads, key_dim, value_dim;
    double l2_epsilon, norm_epsilon;
    Index threads;
} Delta;

/* One head's inputs for a chunk of tokens. The outputs overwrite `values`. */
typedef struct {
    float *queries, *keys, *values;
    float decay[CHUNK], beta[CHUNK], q_dot_k[CHUNK];
    Index key_stride, value_stride;
} Chunk;

/* Convolve SLICE channels of a row, of which `count` exist. The others come out as zeros. */
INLINE void convolve_slice(const Delta *d, Index row, Index channel, Index count, Vector *to) {
    Index channels = 2 * d->key_heads * d->key_dim + d->value_heads * d->value_dim;
    Vector sums[SLICE_VECTORS] = {0};
    for (Index i = 0; row + 2 < d->rows && i < count; i += 16) {
        __builtin_prefetch(d->inputs + (row + 2) * channels + channel + i, 0, 2);
    }
    for (Index tap = 0; tap < d->conv_width; tap++) {
        Index source = d->windows[row * d->conv_width + tap];
        const float *x = source < d->rows ? d->inputs + source * channels + channel
                                          : d->conv_state + (source - d->rows) * channels + channel;
        const float *weight = d->conv_weight + tap * channels + channel;
        UNROLLED for (int i = 0; i < SLICE; i += LANES) {
            if (i >= count) break;
            sums[i / LANES] += load_partial(x + i, count - i) * load_partial(weight + i, count - i);
        }
    }
    UNROLLED for (int v = 0; v < SLICE_VECTORS; v++) to[v] = sums[v];
}

/* Convolution and SiLU of `size` channels of a row, padded with zeros to whole slices. */
static void convolve(const Delta *d, Index row, Index channel, Index size, float *to) {
    Index i = 0; /* with a constant count, a whole slice compiles without bounds checks */
    for (; i + SLICE <= size; i += SLICE)
        convolve_slice(d, row, channel + i, SLICE, (Vector *)(to + i));
    if (i < size) convolve_slice(d, row, channel + i, size - i, (Vector *)(to + i));
    activate((Vector *)to, ceil_div(size, LANES), 1, SILU);
}

static float dot(const float *a, const float *b, Index size) {
    Vector sums = {0};
    for (Index i = 0; i < size; i += LANES) sums += load(a + i) * load(b + i);
    return reduce_sum(sums);
}

static void l2_normalize(float *x, Index size, float length, float epsilon) {
    float factor = length / sqrtf(dot(x, x, size) + epsilon);
    for (Index i = 0; i < size; i += LANES) store(x + i, load(x + i) * factor);
}

static float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

static void prepare_token(const Delta *d, Index head, Index row, Chunk *chunk, Index t) {
    Index size = d->key_dim, key_head = head / (d->value_heads / d->key_heads);
    float *query = chunk->queries + t * chunk->key_stride,
          *key = chunk->keys + t * chunk->key_stride;
    convolve(d, row, key_head * size, size, query);
    convolve(d, row, (d->key_heads + key_head) * size, size, key);
    convolve(d, row, 2 * d->key_heads * size + head * d->value_dim, d->value_dim,
             chunk->values + t * chunk->value_stride);
    const float *gates = d->gated + (row * d->value_heads + head) * d->value_dim;
    for (Index i = 0; i < d->value_dim; i += 16) __builtin_prefetch(gates + i, 1, 2);
    l2_normalize(query, size, 1 / sqrtf(size), d->l2_epsilon);
    l2_normalize(key, size, 1, d->l2_epsilon);
    chunk->q_dot_k[t] = dot(query, key, size);
    const float *ab = d->ab + 2 * row * d->value_heads + head;
    chunk->decay[t] = expf(d->a_scale[head] * softplus(ab[0] + d->dt_bias[head]));
    chunk->beta[t] = 1 / (1 + expf(-ab[d->value_heads]));
}

/* S = decay S;  delta = beta (v - k S);  S += k' delta;  output = q S, on a slice of the columns.
 *
 * One pass over the state applies a token's update and takes the next token's two products. The
 * first pass has an update that changes nothing, and the last one's products are dropped. */
NOINLINE void run_slice(Vector *restrict state, Index key_dim, const Chunk *chunk, Index count,
                        float *values) {
    const float *query = chunk->queries, *key = chunk->keys, *last_key = key;
    Vector delta[SLICE_VECTORS] = {0};
    float decay = 1;
    for (Index t = 0;; t++, values += chunk->value_stride) {
        Vector q_state[SLICE_VECTORS] = {0}, k_state[SLICE_VECTORS] = {0};
        for (Index i = 0; i < key_dim; i++) {
            Vector *row = state + i * SLICE_VECTORS;
            float q = query[i], k = key[i], last_k = last_key[i];
            UNROLLED for (int v = 0; v < SLICE_VECTORS; v++) {
                row[v] = decay * row[v] + last_k * delta[v];
                q_state[v] += q * row[v], k_state[v] += k * row[v];
            }
        }
        if (t == count) return;
        decay = chunk->decay[t], last_key = key;
        UNROLLED for (int v = 0; v < SLICE_VECTORS; v++) {
            delta[v] = chunk->beta[t] * (load(values + v * LANES) - decay * k_state[v]);
            store(values + v * LANES, decay * q_state[v] + chunk->q_dot_k[t] * delta[v]);
        }
        if (t + 1 < count) query += chunk->key_stride, key += chunk->key_stride;
    }
}

static void run_span(const Delta *d, Index head, Index first, Index end, float *state,
                     Chunk *chunk) {
    for (; first < end; first += CHUNK) {
        Index count = minimum(CHUNK, end - first), size = d->value_dim;
        for (Index t = 0; t < count; t++) prepare_token(d, head, first + t, chunk, t);
        for (Index column = 0; column < size; column += SLICE) {
            Vector *slice = (Vector *)(state + column * d->key_dim);
            run_slice(slice, d->key_dim, chunk, count, chunk->values + column);
        }
        for (Index t = 0; t < count; t++) {
            float *output = chunk->values + t * chunk->value_stride;
            float *gated = d->gated + ((first + t) * d->value_heads + head) * size;
            normalize((Norm){d->scale, NULL, d->norm_epsilon}, output, output, size);
            for (Index i = 0; i < size; i++) gated[i] *= output[i];
        }
    }
}

/* Between [key_dim, value_dim] and [slices, key_dim, SLICE]. */
static void copy_state(const Delta *d, float *whole, float *sliced, bool to_slices) {
    for (Index column = 0; column < d->value_dim; column += SLICE) {
        Index bytes = minimum(SLICE, d->value_dim - column) * sizeof(float);
        for (Index i = 0; i < d->key_dim; i++, sliced += SLICE) {
            float *part = whole + i * d->value_dim + column;
            memcpy(to_slices ? sliced : part, to_slices ? part : sliced, bytes);
        }
    }
}

static Index scratch_floats(const Delta *d) {
    return (d->key_dim + CHUNK) * round_up(d->value_dim, SLICE) +
           2 * CHUNK * round_up(d->key_dim, SLICE);
}

static void run_group_head(const void *job, Index number, void *memory) {
    const Delta *d = job;
    SequenceGroup group = d->groups[number / d->value_heads];
    float *scratch = memset(memory, 0, scratch_floats(d) * sizeof(float));
    Chunk chunk = {.key_stride = round_up(d->key_dim, SLICE),
                   .value_stride = round_up(d->value_dim, SLICE)};
    chunk.queries = take_scratch(&scratch, CHUNK * chunk.key_stride);
    chunk.keys = take_scratch(&scratch, CHUNK * chunk.key_stride);
    chunk.values = take_scratch(&scratch, CHUNK * chunk.value_stride);
    float *state = scratch, *shared = d->states + number * d->key_dim * d->value_dim;

    for (Index span = 0; span < group.spans; span++) {
        const Index *bounds = d->bounds + group.first + span;
        copy_state(d, shared, state, true);
        run_span(d, number % d->value_heads, bounds[0], bounds[1], state, &chunk);
        if (span == 0) copy_state(d, shared, state, false);
    }
}

EXPORT Status pinrun_delta(const Delta *d) {
    Index tasks = d->group_count * d->value_heads;
    return run_tasks(run_group_head, d, tasks, scratch_floats(d) * sizeof(float), d->threads);
}
