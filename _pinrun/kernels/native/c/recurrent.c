/* A stack of gated recurrent layers. recurrent.py has the torch form.
 *
 * One token's matmuls are so brief that calling each from Python would take much of the time. */
#include "activations.h"
#include "matmul.h"

enum { ELEMENTS_PER_TASK = 16384 };

typedef struct {
    Matrix proj, o, up, down;
    const float *decay; /* [width] */
} Layer;

typedef struct {
    float *x;     /* [rows, width]: the inputs, and then in its last `keep` rows the outputs */
    float *state; /* [count, width], updated in place */
    Index rows, keep, width, count;
    Layer layers[]; /* and after them, the threads */
} Stack;

/* One layer's work. `narrow` has `width` numbers to a row, and `wide` has as many as are needed. */
typedef struct {
    const Layer *layer;
    float *x, *state, *narrow, *wide;
    Index rows, width, columns_per_task, threads;
} Work;

/* Columns are independent, so a task takes some of them through all the rows. */
static void recur_columns(const void *job, Index number, void *scratch) {
    (void)scratch;
    const Work *w = job;
    Index width = w->width, first = number * w->columns_per_task;
    for (Index row = 0; row < w->rows; row++) {
        for (Index i = first; i < minimum(first + w->columns_per_task, width); i += LANES) {
            Index count = width - i;
            const float *quarters = w->wide + row * 4 * width + i;
            Vector candidate = 2 * sigmoid(2 * load_partial(quarters, count)) - 1; /* tanh */
            Vector update = sigmoid(load_partial(quarters + width, count));
            Vector read = sigmoid(load_partial(quarters + 2 * width, count));
            Vector forget = sigmoid(load_partial(quarters + 3 * width, count) +
                                    load_partial(w->layer->decay + i, count));
            Vector state = candidate + forget * (load_partial(w->state + i, count) - candidate);
            store_partial(w->state + i, state, count);
            store_partial(w->narrow + row * width + i, read * state * update, count);
        }
    }
}

static Status recur(Work *w) {
    Index tasks = minimum(w->threads, ceil_div(w->rows * w->width, ELEMENTS_PER_TASK));
    w->columns_per_task = round_up(ceil_div(w->width, tasks), LANES);
    return run_tasks(recur_columns, w, ceil_div(w->width, w->columns_per_task), 0, w->threads);
}

static Status multiply(const Work *w, const Matrix *matrix, const float *x, float *y) {
    return pinrun_matmul(&(Matmul){
        .matrix = *matrix,
        .x = x,
        .plus = y == w->x ? y : NULL, /* the residual stream is only ever added to */
        .y = y,
        .rows = w->rows,
        .activation = matrix->gated ? SILU : NONE,
        .threads = w->threads,
    });
}

static Status run_layer(Work w, Index keep) {
    const Layer *layer = w.layer;
    if (multiply(&w, &layer->proj, w.x, w.wide) || recur(&w)) return OUT_OF_MEMORY;
    Index skipped = (w.rows - keep) * w.width;
    w.x += skipped, w.narrow += skipped, w.rows = keep;
    return multiply(&w, &layer->o, w.narrow, w.x) || multiply(&w, &layer->up, w.x, w.wide) ||
           multiply(&w, &layer->down, w.wide, w.x);
}

EXPORT Status pinrun_recurrent(const Stack *s) {
    if (!s->rows) return DONE;
    Index widest = 4 * s->width;
    for (Index i = 0; i < s->count; i++) {
        if (s->layers[i].up.outputs > widest) widest = s->layers[i].up.outputs;
    }
    Work work = {.x = s->x, .rows = s->rows, .width = s->width};
    work.threads = *(const Index *)(s->layers + s->count);
    if (!(work.narrow = allocate(s->rows * (s->width + widest) * sizeof(float)))) {
        return OUT_OF_MEMORY;
    }
    work.wide = work.narrow + s->rows * s->width;

    Status status = DONE;
    for (Index i = 0; i < s->count && status == DONE; i++) {
        work.layer = s->layers + i, work.state = s->state + i * s->width;
        status = run_layer(work, i + 1 < s->count ? s->rows : s->keep);
    }
    release(work.narrow);
    return status;
}
