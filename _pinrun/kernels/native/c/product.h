/* A linear layer on weights that linear_native.py has cut into panels. */
#pragma once

#include "norm.h"
#include "threads.h"

typedef struct {
    Norm norm; /* of the inputs, if it has a scale */
    const char *panels;
    const float *bias;     /* [panels, PANEL], or NULL */
    const float *grids;    /* [panels, blocks, PANEL], for INT8: the size of a level */
    const int32_t *totals; /* likewise: the sum of the levels */
    Index storage, inputs, outputs;
    Index gated; /* a panel holds LANES outputs: their gates, then their values */
} Matrix;

/* y = activation(norm(x) W + bias) * times + plus. Gated, the activation is that of the gate. */
typedef struct {
    Matrix matrix;
    const float *x;     /* [rows, inputs] */
    const float *times; /* [rows, outputs], or NULL */
    const float *plus;  /* [rows, outputs], or NULL. It may be y */
    float *y;           /* [rows, outputs] */
    float *room;        /* to prepare rows in. If it is too small, the heap is used */
    Index room_floats, rows, activation, threads;
} Product;

EXPORT Status pinrun_product(const Product *product);
