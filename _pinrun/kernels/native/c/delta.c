/* Gated DeltaNet between its projections: convolution, recurrence, norm and gate.
 *
 * A processor needs no chunked form. The columns of a head's state evolve apart from each other,
 * so a slice of them stays in the first cache while a run of tokens goes by. */
#include "activations.h"
#include "norm.h"
#include "threads.h"

enum { SLICE_VECTORS = 4, SLICE = SLICE_VECTORS * LANES, RUN = 32 };

/* A prefix's rows start at bounds[first], and each of its suffixes' at the bounds that follow. */
typedef struct {
    Index first, blocks;
} SequenceGroup;

typedef struct {
    const float *inputs;  /* [rows, channels]: queries, keys and values, before the convolution */
    const float *recent;  /* [any, channels]: the inputs of earlier passes */
    const Index *windows; /* [rows, width]: what each row convolves; `recent` follows `inputs` */
    const float *taps;    /* [width, channels] */
    const float *rates;   /* [rows, 2, value_heads]: for the decay, and for the strength */
    const float *decay_scale, *decay_bias; /* [value_heads] */
    const float *scale;                    /* [value_size]: the norm's */
    const SequenceGroup *groups;
    const Index *bounds;
    float
        *states;  /* [groups, value_heads, key_size, value_size]: before each prefix, then after */
    float *gated; /* [rows, value_heads, value_size]: the gates, then the results */
    Index rows, family_count, width, key_heads, value_heads, key_size, value_size;
    double length_epsilon, norm_epsilon;
    Index threads;
} Delta;

/* One head's numbers for a run of tokens. `values` becomes what the tokens read. */
typedef struct {
    float *queries, *keys, *values;
    float decay[RUN], strength[RUN], overlap[RUN];
    Index key_stride, value_stride;
} Run;

/* Write `size` channels of a row, and zeros up to a whole vector. */
static void convolve(const Delta *d, Index row, Index channel, Index size, float *to) {
    Index channels = 2 * d->key_heads * d->key_size + d->value_heads * d->value_size;
    memset(to, 0, round_up(size, LANES) * sizeof(float));
    for (Index tap = 0; tap < d->width; tap++) {
        Index source = d->windows[row * d->width + tap];
        const float *x = source < d->rows ? d->inputs + source * channels + channel
                                          : d->recent + (source - d->rows) * channels + channel;
        const float *taps = d->taps + tap * channels + channel;
        for (Index i = 0; i < size; i += LANES) {
            if (source + 2 < d->rows) __builtin_prefetch(x + i + 2 * channels);
            store(to + i,
                  load(to + i) + load_some(x + i, size - i) * load_some(taps + i, size - i));
        }
    }
    for (Index i = 0; i < size; i += LANES) store(to + i, silu(load(to + i)));
}

static float dot(const float *a, const float *b, Index size) {
    Vector sums = {0};
    for (Index i = 0; i < size; i += LANES) sums += load(a + i) * load(b + i);
    return total(sums);
}

static void set_length(float *x, Index size, float length, float epsilon) {
    float factor = length / sqrtf(dot(x, x, size) + epsilon);
    for (Index i = 0; i < size; i += LANES) store(x + i, load(x + i) * factor);
}

static float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

static void prepare_token(const Delta *d, Index head, Index row, Run *run, Index t) {
    Index size = d->key_size, key_head = head / (d->value_heads / d->key_heads);
    float *query = run->queries + t * run->key_stride, *key = run->keys + t * run->key_stride;
    convolve(d, row, key_head * size, size, query);
    convolve(d, row, (d->key_heads + key_head) * size, size, key);
    convolve(d, row, 2 * d->key_heads * size + head * d->value_size, d->value_size,
             run->values + t * run->value_stride);
    set_length(query, size, 1 / sqrtf(size), d->length_epsilon);
    set_length(key, size, 1, d->length_epsilon);
    run->overlap[t] = dot(query, key, size);
    const float *rates = d->rates + 2 * row * d->value_heads + head;
    run->decay[t] = expf(d->decay_scale[head] * softplus(rates[0] + d->decay_bias[head]));
    run->strength[t] = 1 / (1 + expf(-rates[d->value_heads]));
}

/* S = decay S;  u = strength (v - k S);  S += k'u;  read = q S, on one slice of the columns. */
static void recur(Vector *restrict state, Index key_size, const Run *run, Index t, float *values) {
    const float *query = run->queries + t * run->key_stride, *key = run->keys + t * run->key_stride;
    Vector recalled[SLICE_VECTORS] = {0}, predicted[SLICE_VECTORS] = {0}, writes[SLICE_VECTORS];
    float decay = run->decay[t];
    for (Index i = 0; i < key_size; i++) {
        UNROLLED for (int v = 0; v < SLICE_VECTORS; v++) {
            recalled[v] += query[i] * state[i * SLICE_VECTORS + v];
            predicted[v] += key[i] * state[i * SLICE_VECTORS + v];
        }
    }
    UNROLLED for (int v = 0; v < SLICE_VECTORS; v++) {
        writes[v] = run->strength[t] * (load(values + v * LANES) - decay * predicted[v]);
        store(values + v * LANES, decay * recalled[v] + run->overlap[t] * writes[v]);
    }
    for (Index i = 0; i < key_size; i++) {
        float share = key[i];
        UNROLLED for (int v = 0; v < SLICE_VECTORS; v++) {
            state[i * SLICE_VECTORS + v] = decay * state[i * SLICE_VECTORS + v] + share * writes[v];
        }
    }
}

static void read_block(const Delta *d, Index head, Index first, Index end, float *state, Run *run) {
    for (; first < end; first += RUN) {
        Index count = least(RUN, end - first), size = d->value_size;
        for (Index t = 0; t < count; t++) prepare_token(d, head, first + t, run, t);
        for (Index column = 0; column < size; column += SLICE) {
            for (Index t = 0; t < count; t++) {
                float *values = run->values + t * run->value_stride + column;
                recur((Vector *)(state + column * d->key_size), d->key_size, run, t, values);
            }
        }
        for (Index t = 0; t < count; t++) {
            float *read = run->values + t * run->value_stride;
            float *gated = d->gated + ((first + t) * d->value_heads + head) * size;
            normalize((Norm){d->scale, NULL, d->norm_epsilon}, read, read, size);
            for (Index i = 0; i < size; i++) gated[i] *= read[i];
        }
    }
}

/* Between [key_size, value_size] and [slices, key_size, SLICE]. */
static void copy_state(const Delta *d, float *whole, float *sliced, bool to_slices) {
    for (Index column = 0; column < d->value_size; column += SLICE) {
        Index bytes = least(SLICE, d->value_size - column) * sizeof(float);
        for (Index i = 0; i < d->key_size; i++, sliced += SLICE) {
            float *part = whole + i * d->value_size + column;
            memcpy(to_slices ? sliced : part, to_slices ? part : sliced, bytes);
        }
    }
}

static Index scratch_floats(const Delta *d) {
    return (d->key_size + RUN) * round_up(d->value_size, SLICE) +
           2 * RUN * round_up(d->key_size, LANES);
}

static void read_family(const void *job, Index number, void *memory) {
    const Delta *d = job;
    SequenceGroup group = d->groups[number / d->value_heads];
    float *scratch = memset(memory, 0, scratch_floats(d) * sizeof(float));
    Run run = {.key_stride = round_up(d->key_size, LANES),
               .value_stride = round_up(d->value_size, SLICE)};
    run.queries = take(&scratch, RUN * run.key_stride);
    run.keys = take(&scratch, RUN * run.key_stride);
    run.values = take(&scratch, RUN * run.value_stride);
    float *state = scratch, *shared = d->states + number * d->key_size * d->value_size;

    for (Index block = 0; block < group.blocks; block++) {
        const Index *bounds = d->bounds + group.first + block;
        copy_state(d, shared, state, true);
        read_block(d, number % d->value_heads, bounds[0], bounds[1], state, &run);
        if (block == 0) copy_state(d, shared, state, false);
    }
}

EXPORT Status pinrun_delta(const Delta *d) {
    Index tasks = d->family_count * d->value_heads;
    return run_tasks(read_family, d, tasks, scratch_floats(d) * sizeof(float), d->threads);
}
