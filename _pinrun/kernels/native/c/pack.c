/* Packing a weight into the panels of microkernel.h, in one pass over it. A task packs one panel.
 */
#include "plan.h"

typedef struct {
    const char *weights[2]; /* [outputs, inputs]; the second is NULL unless the matrix is gated */
    char *panels;
    float *scales;       /* INT8: [panels, blocks, PANEL] */
    int32_t *quant_sums; /* INT8: likewise */
    Index storage, inputs, outputs;
    Index from_bfloat16; /* or else the weights are float32 */
    Index threads;
} Packing;

/* A block of the weight's row that is this column of the panel. Past the last row it is zeros. */
static void read_block(const Packing *p, Index panel, Index column, Index start, Index count,
                       float *restrict block) {
    Index per_weight = p->weights[1] ? LANES : PANEL,
          row = panel * per_weight + column % per_weight;
    const char *weight = p->weights[column / per_weight];
    if (row >= p->outputs) {
        memset(block, 0, count * sizeof(float));
    } else if (p->from_bfloat16) {
        const uint16_t *restrict from = (const uint16_t *)weight + row * p->inputs + start;
        for (Index i = 0; i < BLOCK; i += 32) __builtin_prefetch(from + BLOCK + i, 0, 2);
        for (Index i = 0; i < count; i++) {
            uint32_t bits = (uint32_t)from[i] << 16;
            memcpy(block + i, &bits, sizeof bits);
        }
    } else {
        memcpy(block, (const float *)weight + row * p->inputs + start, count * sizeof(float));
    }
}

/* Transpose [PANEL, BLOCK] words into `steps` steps of a panel. */
static void write_steps(const float *columns, Index steps, Storage storage, char *to) {
    for (Index first = 0; first < steps; first += LANES) {
        for (int half = 0; half < (storage == BFLOAT16 ? 1 : 2); half++) {
            Vector square[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) {
                const float *from = columns + (half * LANES + i) * BLOCK + first;
                square[i] = load(from);
                if (storage == BFLOAT16) {
                    square[i] =
                        (Vector)((Words)square[i] >> 16 | (Words)load(from + LANES * BLOCK));
                }
            }
            transpose(square);
            UNROLLED for (int i = 0; i < LANES; i++) {
                if (first + i >= steps) break;
                store(to + (first + i) * step_bytes(storage) + half * sizeof(Vector), square[i]);
            }
        }
    }
}

static void pack_panel(const void *job, Index panel, void *scratch) {
    const Packing *p = job;
    bool is_int8 = p->storage == INT8;
    Index depth = panel_depth(p->storage, p->inputs), span = is_int8 ? BLOCK / 4 : BLOCK;
    Index blocks = ceil_div(p->inputs, BLOCK);
    float *columns = memset(scratch, 0, PANEL * BLOCK * sizeof(float));
    for (Index block = 0; block < blocks; block++) {
        Index count = minimum(BLOCK, p->inputs - block * BLOCK);
        for (Index column = 0; column < PANEL; column++) {
            float *words = columns + column * BLOCK;
            read_block(p, panel, column, block * BLOCK, count, words);
            if (!is_int8) continue;
            Index at = (panel * blocks + block) * PANEL + column;
            p->scales[at] = quantize_weights(words, count, (int8_t *)words, &p->quant_sums[at]);
        }
        char *to = p->panels + (panel * depth + block * span) * step_bytes(p->storage);
        write_steps(columns, minimum(span, depth - block * span), p->storage, to);
    }
}

EXPORT Status pinrun_pack(const Packing *p) {
    Index panels = ceil_div(p->outputs, p->weights[1] ? LANES : PANEL);
    return run_tasks(pack_panel, p, panels, PANEL * BLOCK * sizeof(float), p->threads);
}
