/* A linear layer whose weights pack.c has packed into panels of PANEL outputs. */
#pragma once

#include "norm.h"
#include "threads.h"

typedef struct {
    Norm norm; /* applied to the inputs, unless its scale is NULL */
    const char *panels;
    const float *bias;         /* [panels, PANEL], or NULL */
    const float *scales;       /* INT8: [panels, blocks, PANEL] */
    const int32_t *quant_sums; /* INT8: likewise, each block's sum of quantised values */
    Index storage, inputs, outputs;
    Index gated; /* SwiGLU: a panel holds LANES gate columns, then their LANES up columns */
} Matrix;

/* y = activation(norm(x) W + bias) * times + plus. Gated, the activation is that of the gate. */
typedef struct {
    Matrix matrix;
    const float *x;     /* [rows, inputs] */
    const float *times; /* [rows, outputs], or NULL */
    const float *plus;  /* [rows, outputs], or NULL. It may be y */
    float *y;           /* [rows, outputs] */
    float *workspace;   /* for the packed inputs. If it is too small, the heap is used */
    Index workspace_floats, rows, activation, threads;
} Matmul;

EXPORT Status pinrun_matmul(const Matmul *matmul);
